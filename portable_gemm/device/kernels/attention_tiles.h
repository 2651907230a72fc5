// The steps that attention and its gradients both take.

using Warp = WarpPlace<Scores>;

template <class... Copiers>
PG_DEVICE void start_copies(int stage, Copiers&... copiers) {
  (copiers.start(stage), ...);
  commit_copies();
}

template <class Tile>
PG_DEVICE void copy_first(Tile&& tile) {
  start_copies(0, tile);
  tile.finish(0);
}

PG_DEVICE void wait_for_tiles() {
  wait_for_copies<0>();
  block_barrier();
}

// `left(k)` gives A's fragments, and B is in that stage of shared memory.
template <class P, class Left>
PG_DEVICE void multiply_tiles(Accumulator<P>& sums, const Warp& warp, int stage, Left left) {
  const LaneOffsets<typename P::B> right(warp.lane, 0, 0);
  constexpr int STEP = P::B::STEPS * P::Mma::K;
  const auto add = [&](int k) PG_INLINED {
    sums.add_product(left(k), Fragment<typename P::B>(stage, right, k));
  };
  if constexpr (P::STAYS_ROLLED) {
    PG_ROLLED for (int k = 0; k < P::TILE_K; k += STEP) add(k);
  } else {
    PG_UNROLL for (int k = 0; k < P::TILE_K; k += STEP) add(k);
  }
}

// Of the warp's own rows with a tile's.
template <class P>
PG_DEVICE Accumulator<P> inner_products(const Warp& warp, int stage = 0) {
  const LaneOffsets<typename P::A> own(warp.lane, warp.m * P::WARP_M, 0);
  Accumulator<P> sums = {};
  multiply_tiles(sums, warp, stage, [&](int k) PG_INLINED {
    return Fragment<typename P::A>(0, own, k);
  });
  return sums;
}

template <class From, class P>
PG_DEVICE void add_weighted(Accumulator<P>& sums, const HandOver<From, P>& weights,
                            const Warp& warp, int stage = 0) {
  multiply_tiles(sums, warp, stage, [&](int k) PG_INLINED { return weights.fragment(k); });
}

// Which query and key a score is of.
struct Meeting {
  int row, key;
};

template <class Locate>
PG_DEVICE void adjust(Accumulator<Scores>& scores, const Head& head, const Warp& warp,
                      bool all_are_seen, Locate locate) {
  if constexpr (Attention::SCALES_EARLY) {
    for_each(scores, warp.lane, [&](f32& x, Cell at) PG_INLINED {
      x = head.adjusted(x, locate(at).row, locate(at).key);
    });
  }
  if (all_are_seen) return;
  for_each(scores, warp.lane, [&](f32& x, Cell at) PG_INLINED {
    const auto [row, key] = locate(at);
    x = row < head.rows && head.sees(row, key) ? x : minus_infinity();
  });
}

// Through shared memory, so that the rows leave in whole vectors. `find` gives their addresses.
template <class P, class Find>
PG_DEVICE void store_rows(Accumulator<P>& sums, const Warp& warp, Span rows, int width, Find find) {
  using T = Attention::Result;
  constexpr int RUN = Attention::RESULT_RUN, ACROSS = P::TILE_N / RUN;
  const auto place = [](u32 row, u32 column) PG_INLINED {
    return row * Attention::STAGING_PITCH + column * sizeof(T);
  };
  wait_for_tiles();  // The rows are staged where those lay.
  for_each(sums, warp.lane, [&](f32 x, Cell at) PG_INLINED {
    store_shared(place(warp.m * P::WARP_M + at.row, at.column), pack_of(convert<T>(x)));
  });
  block_barrier();
  PG_ROLLED for (u32 i = warp.thread; i < (rows.end - rows.first) * ACROSS; i += P::THREADS) {
    const u32 row = i / ACROSS, column = i % ACROSS * RUN;
    if (column >= width) continue;
    store_global(find(rows.first + row, column), load_shared<T, RUN>(place(row, column)));
  }
}
