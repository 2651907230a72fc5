// The main loop of every target: a block computes one tile of the result, each warp a part of it.

template <class P>
struct WarpPlace {
  u32 thread = thread_index(), lane = thread % WAVE, index = thread / WAVE;
  // These count warps.
  u32 m = index % P::WARPS_M, n = index / P::WARPS_M % P::WARPS_N;
  u32 k = P::WARPS_K == 1 ? 0 : index / (P::WARPS_M * P::WARPS_N);
};

// Loads a warp's fragments of both operands. LLVM would inline a lambda too late to keep them all
// in registers.
template <class P>
struct FragmentLoader {
  struct Fragments { Fragment<typename P::A> a; Fragment<typename P::B> b; };

  LaneOffsets<typename P::A> a;
  LaneOffsets<typename P::B> b;

  // Where a convolution's groups share a tile, a warp's columns are one group's outputs, and it
  // reads only that group's part of A.
  PG_DEVICE FragmentLoader(const WarpPlace<P>& warp)
      : a(warp.lane, warp.m * P::WARP_M, warp.n % P::GROUPS * P::TILE_K + warp.k * P::WARP_K),
        b(warp.lane, warp.n * P::WARP_N, warp.k * P::WARP_K) {}

  PG_DEVICE Fragments operator()(int stage, int k) const {
    return {{stage * P::STAGE_BYTES, a, k}, {stage * P::STAGE_BYTES, b, k}};
  }
};

// Adds `steps` tiles of k to a plane. The readers are as a Copier takes them. When it ends, no warp
// reads the stages any more, but other threads' copies of zeros may still land there: only this
// loop may use them again without a barrier, since each thread then writes the same places.
template <class P, class ReaderA, class ReaderB>
PG_DEVICE void main_loop(Accumulator<P>& sums, int plane, const ReaderA& a_reader,
                         const ReaderB& b_reader, u32 steps, const WarpPlace<P>& warp) {
  using A = typename P::A;
  using B = typename P::B;
  using Fragments = typename FragmentLoader<P>::Fragments;
  Copier<A, P::THREADS, ReaderA> a(a_reader);
  Copier<B, P::THREADS, ReaderB> b(b_reader);
  // How many tiles the copies run ahead. With one stage, registers serve as the second.
  constexpr int AHEAD = larger(P::STAGES - 1, 1), FRAGMENT_K = A::STEPS * P::Mma::K;
  // Asynchronous copies are spread among the multiplications, which a burst would hold up.
  constexpr int PARTS = P::PREFETCHES && A::ASYNC && B::ASYNC ? P::WARP_K / FRAGMENT_K - 1 : 1;
  const FragmentLoader<P> load(warp);

  // Tiles past the end of k are copied like any other: they read nothing and hold zeros.
  const auto start_copies = [&](int stage, int part = 0, int parts = 1) PG_INLINED {
    a.start(stage * P::STAGE_BYTES, part, parts);
    b.start(stage * P::STAGE_BYTES, part, parts);
    if (part == parts - 1) commit_copies();
  };
  const auto finish_copies = [&](int stage) PG_INLINED {
    a.finish(stage * P::STAGE_BYTES);
    b.finish(stage * P::STAGE_BYTES);
  };
  PG_ROLLED for (int stage = 0; stage < AHEAD; ++stage) {
    start_copies(stage);
    finish_copies(stage);
  }

  Ring<P::STAGES> reading;
  int writing = P::STAGES - 1;
  const auto wait_for_stage = [&]() PG_INLINED {
    wait_for_copies<AHEAD - 1>();
    block_barrier();  // The stage to read is complete, and no warp still reads the one to write.
    // Loads into registers start as soon as those are free, which gives them a whole tile's time.
    if constexpr (P::STARTS_EARLY) start_copies(writing);
  };
  const auto next_stage = [&]() PG_INLINED {
    if constexpr (P::STAGES == 1) block_barrier();
    finish_copies(writing);
    writing = reading.stage;
    reading.advance();
    wait_for_stage();
  };

  wait_for_stage();
  Fragments next;
  if constexpr (P::PREFETCHES) next = load(reading.stage, 0);
  PG_ROLLED for (; steps > 0; --steps) {
    if constexpr (!P::STARTS_EARLY) start_copies(writing, 0, PARTS);
    PG_UNROLL_BY(P::UNROLLED_FRAGMENTS) for (int k = 0; k < P::WARP_K; k += FRAGMENT_K) {
      if (k > 0 && k < PARTS * FRAGMENT_K) start_copies(writing, k / FRAGMENT_K, PARTS);
      // Loaded one ahead, fragments leave a warp work to do across the barrier, at a cost in
      // registers.
      const Fragments now = P::PREFETCHES ? next : load(reading.stage, k);
      if (P::PREFETCHES && k + FRAGMENT_K == P::WARP_K) next_stage();
      if (P::PREFETCHES) next = load(reading.stage, (k + FRAGMENT_K) % P::WARP_K);
      sums.add_product(now.a, now.b, plane);
    }
    if (!P::PREFETCHES) next_stage();
  }
  wait_for_copies<0>();
}
