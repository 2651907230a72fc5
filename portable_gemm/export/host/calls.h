// What a kernel's three functions do.

inline bool is_empty(const portable_gemm_call& call) { return !(call.m && call.n && call.batches); }

// Checks the call. Unless it is empty, gives its Problem and the bytes of its workspace.
template <class Kernel>
int prepare(const portable_gemm_call* call, bool needs_addresses, Problem<Kernel>& problem,
            size_t& bytes) {
  bytes = 0;
  PG_REFUSE_IF(!call, NULL_POINTER, "the call is null");
  PG_TRY(check_sizes<Kernel>(*call));
  PG_TRY(check_spare_arrays<Kernel>(*call));
  if (is_empty(*call)) return PORTABLE_GEMM_OK;
  PG_TRY(read_problem(*call, needs_addresses, problem));
  if (call->split_k == 1 && !Kernel::COPIES_A && !Kernel::COPIES_B) return PORTABLE_GEMM_OK;
  Queue dry = {true, nullptr, 0};
  PG_TRY(take_steps(dry, problem, call->split_k));
  PG_REFUSE_IF(dry.used > MAX_BYTES, BAD_SIZE, "its workspace would be too large for any device");
  bytes = size_t(dry.used);
  return PORTABLE_GEMM_OK;
}

template <class Kernel>
int size_workspace(const portable_gemm_call* call, size_t* bytes) {
  PG_REFUSE_IF(!bytes, NULL_POINTER, "bytes is null");
  Problem<Kernel> problem = {};
  return prepare(call, false, problem, *bytes);
}

template <class Kernel>
int run(const portable_gemm_call* call, void* stream) {
  const bool skips_product = call && call->k > 0 && call->alpha == 0 && call->alpha_imaginary == 0;
  const bool skips_c = call && call->c.data && call->beta == 0 && call->beta_imaginary == 0;
  if (skips_product || skips_c) {  // What is not read may be anything.
    portable_gemm_call less = *call;
    if (skips_product) less.k = 0;
    if (skips_c) less.c = {};
    return run<Kernel>(&less, stream);
  }
  Problem<Kernel> problem = {};
  size_t bytes;
  PG_TRY(prepare(call, true, problem, bytes));
  if (is_empty(*call)) return PORTABLE_GEMM_OK;
  const size_t given = call->workspace ? call->workspace_bytes : 0;
  PG_REFUSE_IF(given < bytes, SMALL_WORKSPACE, "the workspace has %zu bytes, and needs %zu", given,
               bytes);
  PG_REFUSE_IF(bytes && !is_aligned(call->workspace, VECTOR_BYTES), MISALIGNED,
               "the address of the workspace must be a multiple of 16 bytes");
  Queue queue = {false, stream, uintptr_t(call->workspace)};
  PG_TRY(check_overlap(problem, {queue.workspace, s64(bytes), 1, 0, 1, 0}));
  return take_steps(queue, problem, call->split_k);
}

template <class Kernel>
int run_short(s64 m, s64 n, s64 k, double alpha, const void* a, s64 lda, const void* b, s64 ldb,
              double beta, const void* c, s64 ldc, const void* bias, void* d, s64 ldd,
              void* stream) {
  PG_REFUSE_IF(!Kernel::HAS_SHORT_FORM, UNSUPPORTED,
               "this kernel needs more than these arguments; call its function that ends in _run");
  const portable_gemm_call call = {m, n, k,        1,        1,        alpha,  beta,
                                   0, 0, {a, lda}, {b, ldb}, {c, ldc}, {bias}, {d, ldd}};
  return run<Kernel>(&call, stream);
}
