// Makes launches of a Problem: any copies of its operands, the product, and split-K's reduction.
//
// A Kernel has a Program for each. They are those that the Python call would launch, so the bits
// are the same.

// Takes a call's steps in stream order. One that `is_dry` only adds up the workspace.
struct Queue {
  bool is_dry;
  void* stream;
  uintptr_t workspace;
  double used = 0;  // It may be beyond any integer, and is then refused.

  uintptr_t take(double bytes) {
    const double start = std::ceil(used / LINE_BYTES) * LINE_BYTES;
    used = start + bytes;
    return is_dry ? 0 : workspace + uintptr_t(start);
  }

  // Long rows start on cache lines, so that a tile's row never straddles two.
  View scratch(int unit_bytes, s64 rows, s64 columns, s64 batches, s64 slices, int planes) {
    const s64 row_bytes = columns * unit_bytes;
    const s64 pitch = round_up(row_bytes, row_bytes > 4 * LINE_BYTES ? LINE_BYTES : SECTOR_BYTES);
    const s64 slice_bytes = batches * rows * pitch;
    const uintptr_t first = take(double(slices) * double(slice_bytes));
    const uintptr_t second = planes > 1 ? take(double(slices) * double(slice_bytes)) : first;
    return {first,
            s64(second - first),
            rows,
            columns,
            slice_bytes * (slices > 1),
            rows * pitch * (batches > 1),
            pitch,
            unit_bytes,
            unit_bytes};
  }

  // Resident blocks share the work. Others take a piece each, in as many grids as need be.
  template <class Program, class Kernel>
  int launch(const Problem<Kernel>& problem, const Sizes& sizes, s64 first, s64 end) {
    if (is_dry) return PORTABLE_GEMM_OK;
    constexpr Grid GRID = Program::GRID;
    typename Program::Arguments arguments = {};
    PG_TRY(Program::fill(arguments, problem, sizes));
    arguments.end_work = end;
    for (s64 count; first < end; first += count) {
      count = GRID.resident_blocks ? end - first : std::min(end - first, GRID.max_blocks);
      arguments.first_work = first;
      PG_TRY(start<Program>(arguments, count * GRID.cluster_blocks, stream));
    }
    return PORTABLE_GEMM_OK;
  }
};

// Slices are whole tiles of k, so there may be fewer than were asked for.
template <class Program, class Kernel>
Sizes sizes_of(const Problem<Kernel>& problem, s64 split_k = 1) {
  Sizes sizes = {problem.matrices[D].rows, problem.matrices[D].columns, problem.matrices[A].columns,
                 1, problem.batches};
  const s64 steps = std::max<s64>(1, ceil_div(sizes.k, Program::TILE_K));
  const s64 in_slice = split_k > 1 ? ceil_div(steps, split_k) : steps;
  sizes.slices = split_k > 1 ? ceil_div(steps, in_slice) : 1;
  sizes.slice_k = in_slice * Program::TILE_K;
  sizes.tiles_m = ceil_div(sizes.m, Program::TILE_M);
  sizes.tiles_n = ceil_div(sizes.n, Program::TILE_N);
  sizes.end_work = sizes.tiles_m * sizes.tiles_n * problem.batches * sizes.slices;
  return sizes;
}

template <class Kernel>
void transpose(Problem<Kernel>& problem) {
  for (View& matrix : problem.matrices) matrix = matrix.transposed();
  std::swap(problem.matrices[A], problem.matrices[B]);
}

// Puts a copy whose rows run along k in the operand's place. One that is broadcast is copied once.
template <class Copy, class Kernel>
int copy_operand(Queue& queue, Problem<Kernel>& problem, Role which) {
  const View source = problem.matrices[which].as_rows(which == A);
  if (source.columns == 0) return PORTABLE_GEMM_OK;
  const int planes = Kernel::PORTS[which ^ Kernel::IS_SWAPPED].planes;
  // If it SPLITS, each value has a high and a low part.
  const s64 columns = Copy::SPLITS ? round_up(2 * source.columns, LINE_BYTES / 4) : source.columns;
  Problem<Kernel> copying = {};
  copying.batches = source.batch_stride ? problem.batches : 1;
  const View copy =
      queue.scratch(source.unit_bytes, source.rows, columns, copying.batches, 1, planes);
  for (int i = 0; i < planes; ++i) {
    copying.matrices[A] = source.plane(i);
    copying.matrices[D] = copy.plane(i);
    copying.matrices[D].columns = round_up(columns, VECTOR_BYTES / source.unit_bytes);
    const Sizes sizes = sizes_of<Copy>(copying);
    PG_TRY(queue.launch<Copy>(copying, sizes, 0, sizes.end_work));
  }
  problem.matrices[which] = copy.as_rows(which == A);
  return PORTABLE_GEMM_OK;
}

