// Copies A, whatever its strides and alignment, to D, whose rows are whole aligned VECTORs.
// Each thread fills one vector. A's rows have k elements, and the rest of D's become zero.
// If it SPLITS, each 16 values of A become their 16 high parts and then their 16 low parts.

PG_KERNEL(Copy::THREADS) void portable_gemm(const Arguments args) {
  using Element = Copy::Element;
  constexpr int ROWS = Copy::ROWS, ACROSS = Copy::THREADS / ROWS, VECTOR = Copy::VECTOR;
  const u64 index = args.first_work + block_index();
  const u64 tile_row = index / args.tiles_n, matrix = tile_row / args.tiles_m;
  const s64 outer = matrix / args.inner_batches, inner = matrix % args.inner_batches;
  const CopyLane<Copy> lane;
  const s64 row = tile_row % args.tiles_m * ROWS + lane.down;
  const s64 column = (index % args.tiles_n * ACROSS + lane.across) * VECTOR;
  wait_for_earlier_kernels();
  if (row >= args.m || column >= args.n) return;

  const s64 from = Copy::SPLITS ? column / 32 * 16 + column % 16 : column;
  const char* source = args.a.at({outer, inner, row, from});
  const int present = within(args.k - from, VECTOR);
  Pack<Element, VECTOR> vector = {};
  PG_UNROLL for (int i = 0; i < VECTOR; ++i) {
    Pack<Element, 1> element = {};
    if (i < present) element = load_global<Element, 1>(source + i * args.a.strides.column);
    if constexpr (Copy::SPLITS) {
      const Split parts(same_bits<f32>(element.words[0]));
      element.words[0] = column % 32 < 16 ? parts.high.bits : parts.low.bits;
    }
    vector.put(i, element);
  }
  store_global(args.d.at({outer, inner, row, column}), vector);
}
