// HIP's words for what quantised kernels need.

#define PG_RESIDENT_KERNEL(threads, blocks) PG_KERNEL(threads)  // LLVM seeks occupancy unasked.
PG_DEVICE void keep_groups_apart() {}  // So it also ends a group before it starts many more.

#if !defined(PG_EMULATOR) && !PG_BF16_CONVERT
#define PG_BIT_TRICKS

PG_DEVICE u32 mask_and_set(u32 word, u32 mask, u32 bits) { return word & mask | bits; }
PG_DEVICE void prefetch_weights(const char*) {}

PG_DEVICE u32 interleave_bytes(u32 low, u32 high, int half) {
  return __builtin_amdgcn_perm(high, low, half ? 0x07030602 : 0x05010400);
}
#endif