// Parallel split-K: each slice's bare sums go to the workspace, and a second kernel adds them.
template <class Kernel>
int multiply_in_two_halves(Queue& queue, Problem<Kernel> problem, s64 split_k) {
  using Partial = typename Kernel::Partial;
  using Reduction = typename Kernel::Reduction;
  constexpr bool BY_ROWS = Kernel::PORTS[D].row_major != Kernel::IS_SWAPPED;
  const Sizes sizes = sizes_of<Partial>(problem, split_k);
  const View lines = problem.matrices[D].as_rows(BY_ROWS);
  const View sums = queue
                        .scratch(Partial::SUM_BYTES, lines.rows, lines.columns, problem.batches,
                                 sizes.slices, Partial::PLANES)
                        .as_rows(BY_ROWS);
  Problem<Kernel> bare = {{problem.matrices[A], problem.matrices[B], {}, {}, sums}};
  bare.batches = problem.batches;
  if constexpr (std::size(Kernel::PORTS) > D + 1)
    bare.matrices[D + 1] = sums.plane(1);  // A pair's.
  const typename Partial::Compute one = 1;
  std::memcpy(bare.numbers[ALPHA].bytes, &one, sizeof one);
  PG_TRY(queue.launch<Partial>(bare, sizes, 0, sizes.end_work));

  problem.matrices[A] = sums;
  const s64 blocks = ceil_div(problem.batches * sizes.m * sizes.n, Reduction::ELEMENTS);
  return queue.launch<Reduction>(problem, sizes, 0, blocks);
}

template <class Product, class Kernel>
int multiply(Queue& queue, const Problem<Kernel>& problem, s64 split_k) {
  Sizes sizes = sizes_of<Product>(problem, split_k);
  if (sizes.slices == 1) return queue.launch<Product>(problem, sizes, 0, sizes.end_work);
  if constexpr (Kernel::SPLIT_K == PARALLEL) return multiply_in_two_halves(queue, problem, split_k);
  const s64 in_slice = sizes.end_work / sizes.slices;
  const double tiles = double(in_slice) * Product::GRID.cluster_blocks;
  if (Kernel::SPLIT_K == PARALLEL_SERIAL) {
    const double counter_bytes = tiles * Product::TEAMS * sizeof(uint32_t);
    sizes.arrivals = queue.take(counter_bytes);
    sizes.partials = queue.take(tiles * sizes.slices * Product::PARTIAL_BYTES);
    if (!queue.is_dry) PG_TRY(clear(sizes.arrivals, size_t(counter_bytes), queue.stream));
    return queue.launch<Product>(problem, sizes, 0, sizes.end_work);
  }
  sizes.partials = queue.take(tiles * Product::PARTIAL_BYTES);
  for (s64 first = 0; first < sizes.end_work; first += in_slice) {
    PG_TRY(queue.launch<Product>(problem, sizes, first, first + in_slice));
  }
  return PORTABLE_GEMM_OK;
}

template <class Kernel>
int take_steps(Queue& queue, Problem<Kernel> problem, s64 split_k) {
  if constexpr (Kernel::IS_SWAPPED) transpose(problem);
  if constexpr (Kernel::COPIES_A) PG_TRY(copy_operand<typename Kernel::CopyA>(queue, problem, A));
  if constexpr (Kernel::COPIES_B) PG_TRY(copy_operand<typename Kernel::CopyB>(queue, problem, B));
  if constexpr (Kernel::HAS_LOOSE_PRODUCT) {
    if (problem.has_loose_inputs) return multiply<typename Kernel::Loose>(queue, problem, split_k);
  }
  return multiply<typename Kernel::Product>(queue, problem, split_k);
}
