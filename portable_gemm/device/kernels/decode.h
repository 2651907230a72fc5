// Writes the values of the quantised A to D, whose rows are whole aligned vectors. A thread takes
// LENGTH neighbours from each of a few rows, whose loads then overlap.

using C = Copy::Coding;
constexpr u32 BITS = C::Decoder::BITS, LENGTH = 16 / sizeof(Copy::Element);

// The word that has codes k and k + 1 of a row, shifted so that they are its first pair.
PG_DEVICE u32 load_pair(const char* row, u32 k) {
  if constexpr (BITS == 4) {  // arrays/code_order.py has their order.
    const u32 in_quarter = k % 128 / (4 * C::RUN) * C::RUN + k % C::RUN;
    const u32 bytes = k / 128 * 64 + k / C::RUN % 4 * 16 + in_quarter / 8 * 4;
    return load_global<u32, 1>(row + bytes).words[0] >> in_quarter % 8 * 2;
  } else {
    return load_global<u8, BITS / 4>(row + s64(k) * (BITS / 8)).words[0];
  }
}

template <class T>
PG_DEVICE T of_block(const Matrix& matrix, Place at) {
  at.row = u32(at.row) / C::BLOCK_ROWS;
  at.column = C::BLOCK ? u32(at.column) / larger(C::BLOCK, 1) : 0;
  return load_global<T, 1>(matrix.at(at)).get(0);
}

template <class T>
PG_DEVICE Pack<T, LENGTH> decoded(const Arguments& args, Place at, T) {
  constexpr u32 SHARING = C::BLOCK % LENGTH ? 1 : LENGTH;
  const char* row = args.a.at({at.outer_batch, at.inner_batch, at.row});
  const u32 first = at.column;
  f32 values[LENGTH], scale = 1, zero = C::ZERO;
  PG_UNROLL for (u32 i = 0; i < LENGTH; ++i) {
    if (i % SHARING == 0) {
      at.column = smaller<s64>(first + i, args.k - 1);
      if (C::HAS_SCALES && Copy::SCALES) scale = value_of_scale(of_block<C::Scale>(C::scales(args), at));
      if (C::HAS_ZEROS) zero = of_block<C::Zero>(C::zeros(args), at);
    }
    const auto two = C::Decoder::two<f32>(load_pair(row, first + i / 2 * 2), 0, 0);
    values[i] = (two.get(i % 2) - zero) * scale;
    if (C::HAS_TENSOR_SCALE && Copy::SCALES) values[i] *= of_block<f32>(C::tensor_scale(args), at);
    // A product may read on to the end of the vector.
    if (first + i >= u32(args.k)) values[i] = 0;
  }
  return convert_all<T, LENGTH>(values);
}

PG_DEVICE auto decoded(const Arguments& args, const Place& at, e4m3fnuz) {
  auto codes = load_global<e4m3fnuz, 16>(args.a.at(at));
  PG_UNROLL for (u32& word : codes.words) word = as_fnuz(word);
  return codes;
}

PG_KERNEL(Copy::THREADS) void portable_gemm(const Arguments args) {
  constexpr int ACROSS = Copy::ACROSS, DOWN = Copy::THREADS / ACROSS, TOGETHER = Copy::ROWS / DOWN;
  const u64 index = args.first_work + block_index(), tile_row = quotient(index, args.tiles_n);
  const u64 matrix = quotient(tile_row, args.tiles_m), outer = quotient(matrix, args.inner_batches);
  const s64 inner = matrix - outer * args.inner_batches;
  const s64 row = (tile_row - matrix * args.tiles_m) * Copy::ROWS + thread_index() / ACROSS;
  const s64 column = ((index - tile_row * args.tiles_n) * ACROSS + thread_index() % ACROSS) * LENGTH;
#ifdef PG_LOOKS_UP
  C::Decoder::fill_table<f32>();
  block_barrier();
#endif
  wait_for_earlier_kernels();
  if (column >= args.n) return;

  Pack<Copy::Element, LENGTH> vectors[TOGETHER];
  PG_UNROLL for (int i = 0; i < TOGETHER; ++i) {
    const Place at = {s64(outer), inner, smaller(row + i * DOWN, args.m - 1), column};
    vectors[i] = decoded(args, at, Copy::Element{});
  }
  PG_UNROLL for (int i = 0; i < TOGETHER; ++i) {
    if (row + i * DOWN >= args.m) break;
    store_global(args.d.at({s64(outer), inner, row + i * DOWN, column}), vectors[i]);
  }
}
