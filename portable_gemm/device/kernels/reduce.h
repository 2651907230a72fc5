// The second half of split-K: adds the slices' partial sums in order, then applies the epilogue.
// The partial sums come as A, with each slice's outer batches after those of the slice before.

PG_KERNEL(Product::THREADS) void portable_gemm(const Arguments args) {
  const u64 element = (args.first_work + block_index()) * Product::THREADS + thread_index();
  const u64 row = element / args.n, matrix = row / args.m;
  const Place place = {s64(matrix / args.inner_batches), s64(matrix % args.inner_batches),
                       s64(row % args.m), s64(element % args.n)};
  wait_for_earlier_kernels();
  if (place.outer_batch >= args.outer_batches) return;

  const Epilogue epilogue = {args};
  const s64 slices = is_zero(epilogue.alpha) ? 0 : args.slices;
  const char* address = args.a.at(place);
  Values<Product::Total, 1> sum = {};
  for (s64 slice = 0; slice < slices; ++slice) {
    Run<Product::Partial, 1> partial;
    partial.load(address, args.a.to_second);
    sum[0] = add(partial.get<Product::Total>(0), sum[0]);
    address += args.outer_batches * args.a.strides.outer_batch;
  }
  finish_run<true>(epilogue, sum, place);
}
