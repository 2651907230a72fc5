// softmax(Q K') V. A block keeps its queries in shared memory and walks along the keys, a tile at a
// time. Each warp has whole rows of the scores, which so never leave it.

using Softmax = RunningSoftmax<Scores>;
// With no barrier after the softmax, its exponentials overlap the second product. But weights in
// shared memory need one there, and copies through registers would crowd it.
constexpr bool KEYS_START_EARLY = Mixing::TAKES_REGISTERS && Scores::B::ASYNC;

// Once the other tile is complete, no warp still reads this one.
template <class Tiles>
PG_DEVICE void wait_and_start(Tiles& tiles) {
  wait_for_tiles();
  start_copies(0, tiles);
}

// A part's sums leave as they are, with what the merging needs to weigh them.
PG_DEVICE void finish_rows(Accumulator<Mixing>& mixed, Softmax& softmax, const Head& head,
                           int first_row) {
  const Arguments& args = head.args;
  softmax.finish();
  RowValues<Scores> factor;
  for_each_row<Scores>(softmax.lane, [&](int own, int row) PG_INLINED {
    const f32 top = softmax.top[own], total = softmax.total[own];
    factor[own] = Attention::IS_SPLIT ? 1 : share_of(total);
    if (!leads_its_rows<Scores>(softmax.lane) || first_row + row >= head.rows) return;
    const Place query = head.query(first_row + row);
    if (!Attention::IS_SPLIT) return store_ends(args, query, top, total);
    store_global(args.partial_ends.at(in_part(args, query, head.part)), both(top, total));
  });
  for_each(mixed, softmax.lane, [&](f32& x, Cell at) PG_INLINED { x *= factor[at.own_row]; });
}

PG_KERNEL(Scores::THREADS) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  const Warp warp;
  const Head head(args);
  const Span queries = head.own_queries(), seen = head.keys_of(queries);
  const int first_row = queries.first + warp.m * Scores::WARP_M;
  auto keys = head.cache_copier<Scores::B>(args.k, seen, args.width);
  auto values = head.cache_copier<Mixing::B>(args.v, seen, args.value_width);
  copy_first(head.query_copier<Scores::A>(args.q, queries, args.width));
  copy_first(keys);

  Accumulator<Mixing> mixed = {};
  Softmax softmax(weights_for(args), warp.lane, [&](int row) PG_INLINED {
    if (!args.sinks.address || head.part > 0) return minus_infinity();
    return value_at<f32, Attention::Sink>(args.sinks, head.query(first_row + row));
  });

  // The values arrive while the keys are multiplied, and the next keys while the values are.
  PG_ROLLED for (int key = seen.first; key < seen.end; key += Scores::TILE_N) {
    wait_and_start(values);
    Accumulator<Scores> scores = inner_products<Scores>(warp);
    values.finish(0);

    if constexpr (KEYS_START_EARLY) wait_and_start(keys);
    const bool all_are_seen = head.all_see(queries, {key, key + Scores::TILE_N});
    adjust(scores, head, warp, all_are_seen, [&](Cell at) PG_INLINED {
      return Meeting{first_row + int(at.row), key + int(at.column)};
    });
    softmax.weigh(scores, mixed);
    const HandOver<Scores, Mixing> weights(scores, warp);
    if constexpr (!KEYS_START_EARLY) wait_and_start(keys);

    add_weighted(mixed, weights, warp);
    keys.finish(0);
  }

  finish_rows(mixed, softmax, head, first_row);
  store_rows(mixed, warp, queries, args.value_width, [&](int row, int column) PG_INLINED {
    return args.result.at(in_part(args, head.query(row, column), head.part));
  });
}
