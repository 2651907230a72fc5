// Writes a Problem into a kernel's Arguments, whose types are that kernel's own.

template <class Matrix>
void put(Matrix& to, const View& from) {
  to.address = reinterpret_cast<char*>(from.address);
  to.to_second = from.to_second;
  to.strides = {from.slice_stride, from.batch_stride, from.row_stride, from.column_stride};
}

template <class Scalar>
void put(Scalar& to, const Number& from) {
  std::memcpy(&to.value, &from, sizeof from);
}

template <class T>
void put(T*& to, uintptr_t from) {
  to = reinterpret_cast<T*>(from);
}

inline void put(s64& to, s64 from) { to = from; }

// How TMA takes one of the kernel's matrices.
struct Box {
  bool row_major;
  uint32_t rows;
  int planes;
  bool has_edges;  // Whether each plane has a further map, for its last rows.
  bool rounds_to_tf32;
};

// A tensor map has no zero strides, so a broadcast axis becomes one of a single element.
inline TensorLayout layout_of(const View& rows, const Box& box, const Sizes& sizes,
                              bool is_streamed) {
  TensorLayout layout = {rows.address, {uint64_t(rows.columns)}, {uint64_t(rows.unit_bytes)},
                         box.rows,     box.rounds_to_tf32,       is_streamed};
  const s64 extents[] = {rows.rows, sizes.inner_batches, sizes.slices};
  const s64 strides[] = {rows.row_stride, rows.batch_stride, rows.slice_stride};
  for (int i = 0; i < 3; ++i) {
    layout.extents[i + 1] = strides[i] ? extents[i] : 1;
    layout.strides[i + 1] = strides[i] ? strides[i] : VECTOR_BYTES;
  }
  return layout;
}

// A matrix `is_streamed` if each row is read once, from end to end.
template <class TensorMap>
int put_maps(TensorMap* maps, const View& matrix, const Box& box, const Sizes& sizes,
             bool is_streamed) {
  for (int i = 0; matrix.address && i < box.planes; ++i) {
    TensorLayout layout =
        layout_of(matrix.plane(i).as_rows(box.row_major), box, sizes, is_streamed);
    PG_TRY(encode_map(maps + i, layout));
    if (!box.has_edges) continue;
    layout.box_rows = layout.extents[1] % box.rows;
    if (layout.box_rows) PG_TRY(encode_map(maps + box.planes + i, layout));
    if (!layout.box_rows) maps[box.planes + i] = maps[i];
  }
  return PORTABLE_GEMM_OK;
}
