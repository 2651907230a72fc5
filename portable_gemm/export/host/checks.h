// Checks a call, and makes a Problem of it.

constexpr s64 MAX_SPLIT_K = 4096;

template <class Kernel>
int check_sizes(const portable_gemm_call& call) {
  const std::pair<const char*, s64> sizes[] = {
      {"m", call.m}, {"n", call.n}, {"k", call.k}, {"batches", call.batches}};
  for (const auto& [name, size] : sizes) {
    PG_REFUSE_IF(size < 0 || size > Kernel::MAX_SIZE, BAD_SIZE,
                 "%s is %lld; it must be from 0 to %lld", name, size, Kernel::MAX_SIZE);
  }
  PG_REFUSE_IF(call.split_k < 1 || call.split_k > MAX_SPLIT_K, BAD_SIZE,
               "split_k is %lld; it must be from 1 to %lld. Start from portable_gemm_new_call().",
               s64(call.split_k), MAX_SPLIT_K);
  PG_REFUSE_IF(call.split_k > 1 && Kernel::SPLIT_K == UNSPLIT, UNSUPPORTED,
               "split_k is %lld, but the kernel has no split_k_mode", s64(call.split_k));
  PG_REFUSE_IF(call.c.data && !Kernel::TAKES_C, UNSUPPORTED,
               "a kernel for a pair, or with an interleaved result, takes no c");
  return PORTABLE_GEMM_OK;
}

// To pass over an array would be a wrong result.
template <class Kernel>
int check_spare_arrays(const portable_gemm_call& call) {
  constexpr bool IS_PLANAR = Kernel::PORTS[A].planes > 1, HAS_TWO_BS = Kernel::PORTS[B].planes > 1;
  const bool has_planes = call.a.second || call.c.second || call.d.second;
  PG_REFUSE_IF((has_planes && !IS_PLANAR) || ((call.b.second || call.bias.second) && !HAS_TWO_BS),
               UNSUPPORTED, "a matrix has a second, which this kernel does not take");
  for (int i = 0; i < int(std::size(call.inputs)); ++i) {
    const bool has_input = call.inputs[i].data || call.inputs[i].number != 0;
    PG_REFUSE_IF(has_input && i >= Kernel::INPUTS, UNSUPPORTED, "the kernel has no inputs[%d]", i);
    PG_REFUSE_IF(call.results[i].data && i >= Kernel::FURTHER_RESULTS, UNSUPPORTED,
                 "the kernel has no results[%d]", i);
  }
  return PORTABLE_GEMM_OK;
}

template <class T>
int read_part(const char* name, double value, char* to) {
  using Limits = std::numeric_limits<T>;
  if constexpr (Limits::is_integer) {
    const double end = 2.0 * double(Limits::max() / 2 + 1);  // The largest may be no double.
    PG_REFUSE_IF(!(value >= double(Limits::min()) && value < end && double(T(value)) == value),
                 BAD_NUMBER, "%s is %g; it must be a whole number of the sums' type", name, value);
  } else {
    PG_REFUSE_IF(std::isfinite(value) && std::fabs(value) > Limits::max(), BAD_NUMBER,
                 "%s is %g, which is too large for f32", name, value);
  }
  const T part = T(value);
  std::memcpy(to, &part, sizeof part);
  return PORTABLE_GEMM_OK;
}

template <class Kernel>
int read_number(const char* name, double real, double imaginary, Number& number) {
  using Part = typename Kernel::Compute;
  PG_REFUSE_IF(imaginary != 0 && !Kernel::IS_COMPLEX, BAD_NUMBER,
               "%s has an imaginary part, but the kernel is real", name);
  PG_TRY(read_part<Part>(name, real, number.bytes));
  return read_part<Part>(name, imaginary, number.bytes + sizeof(Part));
}

