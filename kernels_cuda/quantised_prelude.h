// CUDA's words for what quantised kernels need.

// It takes few enough registers for so many blocks to share a processor.
#define PG_RESIDENT_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks)

// Groups do not depend on each other, so ptxas would multiply all of a step's before it scales any,
// and spill their sums. It moves no load across this. No lane relies on it, so the emulator omits it.
PG_DEVICE void keep_groups_apart() {
#ifndef PG_EMULATOR
  __syncwarp();
#endif
}

#ifndef PG_EMULATOR
#define PG_BIT_TRICKS

// Given two constants, the compiler would spend an instruction on each.
PG_DEVICE u32 mask_and_set(u32 word, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

PG_DEVICE u32 interleave_bytes(u32 low, u32 high, int half) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(half ? 0x7362 : 0x5140));
  return low;
}

PG_DEVICE void prefetch_weights(const char* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#if PG_BF16_CONVERT
PG_DEVICE u32 multiply_add_bfloats(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
#endif
#endif
