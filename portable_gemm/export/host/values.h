// What describes a kernel to the host, and the values that it is launched with.

#define PG_TRY(step) \
  if (const int status_of_step = (step)) return status_of_step
#define PG_REFUSE_IF(condition, status, ...) \
  if (condition) return portable_gemm_fail(PORTABLE_GEMM_##status, __VA_ARGS__)

using s64 = long long;

constexpr s64 VECTOR_BYTES = 16, SECTOR_BYTES = 32, LINE_BYTES = 128;
constexpr double MAX_BYTES = 0x1p48;  // No device has more, and below it no product overflows.

constexpr s64 ceil_div(s64 value, s64 divisor) { return (value + divisor - 1) / divisor; }
constexpr s64 round_up(s64 value, s64 multiple) { return ceil_div(value, multiple) * multiple; }

// The first five are also places among a Problem's matrices.
enum Role { A, B, C, BIAS, D, FURTHER_RESULT, SECOND_BIAS, INPUT };
enum { ALPHA, BETA };  // The first of a Problem's numbers.
enum SplitK { UNSPLIT, PARALLEL, PARALLEL_SERIAL, SERIAL };

// One of a kernel's matrices. A unit is an element, or a byte that holds several.
struct Port {
  const char* name;
  Role role;
  int index;  // Among the inputs, or the further results.
  int unit_bytes, per_unit, planes;
  bool row_major;
  int interleave;
  int alignment;    // In units, of its address and strides.
  int line_length;  // What the units of a row, or a column-major one's column, are a multiple of.

  constexpr bool is_result() const { return role == D || role == FURTHER_RESULT; }
};

struct NumberPort {
  const char* name;
  int input;  // Below 0 for alpha and beta.
};

// A batch of matrices. Distances are in bytes, and the stride of an axis of one element is 0.
struct View {
  uintptr_t address;
  s64 to_second, rows, columns;
  s64 slice_stride, batch_stride, row_stride, column_stride;
  int unit_bytes;

  View transposed() const {
    return {address,      to_second,     columns,    rows,      slice_stride,
            batch_stride, column_stride, row_stride, unit_bytes};
  }

  // Transposed if need be, so that what this layout holds contiguously is a row.
  View as_rows(bool row_major) const { return row_major ? *this : transposed(); }

  View plane(int index) const {
    View one = *this;
    one.address += index * std::exchange(one.to_second, 0);
    return one;
  }
};

struct Number {
  char bytes[16];  // Its real part and then any imaginary one, in the epilogue's type.
};

template <class Kernel>
struct Problem {
  View matrices[std::size(Kernel::PORTS)];
  Number numbers[std::size(Kernel::NUMBERS)];
  s64 batches;
  bool has_loose_inputs;  // Whether an input of the epilogue must be read element by element.
};

// A launch's other arguments, under their names in the kernel.
struct Sizes {
  s64 m, n, k, outer_batches, inner_batches, slices, slice_k, tiles_m, tiles_n;
  s64 first_work, end_work;
  uintptr_t partials, arrivals;
};

struct Grid {
  int threads, wave_size, shared_bytes, cluster_blocks;
  int resident_blocks;  // On each processor, if they stay and share the work. Else it is 0.
  s64 max_blocks;
  bool is_dependent;  // Whether it may start while the kernel before it still runs.
};

// What a tensor map holds. Axes run innermost first, and strides are in bytes.
struct TensorLayout {
  uintptr_t address;
  uint64_t extents[4], strides[4];
  uint32_t box_rows;
  bool rounds_to_tf32, is_streamed;
};