// With no k there is no product, and with no c nothing to add, whatever alpha and beta are.
template <class Kernel>
int read_numbers(const portable_gemm_call& call, Number* numbers) {
  if (call.k)
    PG_TRY(read_number<Kernel>("alpha", call.alpha, call.alpha_imaginary, numbers[ALPHA]));
  if (call.c.data)
    PG_TRY(read_number<Kernel>("beta", call.beta, call.beta_imaginary, numbers[BETA]));
  for (size_t i = BETA + 1; i < std::size(Kernel::NUMBERS); ++i) {
    const NumberPort port = Kernel::NUMBERS[i];
    const portable_gemm_input& input = call.inputs[port.input];
    PG_REFUSE_IF(input.data, UNSUPPORTED, "%s is a number, so its data must be null", port.name);
    PG_TRY(read_number<Kernel>(port.name, input.number, 0, numbers[i]));
  }
  return PORTABLE_GEMM_OK;
}

// A matrix as the caller gave it. A line is a row or, if it is column-major, a column.
struct Given {
  const void *data, *second;
  s64 lines, length;                              // The length is in elements.
  s64 batch_stride, line_stride, element_stride;  // Likewise.
};

inline Given given_for(const Port& port, const portable_gemm_call& call) {
  const auto given = [&](portable_gemm_matrix x, s64 rows, s64 columns, s64 down, s64 along) {
    const void* second = port.planes > 1 ? x.second : x.data;
    return port.row_major ? Given{x.data, second, rows, columns, x.batch_stride, down, along}
                          : Given{x.data, second, columns, rows, x.batch_stride, along, down};
  };
  const auto dense = [&](const portable_gemm_matrix& x, s64 rows, s64 columns) {
    return given(x, rows, columns, port.row_major ? x.ld : 1, port.row_major ? 1 : x.ld);
  };
  switch (port.role) {
    case A: return dense(call.a, call.m, call.k);
    case B: return dense(call.b, call.k, call.n);
    case C: return dense(call.c, call.m, call.n);
    case D: return dense(call.d, call.m, call.n);
    case FURTHER_RESULT: return dense(call.results[port.index], call.m, call.n);
    case BIAS: return given(call.bias, call.m, call.n, 0, 1);
    case SECOND_BIAS:
      return given({call.bias.second, 0, call.bias.batch_stride, nullptr}, call.m, call.n, 0, 1);
    default: {
      const portable_gemm_input& x = call.inputs[port.index];
      return given({x.data, 0, x.batch_stride, nullptr}, call.m, call.n, x.row_stride,
                   x.column_stride);
    }
  }
}

// The memory that a matrix lies in: batches of runs of bytes.
struct Footprint {
  uintptr_t start;
  s64 run_bytes, runs, run_stride, batches, batch_stride;

  s64 matrix_bytes() const { return (runs - 1) * run_stride + run_bytes; }
  uintptr_t end() const { return start + (batches - 1) * batch_stride + matrix_bytes(); }
};

inline int check_strides(const Port& port, const Given& x, s64 batches) {
  const bool is_grouped = port.interleave > 1;
  const s64 runs = is_grouped ? ceil_div(x.length, port.interleave) : x.lines;
  const s64 least = is_grouped ? x.lines * port.interleave : x.length;
  const bool may_repeat = port.role == C && x.line_stride == 0;
  const bool has_ld = port.role <= C || port.is_result();
  PG_REFUSE_IF(has_ld && runs > 1 && x.line_stride < least && !may_repeat, BAD_SIZE,
               "the leading dimension of %s is %lld; it must be at least %lld", port.name,
               x.line_stride, least);
  const std::pair<s64, s64> axes[] = {
      {batches, x.batch_stride}, {runs, x.line_stride}, {least, x.element_stride}};
  double reach = 1, count = 1;
  for (const auto& [extent, stride] : axes) {
    PG_REFUSE_IF(extent > 1 && stride < 0, BAD_SIZE, "%s has a negative stride", port.name);
    reach += double(extent - 1) * double(stride);
    count *= double(extent);
  }
  PG_REFUSE_IF(std::max(reach, count) * port.unit_bytes > MAX_BYTES, BAD_SIZE,
               "%s is too large for any device, by its sizes and strides", port.name);
  return PORTABLE_GEMM_OK;
}

