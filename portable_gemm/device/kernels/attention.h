// softmax(Q K') V. A block keeps its queries in shared memory and walks along the keys, a tile at a
// time. Each warp has whole rows of the scores, which so never leave it.

// With no barrier after the softmax, its exponentials overlap the second product. But weights in
// shared memory need one there, and copies through registers would crowd it.
constexpr bool KEYS_START_EARLY = Mixing::TAKES_REGISTERS && Scores::B::ASYNC;

// Once the other tile is complete, no warp still reads this one.
template <class Tiles>
PG_DEVICE void wait_and_start(Tiles& tiles) {
  wait_for_tiles();
  start_copies(0, tiles);
}

PG_KERNEL(Scores::THREADS) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  const Warp warp;
  const Head head(args);
  const int first_row = head.own.first + warp.first_row();
  auto keys = cache_copier<Scores::B>(head, args.k, head.met, args.width);
  auto values = cache_copier<Mixing::B>(head, args.v, head.met, args.value_width);
  copy_first(query_copier<Scores::A>(head, args.q, head.own, args.width));
  copy_first(keys);

  Accumulator<Mixing> mixed = {};
  Softmax softmax = start_softmax(head, warp.lane, first_row);

  // The values arrive while the keys are multiplied, and the next keys while the values are.
  PG_ROLLED for (int key = head.met.first; key < head.met.end; key += Scores::TILE_N) {
    wait_and_start(values);
    Accumulator<Scores> scores = inner_products<Scores>(warp);
    values.finish(0);

    if constexpr (KEYS_START_EARLY) wait_and_start(keys);
    const Span tile = {key, key + Scores::TILE_N};
    adjust(scores, head, warp.lane, tile, head.all_meet(tile), [&](Cell at) PG_INLINED {
      return Meeting{first_row + int(at.row), key + int(at.column)};
    });
    softmax.weigh(scores, [&](const RowValues<Scores>& fall) PG_INLINED {
      scale_rows(mixed, warp.lane, fall);
    });
    const HandOver<Scores, Mixing> weights(scores, warp);
    if constexpr (!KEYS_START_EARLY) wait_and_start(keys);

    add_weighted(mixed, weights, warp);
    keys.finish(0);
  }

  finish_rows(mixed, softmax, head, warp, head.own);
}
