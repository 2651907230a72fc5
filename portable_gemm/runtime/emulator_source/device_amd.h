// AMD's builtins: CDNA's matrix instructions, RDNA's, and the dot products within one lane.

#define PG_MFMA(builtin, Sums, Operand, instruction) \
  PG_MATRIX_BUILTIN(builtin, Sums, Operand, "mfma." instruction, 3)

PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x16f16, pg_f32x4, pg_f16x4, "m16n16k16.f32.f16.f16")
PG_MFMA(__builtin_amdgcn_mfma_f32_32x32x8f16, pg_f32x16, pg_f16x4, "m32n32k8.f32.f16.f16")
PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x32_f16, pg_f32x4, pg_f16x8, "m16n16k32.f32.f16.f16")
PG_MFMA(__builtin_amdgcn_mfma_f32_32x32x16_f16, pg_f32x16, pg_f16x8, "m32n32k16.f32.f16.f16")
PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x8bf16, pg_f32x4, pg_s16x2, "m16n16k8.f32.bf16.bf16")
PG_MFMA(__builtin_amdgcn_mfma_f32_32x32x4bf16, pg_f32x16, pg_s16x2, "m32n32k4.f32.bf16.bf16")
PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x16bf16_1k, pg_f32x4, pg_s16x4, "m16n16k16.f32.bf16.bf16")
PG_MFMA(__builtin_amdgcn_mfma_f32_32x32x8bf16_1k, pg_f32x16, pg_s16x4, "m32n32k8.f32.bf16.bf16")
PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x32_bf16, pg_f32x4, pg_bf16x8, "m16n16k32.f32.bf16.bf16")
PG_MFMA(__builtin_amdgcn_mfma_f32_32x32x16_bf16, pg_f32x16, pg_bf16x8, "m32n32k16.f32.bf16.bf16")
PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x8_xf32, pg_f32x4, pg_f32x2, "m16n16k8.f32.tf32.tf32")
PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x4f32, pg_f32x4, float, "m16n16k4.f32.f32.f32")
PG_MFMA(__builtin_amdgcn_mfma_f32_32x32x2f32, pg_f32x16, float, "m32n32k2.f32.f32.f32")
PG_MFMA(__builtin_amdgcn_mfma_f64_16x16x4f64, pg_f64x4, double, "m16n16k4.f64.f64.f64")
PG_MFMA(__builtin_amdgcn_mfma_i32_16x16x16i8, pg_s32x4, int, "m16n16k16.s32.s8.s8")
PG_MFMA(__builtin_amdgcn_mfma_i32_32x32x8i8, pg_s32x16, int, "m32n32k8.s32.s8.s8")
PG_MFMA(__builtin_amdgcn_mfma_i32_16x16x32_i8, pg_s32x4, long, "m16n16k32.s32.s8.s8")
PG_MFMA(__builtin_amdgcn_mfma_i32_32x32x16_i8, pg_s32x16, long, "m32n32k16.s32.s8.s8")
PG_MFMA(__builtin_amdgcn_mfma_i32_16x16x64_i8, pg_s32x4, pg_s32x4, "m16n16k64.s32.s8.s8")
PG_MFMA(__builtin_amdgcn_mfma_i32_32x32x32_i8, pg_s32x16, pg_s32x4, "m32n32k32.s32.s8.s8")

#define PG_WMMA(builtin, Operand, instruction) \
  PG_MATRIX_BUILTIN(builtin, pg_f32x8, Operand, instruction, 0)

// One builtin serves both signs of each operand.
#define PG_INTEGER_WMMA(builtin, Operand, shape, bits)                                       \
  inline pg_s32x8 builtin(bool a_is_signed, Operand a, bool b_is_signed, Operand b, pg_s32x8 d, \
                          bool clamps) {                                                     \
    if (clamps) pg_emu_refuse("a flag of " #builtin " is set");                              \
    if (a_is_signed && b_is_signed) PG_EMULATE(shape ".s32.s" bits ".s" bits, &d, &a, &b);   \
    else if (a_is_signed) PG_EMULATE(shape ".s32.s" bits ".u" bits, &d, &a, &b);             \
    else if (b_is_signed) PG_EMULATE(shape ".s32.u" bits ".s" bits, &d, &a, &b);             \
    else PG_EMULATE(shape ".s32.u" bits ".u" bits, &d, &a, &b);                              \
    return d;                                                                                \
  }

PG_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32, pg_f16x16, "rdna3.m16n16k16.f32.f16.f16")
PG_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32, pg_s16x16, "rdna3.m16n16k16.f32.bf16.bf16")
PG_INTEGER_WMMA(__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32, pg_s32x4, "rdna3.m16n16k16", "8")
PG_INTEGER_WMMA(__builtin_amdgcn_wmma_i32_16x16x16_iu4_w32, pg_s32x2, "rdna3.m16n16k16", "4")
PG_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12, pg_f16x8, "rdna4.m16n16k16.f32.f16.f16")
PG_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12, pg_s16x8, "rdna4.m16n16k16.f32.bf16.bf16")
PG_INTEGER_WMMA(__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12, pg_s32x2, "rdna4.m16n16k16", "8")
PG_INTEGER_WMMA(__builtin_amdgcn_wmma_i32_16x16x16_iu4_w32_gfx12, int, "rdna4.m16n16k16", "4")
PG_INTEGER_WMMA(__builtin_amdgcn_wmma_i32_16x16x32_iu4_w32_gfx12, pg_s32x2, "rdna4.m16n16k32", "4")

// `Field` is a bit field's type. The sum wraps around.
template <class Field, int BITS>
unsigned pg_dot(unsigned a, unsigned b, unsigned sum, bool clamps) {
  if (clamps) pg_emu_refuse("a dot product's clamp is set");
  for (int shift = 0; shift < 32; shift += BITS) {
    const struct { Field x : BITS, y : BITS; } pair = {Field(a >> shift), Field(b >> shift)};
    sum += unsigned(pair.x) * unsigned(pair.y);
  }
  return sum;
}

#define PG_DOT(builtin, Sum, Operand, BITS)                                              \
  inline Sum builtin(Operand a, Operand b, Sum sum, bool clamps) {                       \
    return pg_dot<Sum, BITS>(unsigned(a), unsigned(b), sum, clamps);                     \
  }

PG_DOT(__builtin_amdgcn_sdot2, int, pg_s16x2, 16)
PG_DOT(__builtin_amdgcn_udot2, unsigned, pg_u16x2, 16)
PG_DOT(__builtin_amdgcn_sdot4, int, int, 8)
PG_DOT(__builtin_amdgcn_udot4, unsigned, unsigned, 8)
PG_DOT(__builtin_amdgcn_sdot8, int, int, 4)
PG_DOT(__builtin_amdgcn_udot8, unsigned, unsigned, 4)

inline float __builtin_amdgcn_fdot2(pg_f16x2 a, pg_f16x2 b, float sum, bool clamps) {
  if (clamps) pg_emu_refuse("a dot product's clamp is set");
  return pg_emu_dot_halves(unsigned(a), unsigned(b), sum);
}