inline bool is_aligned(const void* address, s64 bytes) { return uintptr_t(address) % bytes == 0; }

// Once the strides of axes of one element are 0.
inline int check_alignment(const Port& port, const Given& x) {
  const s64 bytes = port.alignment * port.unit_bytes, step = port.alignment * port.per_unit;
  const s64 length = port.line_length * port.per_unit, ld = std::max<s64>(step, port.interleave);
  const char* axis = port.role == A   ? port.row_major ? "k" : "m"
                     : port.role == B ? port.row_major ? "n" : "k"
                     : port.row_major ? "n"
                                      : "m";
  PG_REFUSE_IF(x.length % length, MISALIGNED, "%s is %lld; for %s it must be a multiple of %lld",
               axis, x.length, port.name, length);
  PG_REFUSE_IF(x.line_stride % ld, MISALIGNED,
               "the leading dimension of %s is %lld; it must be a multiple of %lld", port.name,
               x.line_stride, ld);
  PG_REFUSE_IF(x.batch_stride % step, MISALIGNED,
               "the batch stride of %s is %lld; it must be a multiple of %lld", port.name,
               x.batch_stride, step);
  PG_REFUSE_IF(!is_aligned(x.data, bytes) || !is_aligned(x.second, bytes), MISALIGNED,
               "the address of %s must be a multiple of %lld bytes", port.name, bytes);
  return PORTABLE_GEMM_OK;
}

inline bool allows_vectors(const Port& port, const Given& x) {
  const bool is_dense =
      x.element_stride == 1 && (x.line_stride | x.batch_stride) % port.alignment == 0;
  return port.alignment == 1 || (is_dense && is_aligned(x.data, port.alignment * port.unit_bytes));
}

inline View view_of(const Port& port, const Given& x) {
  const auto bytes = [&](s64 elements) { return elements / port.per_unit * port.unit_bytes; };
  const bool is_grouped = port.interleave > 1;
  const s64 down = is_grouped ? bytes(port.interleave) : bytes(x.line_stride);
  const s64 along =
      is_grouped ? bytes(x.line_stride) / port.interleave : x.element_stride * port.unit_bytes;
  const s64 to_second = s64(uintptr_t(x.second) - uintptr_t(x.data));
  const View lines = {uintptr_t(x.data),     to_second, x.lines, x.length / port.per_unit, 0,
                      bytes(x.batch_stride), down,      along,   port.unit_bytes};
  return lines.as_rows(port.row_major);
}

inline Footprint footprint_of(const Port& port, const View& view, s64 batches) {
  View lines = view.as_rows(port.row_major);
  if (port.interleave > 1) {
    return {lines.address,
            lines.rows * lines.row_stride,
            ceil_div(lines.columns, port.interleave),
            lines.column_stride * port.interleave,
            batches,
            lines.batch_stride};
  }
  if (lines.row_stride && lines.row_stride < lines.column_stride) lines = lines.transposed();
  return {lines.address, (lines.columns - 1) * lines.column_stride + lines.unit_bytes,
          lines.rows,    lines.row_stride,
          batches,       lines.batch_stride};
}

// Whether two stretches that both repeat with this period never meet.
inline bool take_turns(uintptr_t x, s64 x_bytes, uintptr_t y, s64 y_bytes, s64 period) {
  const s64 gap = period ? (s64(y - x) % period + period) % period : 0;
  return x_bytes <= gap && gap + y_bytes <= period;
}

// Besides what lies wholly apart, it knows the columns, or the batches, of one larger array.
inline bool may_overlap(const Footprint& x, const Footprint& y) {
  if (x.end() <= y.start || y.end() <= x.start) return false;
  const s64 of_batches = std::gcd(x.batch_stride, y.batch_stride);
  const s64 of_runs = std::gcd(of_batches, std::gcd(x.run_stride, y.run_stride));
  return !take_turns(x.start, x.run_bytes, y.start, y.run_bytes, of_runs) &&
         !take_turns(x.start, x.matrix_bytes(), y.start, y.matrix_bytes(), of_batches);
}

