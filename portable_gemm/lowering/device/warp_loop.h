// The main loop of every target: a block computes one tile of the result, each warp a part of it.

PG_DEVICE void multiply_fragments(WarpSums& sums, const Fragment<A>& a, const Fragment<B>& b) {
  PG_UNROLL for (int step = 0; step < FRAGMENT_STEPS; ++step) {
    Fragment<B>::Input b_inputs[B::TILES];
    PG_UNROLL for (int j = 0; j < B::TILES; ++j) b_inputs[j] = b.input(j, step);
    PG_UNROLL for (int i = 0; i < A::TILES; ++i) {
      const Fragment<A>::Input a_input = a.input(i, step);
      PG_UNROLL for (int j = 0; j < B::TILES; ++j) multiply(sums[i][j], a_input, b_inputs[j]);
    }
  }
}

template <class ReaderA, class ReaderB>
PG_DEVICE void main_loop(WarpSums& sums, const ReaderA& a_reader, const ReaderB& b_reader,
                         s64 steps, const WarpPlace& warp) {
  // How many tiles the copies run ahead. With one stage, registers serve as the second.
  constexpr int AHEAD = larger(STAGES - 1, 1);
  Copier<A, ReaderA> a = {a_reader};
  Copier<B, ReaderB> b = {b_reader};
  const u32 a_offset = lane_offset<A>(warp.lane, warp.m * WARP_M, warp.k * WARP_K);
  const u32 b_offset = lane_offset<B>(warp.lane, warp.n * WARP_N, warp.k * WARP_K);

  // Tiles past the end of k are copied like any other: they read nothing and hold zeros.
  PG_ROLLED for (int stage = 0; stage < AHEAD; ++stage) {
    a.start(stage);
    b.start(stage);
    commit_copies();
    a.finish(stage);
    b.finish(stage);
  }

  int reading = 0, writing = STAGES - 1;
  PG_ROLLED for (; steps > 0; --steps) {
    wait_for_copies<AHEAD - 1>();
    block_barrier();  // The stage to read is complete, and no warp still reads the one to write.
    a.start(writing);
    b.start(writing);
    commit_copies();
    PG_K_LOOP for (int k = 0; k < WARP_K; k += FRAGMENT_STEPS * INSTRUCTION_K) {
      multiply_fragments(sums, Fragment<A>(reading, a_offset, k), Fragment<B>(reading, b_offset, k));
    }
    if constexpr (STAGES == 1) block_barrier();
    a.finish(writing);
    b.finish(writing);
    writing = reading;
    reading = reading + 1 == STAGES ? 0 : reading + 1;
  }
  wait_for_copies<0>();
}

PG_KERNEL(THREADS) void portable_gemm(const Arguments args) {
  const WarpPlace warp;
  const Work work = locate_work(args, args.first_work + block_index(), 0, args.alpha.get());
  const StridedReader<A> a = {
      args.a + args.a_strides.offset(work.outer_batch, work.inner_batch, work.m, work.k),
      args.a_strides.row, args.a_strides.column, work.k_extent, within(args.m - work.m, TILE_M)};
  const StridedReader<B> b = {
      args.b + args.b_strides.offset(work.outer_batch, work.inner_batch, work.k, work.n),
      args.b_strides.column, args.b_strides.row, work.k_extent, within(args.n - work.n, TILE_N)};

  WarpSums sums = {};
  PG_WATCH_MAIN_LOOP(true);
  main_loop(sums, a, b, work.steps(), warp);
  PG_WATCH_MAIN_LOOP(false);
  store_tile(Epilogue(args), work, sums, warp);
}
