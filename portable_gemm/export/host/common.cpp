// All that several exported libraries share. It is a file of its own, so a linker takes only one.

#include <cstdarg>
#include <cstdio>

static thread_local char last_error[320];

portable_gemm_call portable_gemm_new_call(void) {
  portable_gemm_call call = {};
  call.batches = call.split_k = 1;
  call.alpha = call.beta = 1;
  return call;
}

const char* portable_gemm_message(int status) {
  switch (status) {
    case PORTABLE_GEMM_OK: return "success";
    case PORTABLE_GEMM_BAD_SIZE: return "a size or a stride is out of range";
    case PORTABLE_GEMM_MISALIGNED: return "an address, a stride or a size is not aligned";
    case PORTABLE_GEMM_NULL_POINTER: return "a pointer that is needed is null";
    case PORTABLE_GEMM_BAD_NUMBER: return "the kernel's type cannot hold a number";
    case PORTABLE_GEMM_OVERLAP: return "a result overlaps another array, or itself";
    case PORTABLE_GEMM_SMALL_WORKSPACE: return "the workspace is too small";
    case PORTABLE_GEMM_UNSUPPORTED: return "this kernel does not take such a call";
    case PORTABLE_GEMM_RUNTIME_ERROR: return "the device's runtime reported an error";
    default: return "no status has this number";
  }
}

const char* portable_gemm_last_error(void) { return last_error; }

int portable_gemm_fail(int status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(last_error, sizeof last_error, format, values);
  va_end(values);
  return status;
}
