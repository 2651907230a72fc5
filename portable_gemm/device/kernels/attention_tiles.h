// The warp loop's copies and products, for attention and its gradients.

// For any matrix that has a row for each query.
template <class Op>
PG_DEVICE auto query_copier(const Head& head, const Matrix& matrix, Span queries, int width) {
  const auto find = [&head, &matrix](int row, int down, bool valid) PG_INLINED {
    return Source{matrix.at(head.query(row + down)), valid};
  };
  return row_copier<Op, Scores::THREADS>(find, queries.first, queries.end, width);
}

// A page that the cache does not have holds zeros.
PG_DEVICE Source in_pages(const Head& head, const Matrix& cache, u32 key, bool valid) {
  const Arguments& args = head.args;
  const u32 row = args.page_length.take_remainder(key);
  const Place entry = {head.batch, 0, 0, key};
  const u64 page = valid ? value_at<s64, Attention::Page>(args.block_table, entry) : -1;
  return {cache.at({page < args.pages ? u32(page) : 0, head.key_head, row}), page < args.pages};
}

// For keys or values. Those past the end are never read, since they may be NaN.
template <class Op>
PG_DEVICE auto cache_copier(const Head& head, const Matrix& cache, Span keys, int width) {
  const auto find = [&head, &cache](u32 key, int down, bool valid) PG_INLINED {
    if (Attention::IS_PAGED) return in_pages(head, cache, key + down, valid);
    const s64 offset = as_one(cache.at({head.batch, head.key_head, key}) - cache.address);
    return Source{cache.address + offset + down * cache.strides.row, valid};
  };
  return row_copier<Op, Scores::THREADS>(find, keys.first, smaller(keys.end, head.length), width);
}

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

// As a Team, all of the block's warps are one.
struct Warp : WarpPlace<Scores> {
  static constexpr int THREADS = Scores::THREADS, staging = 0;

  PG_DEVICE int first_row() const { return m * Scores::WARP_M; }
  PG_DEVICE void meet() const { wait_for_tiles(); }
};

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
