// Merges the parts of one query's attention, always in the same order. The threads lie in DOWN
// rows, which each take every DOWN-th part. The first row then takes the others' results.

constexpr int RUN = 4, DOWN = Attention::MERGED_TOGETHER, ACROSS = Attention::THREADS / DOWN;

struct Part {
  Pack<f32, 2> ends;
  Pack<f32, RUN> sums;

  PG_DEVICE Part merged(const Part& other, const Weights& weights) const {
    const f32 top = greater_number(ends.get(0), other.ends.get(0));
    const f32 own = weights.fall(ends.get(0), top), theirs = weights.fall(other.ends.get(0), top);
    Part result = {both(top, own * ends.get(1) + theirs * other.ends.get(1)), {}};
    PG_UNROLL for (int i = 0; i < RUN; ++i) {
      result.sums.put(i, own * sums.get(i) + theirs * other.sums.get(i));
    }
    return result;
  }
};

PG_KERNEL(Attention::THREADS) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  const u32 thread = thread_index(), down = thread / ACROSS, column = thread % ACROSS * RUN;
  const u32 row = args.first_work + block_index(), heads = args.key_heads.value * args.group.value;
  const Place query = {row / args.queries / heads, row / args.queries % heads, row % args.queries};
  const Weights weights = weights_for(args);

  Part all = {both(minus_infinity(), 0), {}};
  if (column < args.value_width) {
    PG_UNROLL_BY(4) for (u32 part = down; part < args.parts.value; part += DOWN) {
      const Place place = in_part(args, query, part);
      const auto sums = load_global<f32, RUN>(args.partials.at(place) + column * sizeof(f32));
      all = all.merged({load_global<f32, 2>(args.partial_ends.at(place)), sums}, weights);
    }
  }
  store_shared(thread * sizeof(Part), all.ends);
  store_shared(thread * sizeof(Part) + 16, all.sums);
  block_barrier();
  if (down) return;
  PG_UNROLL for (int other = 1; other < DOWN; ++other) {
    const int offset = (thread + other * ACROSS) * sizeof(Part);
    all = all.merged({load_shared<f32, 2>(offset), load_shared<f32, RUN>(offset + 16)}, weights);
  }

  if (column == 0) store_ends(args, query, all.ends.get(0), all.ends.get(1));
  PG_UNROLL for (int i = 0; i < RUN; ++i) {
    const auto mean = convert<Attention::Element>(all.sums.get(i) * share_of(all.ends.get(1)));
    char* address = args.result.at(query) + (column + i) * sizeof(mean);
    if (column + i < args.value_width) store_global(address, pack_of(mean));
  }
}
