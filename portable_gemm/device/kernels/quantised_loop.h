// A product with quantised weights W, on the warp loop's tiles. The other operand, X, comes through
// shared memory, since every warp of a row of them wants it. Both are loaded one step ahead.

using P = Product;
using W = P::W;
using X = P::X;
using Sums = Accumulator<InFloat<P>>;
using Warp = WarpPlace<InFloat<P>>;
constexpr bool W_IS_A = same_type<W, P::A>;
constexpr int FRAGMENT_K = X::STEPS * P::Mma::K;
// With fewer groups or rows, a step's groups all fit in registers, and are quickest side by side.
constexpr bool HAS_CROWDED_GROUPS = P::GROUP < STEP / 2 && X::OUTER > 8;

// What a lane holds for one step.
struct Held {
  Weights<W>::Step weights;
  BothScales<P>::Step scales;
};

// Calls visit(index, plane, i, j, e) for each of a lane's sums.
template <class Visit>
PG_DEVICE void for_each_sum(Visit visit) {
  PG_UNROLL for (int at = 0; at < P::PLANES * Sums::IN_PLANE; ++at) {
    const int tile = at % Sums::IN_PLANE / P::Mma::SUMS;
    visit(at, at / Sums::IN_PLANE, tile / P::B::TILES, tile % P::B::TILES, at % P::Mma::SUMS);
  }
}

// With no GROUP, `group` gathers all of k.
PG_DEVICE void multiply_step(Sums& sums, Accumulator<P>& group, const Held& held, int stage,
                             const LaneOffsets<X>& offsets) {
  PG_UNROLL for (u32 k = 0; k < STEP; k += FRAGMENT_K) {
    const Weights<W>::Decoded w = {held.weights, k};
    const Fragment<X> x(stage * P::STAGE_BYTES, offsets, k);
    if constexpr (W_IS_A) group.add_product(w, x);
    else group.add_product(x, w);
    if (!P::GROUP || (k + FRAGMENT_K) % larger(P::GROUP, 1)) continue;
    for_each_sum([&](int at, int plane, int i, int j, int e) PG_INLINED {
      sums.registers[at] += f32(group.registers[at]) * held.scales.at(plane, i, j, e, k);
    });
    group = {};
    if (HAS_CROWDED_GROUPS) keep_groups_apart();
  }
}

PG_DEVICE StridedReader<X> reader_of_x(const Arguments& args, const Work& work) {
  const Matrix& x = W_IS_A ? args.b : args.a;
  const s64 first = W_IS_A ? work.n : work.m, stride = W_IS_A ? x.strides.column : x.strides.row;
  const char* start = x.at({work.outer_batch, work.inner_batch}) + work.k * sizeof(X::Stored);
  return {start + first * stride, 0, stride, sizeof(X::Stored), work.k_extent,
          within((W_IS_A ? end_of_n<P>(args, work) : end_of_m<P>(args, work)) - first, X::OUTER)};
}

PG_DEVICE void quantised_loop(Sums& sums, const Arguments& args, const Work& work, const Warp& warp) {
  const u32 m = warp.m * P::WARP_M, n = warp.n * P::WARP_N, end = work.k + work.k_extent;
  const TileRows tile = {work, u32(W_IS_A ? work.m : work.n), u32(W_IS_A ? args.m : args.n)};
  const Weights<W> weights(args, tile, W_IS_A ? m : n, warp.lane);
  const BothScales<P> scales(args, work, m, n, warp.lane);
  const LaneOffsets<X> offsets(warp.lane, W_IS_A ? n : m, warp.k * STEP);
  Copier<X, P::THREADS> x(reader_of_x(args, work));
  u32 k = work.k + warp.k * STEP;
  Held next = {};
  const auto start_loads = [&](int stage, u32 from) PG_INLINED {
    x.start(stage * P::STAGE_BYTES);
    commit_copies();
    if (from < end) next = {weights.load(from, end), scales.load(from)};
  };

  // The cache may be filled while the kernel before still runs, even if that writes the weights.
  PG_UNROLL for (int step = 0; step < 2 * PG_DEPENDENT_LAUNCH; ++step) {
    if (k + step * P::TILE_K < end) weights.prefetch(k + step * P::TILE_K);
  }
  wait_for_earlier_kernels();
  u32 steps = work.steps(P::TILE_K, args.alpha.get<Epilogue::Compute>());
  if (!steps) return;
  start_loads(0, k);
  const auto last_scales = scales.load_last();
#ifdef PG_LOOKS_UP
  Weights<W>::Decoder::fill_table<W::Input>();
#endif
  Accumulator<P> group = {};
  PG_ROLLED for (int stage = 0; steps > 0; --steps, stage ^= 1, k += P::TILE_K) {
    x.finish(stage * P::STAGE_BYTES);
    wait_for_copies<0>();
    block_barrier();  // The stage to read is complete, and no warp still reads the one to write.
    const Held now = next;
    start_loads(stage ^ 1, k + P::TILE_K);
    if (P::WARPS_K == 1 || k < end) multiply_step(sums, group, now, stage, offsets);
  }
  wait_for_copies<0>();
  for_each_sum([&](int at, int plane, int i, int j, int e) PG_INLINED {
    const f32 sum = P::GROUP ? sums.registers[at] : f32(group.registers[at]);
    sums.registers[at] = last_scales.applied_to(sum, plane, i, j, e);
  });
}

PG_RESIDENT_KERNEL(P::THREADS, P::RESIDENT_BLOCKS) void portable_gemm(const Arguments args) {
  if (P::CUT && args.first_work + block_index() >= end_of_work<P>(args)) return;
  const Warp warp;
  Sums sums = {};
  PG_WATCH_MAIN_LOOP(true);
  quantised_loop(sums, args, find_work<P>(args, args.first_work + block_index(), 0), warp);
  PG_WATCH_MAIN_LOOP(false);
  // Found again, to spare the loop's registers.
  const Work work = find_work<P>(args, args.first_work + anew(block_index()), 0);
  WarpStore<InFloat<P>>{Warp{anew(thread_index())}}.store(Epilogue{args}, work, sums);
}
