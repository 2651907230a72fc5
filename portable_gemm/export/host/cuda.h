// Launching through CUDA's runtime, on the thread's current device.

#include <cuda.h>
#include <cuda_runtime_api.h>

inline int checked(cudaError_t error) {
  PG_REFUSE_IF(error, RUNTIME_ERROR, "CUDA reported: %s", cudaGetErrorString(error));
  return PORTABLE_GEMM_OK;
}

inline int clear(uintptr_t address, size_t bytes, void* stream) {
  return checked(cudaMemsetAsync(reinterpret_cast<void*>(address), 0, bytes, cudaStream_t(stream)));
}

// Allows it its shared memory. Gives the most blocks that are of use to it on this device.
template <class Program>
int set_up(int device, s64& most_blocks) {
  constexpr Grid GRID = Program::GRID;
  const void* entry = reinterpret_cast<const void*>(Program::entry());
  PG_TRY(checked(
      cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, GRID.shared_bytes)));
  int processors = 0;
  PG_TRY(checked(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device)));
  int clusters = processors * GRID.resident_blocks / GRID.cluster_blocks;
#if CUDART_VERSION >= 12000
  if (GRID.cluster_blocks > 1) {  // Not every processor can join a large one.
    const cudaLaunchConfig_t setup = {dim3(GRID.cluster_blocks), dim3(GRID.threads),
                                      GRID.shared_bytes};
    int at_once = 0;
    PG_TRY(checked(cudaOccupancyMaxActiveClusters(&at_once, entry, &setup)));
    clusters = std::min(clusters, at_once);
  }
#endif
  most_blocks =
      GRID.resident_blocks ? std::max(1, clusters) * GRID.cluster_blocks : GRID.max_blocks;
  return PORTABLE_GEMM_OK;
}

template <class Program>
cudaError_t launch_grid(void* arguments, s64 blocks, void* stream) {
  constexpr Grid GRID = Program::GRID;
  const void* entry = reinterpret_cast<const void*>(Program::entry());
  const dim3 grid(unsigned(blocks), 1), block(GRID.threads);
#if CUDART_VERSION >= 12000
  if (GRID.is_dependent) {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t setup = {grid,   block, GRID.shared_bytes, cudaStream_t(stream),
                                      &early, 1};
    return cudaLaunchKernelExC(&setup, entry, &arguments);
  }
#endif
  return cudaLaunchKernel(entry, grid, block, &arguments, GRID.shared_bytes, cudaStream_t(stream));
}

template <class Program>
int start(typename Program::Arguments& arguments, s64 blocks, void* stream) {
  constexpr int USUAL_SHARED_BYTES = 48 << 10, DEVICES = 64;
  if (Program::GRID.shared_bytes <= USUAL_SHARED_BYTES && !Program::GRID.resident_blocks) {
    return checked(launch_grid<Program>(&arguments, blocks, stream));
  }
  static std::atomic<s64> known[DEVICES];  // Threads that race here store the same number.
  int device = 0;
  PG_TRY(checked(cudaGetDevice(&device)));
  if (s64 most = device < DEVICES ? known[device].load() : 0) {
    const cudaError_t error = launch_grid<Program>(&arguments, std::min(blocks, most), stream);
    if (error != cudaErrorInvalidValue) return checked(error);
    cudaGetLastError();  // A new context has forgotten the set-up.
  }
  s64 most = 0;
  PG_TRY(set_up<Program>(device, most));
  if (device < DEVICES) known[device] = most;
  return checked(launch_grid<Program>(&arguments, std::min(blocks, most), stream));
}

#if CUDART_VERSION >= 12000

// Asking the runtime for the driver's function spares a link to the driver.
struct Driver {
  decltype(&cuTensorMapEncodeTiled) encode = nullptr;
  int version = 0;

  Driver() {
    void** found = reinterpret_cast<void**>(&encode);
#if CUDART_VERSION >= 13000
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", found, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", found, cudaEnableDefault);
#endif
    cudaDriverGetVersion(&version);
  }
};

inline CUresult encode_with(const Driver& driver, void* map, const TensorLayout& x) {
  const cuuint32_t box[] = {cuuint32_t(LINE_BYTES / x.strides[0]), x.box_rows, 1, 1},
                   steps[] = {1, 1, 1, 1};
  const CUtensorMapDataType type = x.rounds_to_tf32    ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                   : x.strides[0] == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : x.strides[0] == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                       : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  return driver.encode(
      static_cast<CUtensorMap*>(map), type, 4, reinterpret_cast<void*>(x.address), x.extents,
      x.strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      x.is_streamed ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

inline int encode_map(void* map, const TensorLayout& layout) {
  static const Driver driver;
  PG_REFUSE_IF(!driver.encode, RUNTIME_ERROR, "there is no NVIDIA driver that has tensor maps");
  if (encode_with(driver, map, layout)) {  // The thread may have no context yet.
    int device = 0;
    PG_TRY(checked(cudaGetDevice(&device)));
    PG_TRY(checked(cudaSetDevice(device)));
    const CUresult error = encode_with(driver, map, layout);
    PG_REFUSE_IF(error, RUNTIME_ERROR, "the driver refused a tensor map, with error %d",
                 int(error));
  }
  // Drivers up to 13.1 set bit 21 of the second word wrongly for tensors under 128 KiB.
  uint64_t span = layout.strides[0];
  for (int i = 0; i < 4; ++i) span += (layout.extents[i] - 1) * layout.strides[i];
  if (span < 128 << 10 && driver.version <= 13010) static_cast<uint64_t*>(map)[1] &= ~(1ull << 21);
  return PORTABLE_GEMM_OK;
}

#else

inline int encode_map(void*, const TensorLayout&) {
  return portable_gemm_fail(PORTABLE_GEMM_RUNTIME_ERROR, "tensor maps need CUDA 12");
}

#endif
