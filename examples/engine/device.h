// Device memory, for whichever backend the kernels were exported for.

#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

#if defined(PORTABLE_GEMM_CUDA)
#include <cuda_runtime_api.h>
inline bool allocate(void** to, size_t bytes) { return !cudaMalloc(to, bytes); }
inline void release(void* memory) { cudaFree(memory); }
inline bool copy(void* to, const void* from, size_t bytes) {
  return !cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
}
#elif defined(PORTABLE_GEMM_HIP)
#include <hip/hip_runtime_api.h>
inline bool allocate(void** to, size_t bytes) { return !hipMalloc(to, bytes); }
inline void release(void* memory) { (void)hipFree(memory); }
inline bool copy(void* to, const void* from, size_t bytes) {
  return !hipMemcpy(to, from, bytes, hipMemcpyDefault);
}
#else
inline bool allocate(void** to, size_t bytes) { return (*to = std::malloc(bytes)); }
inline void release(void* memory) { std::free(memory); }
inline bool copy(void* to, const void* from, size_t bytes) { return std::memcpy(to, from, bytes); }
#endif

class Buffer {
 public:
  explicit Buffer(const std::vector<float>& values) : count_(values.size()) {
    void* memory = nullptr;
    require(allocate(&memory, count_ * sizeof(float)));
    memory_.reset(memory);
    require(copy(memory, values.data(), count_ * sizeof(float)));
  }

  explicit Buffer(size_t count) : Buffer(std::vector<float>(count)) {}

  void* get() const { return memory_.get(); }

  // It waits for the default stream.
  std::vector<float> read() const {
    std::vector<float> values(count_);
    require(copy(values.data(), get(), count_ * sizeof(float)));
    return values;
  }

 private:
  static void require(bool worked) {
    if (!worked) throw std::runtime_error("cannot use the device's memory");
  }

  size_t count_;
  std::unique_ptr<void, void (*)(void*)> memory_{nullptr, release};
};
