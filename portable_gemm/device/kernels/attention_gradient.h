// The gradients of attention. With the weights W found again, and G the result's gradient,
//
//   dS = W * (G V' - shift)     dQ = dS K     dK = dS' Q     dV = W' G
//
// A block owns rows of the gradients that it finds, so no sum is shared and each run is the same.
// For dQ it keeps rows of Q and G, and walks along K and V. For the others it keeps K and V,
// walks along Q and G, and has every matrix above transposed. So one loop serves both.

template <class Op, bool IS_OF_KEYS>
PG_DEVICE auto copier_of(const Head& head, const Matrix& of_queries, const Matrix& cache, Span rows,
                         int width) {
  if constexpr (IS_OF_KEYS) return cache_copier<Op>(head, cache, rows, width);
  else return query_copier<Op>(head, of_queries, rows, width);
}

// Turns a tile's scores into W, and its G V' into dS.
PG_DEVICE void find_slopes(Accumulator<Scores>& scores, Accumulator<Slopes>& slopes,
                           const Head& head, const Warp& warp, Span tile) {
  const auto locate = [&](Cell at) PG_INLINED {
    const int row = head.own.first + warp.first_row() + at.row, column = tile.first + at.column;
    return BY_KEYS ? Meeting{column, row} : Meeting{row, column};
  };
  const auto facts_of = [&](Cell at) PG_INLINED {
    return RowFacts::load(head.args, head.batch, head.key_head, locate(at).row);
  };
  for_each(slopes, warp.lane, [&](f32& x, Cell at) PG_INLINED {
    const f32 squashed = Attention::IS_CAPPED ? head.squashed(scores.registers[at.index]) : 0;
    x = (x - facts_of(at).shift) * (1 - squashed * squashed);
  });
  adjust(scores, head, warp.lane, tile, head.all_meet(tile), locate);
  for_each(scores, warp.lane, [&](f32& x, Cell at) PG_INLINED {
    x = facts_of(at).weight(x, weights_for(head.args));
    slopes.registers[at.index] *= x;
  });
}

PG_KERNEL(Scores::THREADS) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  const Warp warp;
  const Head head(args);
  const Span own = head.own, met = head.met;
  const int width = args.width, value_width = args.value_width;
  auto first = copier_of<Scores::B, !BY_KEYS>(head, args.q, args.k, met, width);
  auto second = copier_of<Slopes::B, !BY_KEYS>(head, args.of_result, args.v, met, value_width);
  copy_first(copier_of<Scores::A, BY_KEYS>(head, args.q, args.k, own, width));
  copy_first(copier_of<Slopes::A, BY_KEYS>(head, args.of_result, args.v, own, value_width));
  copy_first(first);
  copy_first(second);

  Accumulator<BySlopes> by_slopes = {};  // dQ or dK.
  Accumulator<ByWeights> by_weights = {};  // dV.
  int stage = 0;  // In bytes. With one stage, registers serve as the second.
  PG_ROLLED for (int at = met.first; at < met.end; at += Scores::TILE_N) {
    const int next = Attention::SECOND_STAGE - stage;
    wait_for_tiles();
    start_copies(next, first, second);
    Accumulator<Scores> scores = inner_products<Scores>(warp, stage);
    Accumulator<Slopes> slopes = {};
    if constexpr (Attention::USES_SLOPES) slopes = inner_products<Slopes>(warp, stage);

    find_slopes(scores, slopes, head, warp, {at, at + Scores::TILE_N});
    const HandOver<Slopes, BySlopes> handed_slopes(slopes, warp);
    const HandOver<Scores, ByWeights> weights(scores, warp);
    if constexpr (!BySlopes::TAKES_REGISTERS) block_barrier();

    if constexpr (Attention::USES_SLOPES) add_weighted(by_slopes, handed_slopes, warp, stage);
    if constexpr (Attention::USES_WEIGHTS) add_weighted(by_weights, weights, warp, stage);
    if constexpr (!Attention::SECOND_STAGE) block_barrier();
    first.finish(next);
    second.finish(next);
    stage = next;
  }

  if constexpr (Attention::USES_SLOPES) {
    for_each(by_slopes, warp.lane, [&](f32& x, Cell) PG_INLINED { x *= args.scale; });
    store_rows(by_slopes, warp, own, width, [&](int row, int column) PG_INLINED {
      return BY_KEYS ? args.of_k.at({head.batch, head.key_head, row, column})
                     : args.of_q.at(head.query(row, column));
    });
  }
  if constexpr (Attention::USES_WEIGHTS) {
    store_rows(by_weights, warp, own, value_width, [&](int row, int column) PG_INLINED {
      return args.of_v.at({head.batch, head.key_head, row, column});
    });
  }
}
