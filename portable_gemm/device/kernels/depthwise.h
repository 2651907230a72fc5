// A convolution in which each output channel reads one input channel, so that matrix units have
// nothing to share. A thread computes RUN neighbouring channels of one pixel. B has a row of
// channels for each tap.

PG_KERNEL(Product::THREADS) void portable_gemm(const Arguments args) {
  using Total = Product::Total;
  constexpr int RUN = Product::RESULT_RUN;
  constexpr bool BY_ROWS = Product::RESULT_ROW_MAJOR;
  // Neighbouring threads take neighbouring elements of the result.
  const u64 index = (args.first_work + block_index()) * Product::THREADS + thread_index();
  const u64 runs = u64(args.n) / RUN;
  const u64 fast = BY_ROWS ? runs : args.m, slow = BY_ROWS ? args.m : runs;
  const u64 line = index / fast, batch = line / slow;
  const u32 along = index - line * fast, across = line - batch * slow;
  const Place place = {s64(batch), 0, BY_ROWS ? across : along, (BY_ROWS ? along : across) * RUN};
  wait_for_earlier_kernels();
  if (place.outer_batch >= args.outer_batches) return;

  const Patches& patches = args.patches;
  const Pixel corner = patches.corner(place.row);
  u32 channel = place.column;
  if constexpr (RUN == 1) patches.channels.take_remainder(channel);
  const char* image = args.a.at({place.outer_batch, 0, 0, channel}) + patches.offset(corner);
  const char* filter = args.b.address + place.column * sizeof(Product::Element);

  Values<Total, RUN> sums = {};
  for (u32 tap = 0; tap < u32(args.k); ++tap, filter += args.b.strides.row) {
    const Pixel way = patches.to_tap(tap);
    Run<Product::Weight, RUN> weights;
    Run<Product::Element, RUN> values = {};
    weights.load(filter, args.b.to_second);
    if (patches.in_image(corner, way)) values.load(image + patches.offset(way), 0);
    PG_UNROLL for (int i = 0; i < RUN; ++i) {
      sums[i] = multiply_add(values.get<Product::Sum>(i), weights.get<Total>(i), sums[i]);
    }
  }
  finish_run<BY_ROWS>(Epilogue{args}, sums, place);
}
