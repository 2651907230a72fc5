// Writes the RowFacts. A few neighbouring lanes share each row.

constexpr int LANES = Attention::LANES, VECTOR = 16 / sizeof(Attention::Element);

PG_DEVICE f32 own_share_of_shift(const Arguments& args, const Place& query, u32 lane) {
  using T = Attention::Element;
  f32 sum = 0;
  for (int column = lane * VECTOR; column < args.value_width; column += LANES * VECTOR) {
    const auto result = load_global<T, VECTOR>(args.result.at(query) + column * sizeof(T));
    const auto gradient = load_global<T, VECTOR>(args.of_result.at(query) + column * sizeof(T));
    PG_UNROLL for (int i = 0; i < VECTOR; ++i) {
      sum += convert<f32>(result.get(i)) * convert<f32>(gradient.get(i));
    }
  }
  return sum;
}

PG_KERNEL(Attention::THREADS) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  u32 batch = args.first_work + block_index();
  const u32 thread = thread_index(), tile = args.tiles.take_remainder(batch);
  const u32 key_head = args.key_heads.take_remainder(batch);
  const u32 row = tile * (Attention::THREADS / LANES) + thread / LANES;
  const Place query = query_in_row(args, batch, key_head, row);
  const bool is_query = query.row < args.queries;

  RowFacts facts = {};
  facts.shift = is_query ? own_share_of_shift(args, query, thread % LANES) : 0;
  PG_UNROLL for (int bit = 1; bit < LANES; bit *= 2) {
    facts.shift += same_bits<f32>(shuffle(same_bits<u32>(facts.shift), thread % WAVE ^ bit));
  }
  if (thread % LANES) return;
  if (is_query) {
    const auto ends = load_global<f32, 2>(args.ends.at(query));
    if (ends.get(1) != 0) {  // Otherwise every score is minus infinity, and so has no weight.
      facts.top = ends.get(0);
      facts.log_share = -LOG2_E * logarithm(ends.get(1));
    }
    if (args.of_log_sums.address) facts.shift -= value_at<f32, f32>(args.of_log_sums, query);
  }
  store_global(RowFacts::place(args, batch, key_head, row), same_bits<Pack<f32, 4>>(facts));
}
