// Which tile of which matrix each piece of work computes. `Sizes` is any struct with the sizes that
// a product's Arguments have.

struct Work {
  s64 outer_batch, inner_batch;
  s64 result_batch;  // D's outer batch. Under parallel split-K, each slice has some of its own.
  s64 m, n, k;       // Where the tile and its slice start.
  s64 k_extent;
  s64 slice, tile;   // `tile` counts through all batches, and starts again with each slice.
  s32 end;           // Of its group's rows, in a product that groups.h cuts.

  // With alpha = 0, A and B may hold anything, NaN included, so they must not be read.
  template <class Number>
  PG_DEVICE s64 steps(int tile_k, Number alpha) const {
    return is_zero(alpha) ? 0 : u64(k_extent + tile_k - 1) / tile_k;
  }
};

enum SplitK { PARALLEL, PARALLEL_SERIAL, SERIAL };

template <class Sizes>
PG_DEVICE s64 tiles_per_slice(const Sizes& sizes) {
  return sizes.tiles_m * sizes.tiles_n * sizes.outer_batches * sizes.inner_batches;
}

// A block cannot load until it has divided, which is slow, and in small problems mostly needless.
PG_DEVICE u64 quotient(u64 number, u64 divisor) {
  return number < divisor ? 0 : divisor == 1 ? number : number / divisor;
}

// `rank` is the block's place in its cluster.
template <class P, class Sizes>
PG_DEVICE Work locate_work(const Sizes& sizes, u64 index, u32 rank) {
  // Tiles that run at the same time should share rows of A and columns of B in the L2 cache, so
  // they are walked down bands of a few rows rather than across the whole matrix.
  constexpr u64 BAND_ROWS = 16 / P::CLUSTER_M;
  const u64 tiles = sizes.tiles_m * sizes.tiles_n;
  const u64 matrix = quotient(index, tiles), tile = index - matrix * tiles;
  const u64 band = quotient(tile, BAND_ROWS * sizes.tiles_n);
  const u64 in_band = tile - band * BAND_ROWS * sizes.tiles_n;
  const u64 rows = smaller<u64>(BAND_ROWS, sizes.tiles_m - band * BAND_ROWS);
  const u64 column = quotient(in_band, rows), row = band * BAND_ROWS + in_band - column * rows;

  Work work = {};
  if (matrix != 0) {
    work.result_batch = quotient(matrix, sizes.inner_batches);
    work.inner_batch = matrix - work.result_batch * sizes.inner_batches;
    work.slice = quotient(work.result_batch, sizes.outer_batches);
    work.outer_batch = work.result_batch - work.slice * sizes.outer_batches;
    work.k = work.slice * sizes.slice_k;
    if (P::SPLIT_K != PARALLEL) work.result_batch = work.outer_batch;
  }
  work.tile = (index - work.slice * tiles_per_slice(sizes)) * P::CLUSTER_M * P::CLUSTER_N + rank;
  work.m = (row * P::CLUSTER_M + rank % P::CLUSTER_M) * P::TILE_M;
  work.n = (column * P::CLUSTER_N + rank / P::CLUSTER_M) * P::TILE_N;
  work.k_extent = smaller(sizes.slice_k, sizes.k - work.k);
  return work;
}
