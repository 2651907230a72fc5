// A product on the warp loop: plain, complex in planes, a convolution, or an array of problems.

using Warp = WarpPlace<Product>;

// Adds the product of one plane of A, `a_plane` bytes from the first, and one of B.
PG_DEVICE void add_product(Accumulator<Product>& sums, int plane, const Arguments& args,
                           const Work& work, const Warp& warp, s64 a_plane, s64 b_plane) {
  using A = Product::A;
  using B = Product::B;
#ifdef PG_CONVOLUTION
  const PatchReader<A, decltype(args.patches)> a = {
      args.a.address, args.a.at({work.outer_batch, work.inner_batch}) - args.a.address, args.patches,
      u32(work.m), u32(args.m), u32(work.k) * Product::GROUPS,
      u32(work.k + work.k_extent) * Product::GROUPS};
#else
  const StridedReader<A> a = {
      args.a.at({work.outer_batch, work.inner_batch, work.m, work.k / A::PER_UNIT}) + a_plane,
      args.a.to_second, args.a.strides.row, args.a.strides.column, work.k_extent,
      within(end_of_m<Product>(args, work) - work.m, Product::TILE_M)};
#endif
  const StridedReader<B> b = {
      args.b.at({work.outer_batch, work.inner_batch, work.k / B::PER_UNIT, work.n}) + b_plane,
      args.b.to_second, args.b.strides.column, args.b.strides.row, work.k_extent,
      within(end_of_n<Product>(args, work) - work.n, Product::TILE_N)};
  const u32 steps = work.steps(Product::TILE_K, args.alpha.get<Epilogue::Compute>());
#ifdef PG_ROW_SCALED
  if (steps) scaled_main_loop(sums, a, b, steps, args.k - work.k, warp);
#else
  if (steps) main_loop(sums, plane, a, b, steps, warp);
#endif
}

// One plane of a complex product is the sum of two real products, each with a sign. The sums are
// negated rather than an operand, which an integer type might have no room for.
template <int PLANE, bool FIRST_NEGATIVE, bool SECOND_NEGATIVE>
PG_DEVICE void add_plane(Accumulator<Product>& sums, const Arguments& args, const Work& work,
                         const Warp& warp) {
  auto* plane = sums.registers + sums.first(PLANE, 0, 0);
  PG_ROLLED for (int term = 0; term < 2; ++term) {
    add_product(sums, PLANE, args, work, warp, term * args.a.to_second,
                (term ^ PLANE) * args.b.to_second);
    if (term == 0 ? FIRST_NEGATIVE != SECOND_NEGATIVE : SECOND_NEGATIVE) {
      PG_UNROLL for (int i = 0; i < sums.IN_PLANE; ++i) plane[i] = negate(plane[i]);
    }
  }
}

struct WholeBlock {
  PG_DEVICE void meet() const { block_barrier(); }

  PG_DEVICE u32 share(u32 value) const {
    if (thread_index() == 0) store_shared(0, pack_of(value));
    block_barrier();
    return load_shared<u32, 1>(0).get(0);
  }
};

PG_KERNEL(Product::THREADS) void portable_gemm(const Arguments launch) {
  const Warp warp;
  wait_for_earlier_kernels();
  if (Product::CUT && launch.first_work + block_index() >= end_of_work<Product>(launch)) return;
  const auto locate = [&](const Arguments& args, u32 block) {
    const s64 index = launch.first_work + block - Product::IS_ARRAY * args.first_work;
    return find_work<Product>(args, index, 0);
  };
  const Arguments args = problem_at<Product>(launch, launch.first_work + block_index());
  Work work = locate(args, block_index());

  Accumulator<Product> sums = {};
  PG_WATCH_MAIN_LOOP(true);
  if constexpr (Product::IS_PLANAR) {
    constexpr bool A_CONJUGATE = Product::A::CONJUGATE, B_CONJUGATE = Product::B::CONJUGATE;
    add_plane<0, false, A_CONJUGATE == B_CONJUGATE>(sums, args, work, warp);
    add_plane<1, B_CONJUGATE, A_CONJUGATE>(sums, args, work, warp);
  } else {
    add_product(sums, 0, args, work, warp, 0, 0);
  }
  PG_WATCH_MAIN_LOOP(false);

  // Found again, to spare the loop's registers.
  const Arguments ending = problem_at<Product>(launch, launch.first_work + block_index());
  if (Product::IS_CROWDED) work = locate(ending, anew(block_index()));
  if (add_slices<Product, Product::THREADS, 1>(sums.registers, ending, work, thread_index(),
                                               WholeBlock{})) {
    const Warp own = Product::IS_CROWDED ? Warp{anew(thread_index())} : warp;
    Product::Store{own}.store(Epilogue{ending}, work, sums);
  }
}
