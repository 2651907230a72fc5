// What every exported library has in common. A program may include several libraries' headers.
#ifndef PORTABLE_GEMM_FORMAT
#define PORTABLE_GEMM_FORMAT 1
#define PORTABLE_GEMM_API __attribute__((visibility("default")))

enum {
  PORTABLE_GEMM_OK,
  PORTABLE_GEMM_BAD_SIZE,
  PORTABLE_GEMM_MISALIGNED,
  PORTABLE_GEMM_NULL_POINTER,
  PORTABLE_GEMM_BAD_NUMBER,
  PORTABLE_GEMM_OVERLAP,
  PORTABLE_GEMM_SMALL_WORKSPACE,
  PORTABLE_GEMM_UNSUPPORTED,
  PORTABLE_GEMM_RUNTIME_ERROR
};

// Addresses are the device's, and strides count elements.
typedef struct {
  const void *data;
  int64_t ld, batch_stride;
  const void *second;  // The imaginary plane, or the second of a pair. It has the same strides.
} portable_gemm_matrix;

// An input of an epilogue: an array, in which a stride of 0 broadcasts, or else a number.
typedef struct {
  const void *data;
  int64_t row_stride, column_stride, batch_stride;
  double number;
} portable_gemm_input;

// d = epilogue(alpha * a @ b + beta * c + bias, inputs...), for each of the batches.
typedef struct {
  int64_t m, n, k, batches, split_k;
  double alpha, beta, alpha_imaginary, beta_imaginary;
  portable_gemm_matrix a, b, c, bias, d;
  portable_gemm_input inputs[16];
  portable_gemm_matrix results[16];  // Those that follow d.
  void *workspace;
  size_t workspace_bytes;
} portable_gemm_call;

// alpha, beta, batches and split_k are 1, and all else is 0.
PORTABLE_GEMM_API portable_gemm_call portable_gemm_new_call(void);

// What a status means.
PORTABLE_GEMM_API const char *portable_gemm_message(int status);

// Why this thread's latest failed call failed, with the argument's name and the numbers.
PORTABLE_GEMM_API const char *portable_gemm_last_error(void);

// For the library's own use.
PORTABLE_GEMM_API int portable_gemm_fail(int status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#elif PORTABLE_GEMM_FORMAT != 1
#error "These libraries were exported in different formats. Export them with one version."
#endif
