// HIP's words for what the shared source needs. Only attributes and builtins are used, so the
// source compiles with no headers and no device library: under hipRTC, hipcc or plain clang.

#define PG_DEVICE __attribute__((device, always_inline)) inline
#define PG_CONSTEXPR __attribute__((host, device, always_inline)) constexpr
// For a lambda. If LLVM calls a long one instead, all that it captures goes on the stack.
#define PG_INLINED __attribute__((always_inline))
// Hygon's compiler assumes at most 256 threads in a block unless it is told otherwise.
#define PG_KERNEL(threads) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size((threads), (threads))))
// In a rolled loop, LLVM 15 to 17 index the accumulators by the pass, which puts them on the stack.
#define PG_STORE_PASSES PG_UNROLL

// A build that supplies the matrix builtins as functions defines this itself.
#ifndef PG_HAS_BUILTIN
#define PG_HAS_BUILTIN(name) __has_builtin(name)
#endif

PG_DEVICE unsigned thread_index() { return __builtin_amdgcn_workitem_id_x(); }
PG_DEVICE unsigned block_index() { return __builtin_amdgcn_workgroup_id_x(); }

// The barrier alone only makes the waves meet; the fences order their memory accesses around it.
PG_DEVICE void block_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

PG_DEVICE void device_fence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
PG_DEVICE unsigned count_up(unsigned* counter) {
  return __atomic_fetch_add(counter, 1u, __ATOMIC_RELAXED);
}
PG_DEVICE unsigned shuffle(unsigned value, unsigned lane) {
  return __builtin_amdgcn_ds_bpermute(4 * lane, value);
}
PG_DEVICE unsigned count_ones(unsigned bits) { return __builtin_popcount(bits); }
PG_DEVICE unsigned anew(unsigned value) { return value; }  // Scalar registers leave no need for it.
PG_DEVICE long long as_one(long long value) { return value; }  // This only steers CUDA's compiler.

PG_DEVICE float power_of_two(float x) { return __builtin_exp2f(x); }
PG_DEVICE float square_root(float x) { return __builtin_sqrtf(x); }
// Before LLVM 17 the builtin is only an estimate, so it gets a step of Newton's method.
PG_DEVICE double square_root(double x) {
  const double root = __builtin_sqrt(x);
  return root > 0 && root < __builtin_inf() ? root + (x / root - root) / 2 : root;
}
PG_DEVICE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

#ifndef PG_EMULATOR  // The emulator has its own shared memory, and not every host has _Float16.

PG_DEVICE char* shared_base() {
  extern __attribute__((shared, aligned(16))) char shared_memory[];
  return shared_memory;
}

PG_DEVICE float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

using f16x2 = _Float16 __attribute__((vector_size(4)));

PG_DEVICE unsigned floats_to_halves(float low, float high) {
  return __builtin_bit_cast(unsigned, f16x2{_Float16(low), _Float16(high)});
}

// HIP compilers fuse a product and a sum by default.
PG_DEVICE unsigned multiply_add_halves(unsigned a, unsigned b, unsigned c) {
  const f16x2 sums =
      __builtin_bit_cast(f16x2, a) * __builtin_bit_cast(f16x2, b) + __builtin_bit_cast(f16x2, c);
  return __builtin_bit_cast(unsigned, sums);
}

#endif  // PG_EMULATOR
