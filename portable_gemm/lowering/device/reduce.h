// The second half of split-K: adds the slices' partial sums in order, then applies the epilogue.
// The partial sums come as A, with each slice's outer batches after those of the slice before.

PG_KERNEL(THREADS) void portable_gemm(const Arguments args) {
  const u64 element = (args.first_work + block_index()) * THREADS + thread_index();
  const u64 row = element / args.n, matrix = row / args.m;
  const Place place = {s64(matrix / args.inner_batches), s64(matrix % args.inner_batches),
                       s64(row % args.m), s64(element % args.n)};
  if (place.outer_batch >= args.outer_batches) return;

  Epilogue epilogue(args);
  if (args.slices == 0) epilogue.alpha = 0;  // With no k there is no product, whatever alpha is.
  const s64 slices = epilogue.alpha == 0 ? 0 : args.slices;
  Sum sum[1] = {};
  for (s64 slice = 0; slice < slices; ++slice) {
    const s64 batch = slice * args.outer_batches + place.outer_batch;
    const s64 offset = args.a_strides.offset(batch, place.inner_batch, place.m, place.n);
    sum[0] = multiply_add(Sum(1), load_global<Sum, 1>(args.a + offset).get(0), sum[0]);
  }
  const s64 offset = args.d_strides.offset(place.outer_batch, place.inner_batch, place.m, place.n);
  store_global(args.d + offset, epilogue.apply<OneRun<1, true>>(sum, place));
}
