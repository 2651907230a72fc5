// Launching through HIP's runtime, or DTK's, on the thread's current device.

#include <hip/hip_runtime_api.h>

inline int checked(hipError_t error) {
  PG_REFUSE_IF(error, RUNTIME_ERROR, "HIP reported: %s", hipGetErrorString(error));
  return PORTABLE_GEMM_OK;
}

inline int clear(uintptr_t address, size_t bytes, void* stream) {
  return checked(hipMemsetAsync(reinterpret_cast<void*>(address), 0, bytes, hipStream_t(stream)));
}

template <class Program>
int start(typename Program::Arguments& arguments, s64 blocks, void* stream) {
  constexpr Grid GRID = Program::GRID;
  void* list = &arguments;
  return checked(hipLaunchKernel(reinterpret_cast<const void*>(Program::entry()),
                                 dim3(uint32_t(blocks)), dim3(GRID.threads), &list,
                                 GRID.shared_bytes, hipStream_t(stream)));
}

inline int encode_map(void*, const TensorLayout&) {
  return portable_gemm_fail(PORTABLE_GEMM_RUNTIME_ERROR, "HIP has no tensor maps");
}
