// CUDA's words for what the shared source needs.

#define PG_DEVICE __device__ __forceinline__
#define PG_CONSTEXPR __host__ __device__ __forceinline__ constexpr
#define PG_INLINED  // For a lambda, which this compiler inlines unasked.
#define PG_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 1)
#define PG_STORE_PASSES PG_ROLLED  // One copy of the epilogue is the quicker to compile.

PG_DEVICE unsigned thread_index() { return threadIdx.x; }
PG_DEVICE unsigned block_index() { return blockIdx.x; }
PG_DEVICE void block_barrier() { __syncthreads(); }
PG_DEVICE void device_fence() { __threadfence(); }
PG_DEVICE unsigned count_up(unsigned* counter) { return atomicAdd(counter, 1u); }
PG_DEVICE unsigned shuffle(unsigned value, unsigned lane) { return __shfl_sync(~0u, value, lane); }
PG_DEVICE unsigned count_ones(unsigned bits) { return __popc(bits); }

// What follows from the result is worked out here, rather than early on and then kept in registers.
PG_DEVICE unsigned anew(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

#ifndef PG_EMULATOR  // The emulator has its own form of every wrapper from here on.

PG_DEVICE char* shared_base() {
  extern __shared__ __align__(1024) char shared_memory[];
  return shared_memory;
}

// Keeps the compiler from regrouping a sum's terms, after which it no longer sees what sums share.
PG_DEVICE long long as_one(long long value) {
  asm("" : "+l"(value));
  return value;
}

PG_DEVICE float square_root(float x) { return __fsqrt_rn(x); }
PG_DEVICE double square_root(double x) { return __dsqrt_rn(x); }

// PTX names shared memory by 32-bit addresses.
PG_DEVICE unsigned shared_address(int offset) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared_base())) + offset;
}

PG_DEVICE float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

PG_DEVICE unsigned floats_to_halves(float low, float high) {
  unsigned pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
  asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(pair) : "f"(low), "f"(high));
#endif
  return pair;
}

PG_DEVICE unsigned multiply_add_halves(unsigned a, unsigned b, unsigned c) {
  unsigned pair;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  return pair;
}

#if PG_BF16_CONVERT
PG_DEVICE unsigned floats_to_bfloats(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
#endif

#if __CUDA_ARCH__ >= 800
// One instruction each, where a comparison and a choice are two. The activations' templates lose to
// these.
PG_DEVICE float at_least(float x, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}

PG_DEVICE float at_most(float x, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}
#endif

PG_DEVICE float power_of_two(float x) {
  float value;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(x));
  return value;
}

PG_DEVICE float reciprocal(float x) {
  float value;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(x));
  return value;
}

#if PG_DEPENDENT_LAUNCH
// This kernel may start while the one before it in the stream still runs. It must come through here
// before it touches global memory, and from then on lets the next one start in the same way.
PG_DEVICE void wait_for_earlier_kernels() {
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}
#endif

// Loads 16 bytes that this block will not read again, if they are valid. Given a branch instead, the
// compiler moves the address's arithmetic into it, and then repeats all that on every step.
#define PG_STREAMING_LOAD
PG_DEVICE void load_streaming(unsigned (&to)[4], const char* source, bool valid) {
  asm volatile("{ .reg .pred valid; setp.ne.b32 valid, %5, 0; @valid ld.global"
#if __CUDA_ARCH__ >= 750
               ".L1::no_allocate.L2::128B"
#endif
               ".v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])
               : "l"(source), "r"(int(valid)));
}

#if PG_ASYNC_COPY
// Starts a copy from global to shared memory. One that is not valid reads nothing and writes zeros.
template <int BYTES, bool IS_READ_AGAIN>
PG_DEVICE void copy_async(int offset, const char* source, bool valid) {
  const unsigned target = shared_address(offset);
  const int size = valid ? BYTES : 0;
  if constexpr (BYTES == 16 && !IS_READ_AGAIN) {  // Only the widest copy may bypass the L1 cache.
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(target), "l"(source), "r"(size) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(target), "l"(source), "n"(BYTES), "r"(size) : "memory");
  }
}

PG_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
PG_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}
#endif

#if PG_LOAD_MATRIX
// Loads COUNT matrices of 8 rows by 16 bytes. Lane 8 * i + r gives the place of matrix i's row r.
template <bool TRANSPOSE, int COUNT>
PG_DEVICE void load_matrices(unsigned (&to)[COUNT], int offset) {
  const unsigned row = shared_address(offset);
#define PG_LDMATRIX(form, registers, ...)                                        \
  if constexpr (TRANSPOSE) {                                                     \
    asm volatile("ldmatrix.sync.aligned.m8n8.trans." form ".shared.b16 " registers \
                 : __VA_ARGS__ : "r"(row) : "memory");                           \
  } else {                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8." form ".shared.b16 " registers     \
                 : __VA_ARGS__ : "r"(row) : "memory");                           \
  }
  if constexpr (COUNT == 1) {
    PG_LDMATRIX("x1", "{%0}, [%1];", "=r"(to[0]))
  } else if constexpr (COUNT == 2) {
    PG_LDMATRIX("x2", "{%0, %1}, [%2];", "=r"(to[0]), "=r"(to[1]))
  } else {
    PG_LDMATRIX("x4", "{%0, %1, %2, %3}, [%4];", "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]))
  }
#undef PG_LDMATRIX
}
#endif

#endif  // PG_EMULATOR