inline bool overlaps_itself(const Footprint& x) {
  const bool lie_within_runs = x.batch_stride >= x.run_bytes &&
                               x.run_stride >= (x.batches - 1) * x.batch_stride + x.run_bytes;
  return x.batches > 1 && x.batch_stride < x.matrix_bytes() && !lie_within_runs;
}

inline bool is_same(const Footprint& x, const Footprint& y) {
  return !std::memcmp(&x, &y, sizeof x);
}

// Calls visit(port, plane, footprint) for all that the call has, until one gives a status.
template <class Kernel, class Visit>
int for_footprints(const Problem<Kernel>& problem, const Visit& visit) {
  for (size_t i = 0; i < std::size(Kernel::PORTS); ++i) {
    const Port& port = Kernel::PORTS[i];
    for (int plane = 0; problem.matrices[i].address && plane < port.planes; ++plane) {
      PG_TRY(visit(port, plane,
                   footprint_of(port, problem.matrices[i].plane(plane), problem.batches)));
    }
  }
  return PORTABLE_GEMM_OK;
}

template <class Kernel>
int check_overlap(const Problem<Kernel>& problem, const Footprint& workspace) {
  return for_footprints(problem, [&](const Port& port, int plane, const Footprint& own) -> int {
    PG_REFUSE_IF(workspace.run_bytes && may_overlap(own, workspace), OVERLAP,
                 "the workspace overlaps %s", port.name);
    if (!port.is_result()) return PORTABLE_GEMM_OK;
    PG_REFUSE_IF(overlaps_itself(own), OVERLAP, "the batches of %s overlap", port.name);
    return for_footprints(
        problem, [&](const Port& other, int other_plane, const Footprint& its) -> int {
          const bool may_be_it = plane == other_plane && (&other == &port || other.role == C);
          PG_REFUSE_IF(!(may_be_it && is_same(own, its)) && may_overlap(own, its), OVERLAP,
                       "%s overlaps %s", port.name, other.name);
          return PORTABLE_GEMM_OK;
        });
  });
}

// To size a workspace, the call needs no addresses.
template <class Kernel>
int read_matrix(const portable_gemm_call& call, size_t i, bool needs_addresses,
                Problem<Kernel>& problem) {
  Port port = Kernel::PORTS[i];
  Given x = given_for(port, call);
  const bool is_optional = port.role == C || port.role == BIAS || port.role == SECOND_BIAS;
  if (x.lines == 0 || x.length == 0 || (is_optional && !x.data)) return PORTABLE_GEMM_OK;
  PG_REFUSE_IF(needs_addresses && !x.data, NULL_POINTER, "%s is null", port.name);
  PG_REFUSE_IF(needs_addresses && !x.second, NULL_POINTER, "%s.second is null", port.name);
  PG_TRY(check_strides(port, x, call.batches));
  if (call.batches == 1) x.batch_stride = 0;
  if (port.interleave > 1 ? x.length <= port.interleave : x.lines == 1) x.line_stride = 0;
  if (port.role == INPUT && !allows_vectors(port, x)) {
    problem.has_loose_inputs = true;
    port.alignment = 1;
  }
  if (x.length == 1) x.element_stride = 0;
  PG_TRY(check_alignment(port, x));
  problem.matrices[i] = view_of(port, x);
  PG_REFUSE_IF(port.role <= D &&
                   std::max(x.line_stride, x.batch_stride) > Kernel::MAX_STRIDE / port.unit_bytes,
               BAD_SIZE, "a stride of %s is over this kernel's %lld bytes", port.name,
               Kernel::MAX_STRIDE);
  return PORTABLE_GEMM_OK;
}

template <class Kernel>
int read_problem(const portable_gemm_call& call, bool needs_addresses, Problem<Kernel>& problem) {
  problem.batches = call.batches;
  for (size_t i = 0; i < std::size(Kernel::PORTS); ++i) {
    PG_TRY(read_matrix(call, i, needs_addresses, problem));
  }
  return read_numbers<Kernel>(call, problem.numbers);
}
