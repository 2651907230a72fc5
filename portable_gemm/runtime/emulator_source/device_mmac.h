// Hygon's matrix builtins. A DTK release knows one of three spellings; PG_MMAC_SPELLING picks which
// to offer. PG_MMAC(builtin, Sums, Operand, instruction, FLAGS) must already say how to
// define one.

#ifndef PG_MMAC_SPELLING
#define PG_MMAC_SPELLING 1
#endif

#if PG_MMAC_SPELLING == 1  // New.
PG_MMAC(__builtin_hcu_mmac_f32_16x16x16_f16, pg_f32x4, pg_f16x4, "m16n16k16.f32.f16.f16", 0)
PG_MMAC(__builtin_hcu_mmac_f32_16x16x16_bf16, pg_f32x4, pg_s16x4, "m16n16k16.f32.bf16.bf16", 0)
PG_MMAC(__builtin_hcu_mmac_f32_16x16x8_tf32, pg_f32x4, pg_s32x2, "m16n16k8.f32.tf32.tf32", 0)
PG_MMAC(__builtin_hcu_mmac_16x16x8_f32, pg_f32x4, pg_f32x2, "m16n16k8.f32.f32.f32", 0)
PG_MMAC(__builtin_hcu_mmac_i32_16x16x32_i8, pg_s32x4, pg_s32x2, "m16n16k32.s32.s8.s8", 0)
PG_MMAC(__builtin_hcu_mmac_i32_16x16x32_u8, pg_s32x4, pg_s32x2, "m16n16k32.s32.u8.u8", 0)
#elif PG_MMAC_SPELLING == 2  // Middle: the new prefix, with the old suffixes and operand types.
PG_MMAC(__builtin_hcu_mmac_f32_16x16x16f16, pg_f32x4, pg_f16x4, "m16n16k16.f32.f16.f16", 0)
PG_MMAC(__builtin_hcu_mmac_f32_16x16x16bf16, pg_f32x4, pg_s16x4, "m16n16k16.f32.bf16.bf16", 0)
PG_MMAC(__builtin_hcu_mmac_f32_16x16x8tf32, pg_f32x4, pg_f32x2, "m16n16k8.f32.tf32.tf32", 0)
PG_MMAC(__builtin_hcu_mmac_f32_16x16x8f32, pg_f32x4, pg_f32x2, "m16n16k8.f32.f32.f32", 0)
PG_MMAC(__builtin_hcu_mmac_i32_16x16x32i8, pg_s32x4, long, "m16n16k32.s32.s8.s8", 0)
PG_MMAC(__builtin_hcu_mmac_i32_16x16x32u8, pg_s32x4, long, "m16n16k32.s32.u8.u8", 0)
#elif PG_MMAC_SPELLING == 3  // Old.
PG_MMAC(__builtin_amdgcn_mmac_f32_16x16x16f16, pg_f32x4, pg_f16x4, "m16n16k16.f32.f16.f16", 0)
PG_MMAC(__builtin_amdgcn_mmac_f32_16x16x16bf16, pg_f32x4, pg_s16x4, "m16n16k16.f32.bf16.bf16", 0)
PG_MMAC(__builtin_amdgcn_mmac_f32_16x16x8tf32, pg_f32x4, pg_f32x2, "m16n16k8.f32.tf32.tf32", 0)
PG_MMAC(__builtin_amdgcn_mmac_f32_16x16x8f32, pg_f32x4, pg_f32x2, "m16n16k8.f32.f32.f32", 0)
PG_MMAC(__builtin_amdgcn_mmac_i32_16x16x32i8, pg_s32x4, long, "m16n16k32.s32.s8.s8", 0)
PG_MMAC(__builtin_amdgcn_mmac_i32_16x16x32u8, pg_s32x4, long, "m16n16k32.s32.u8.u8", 0)
#endif

// gfx938's, whose flags would change the layouts.
PG_MMAC(__builtin_hcu_mmac_f32_16x16x16_f16_lit_lts, pg_f32x4, pg_f16x4, "m16n16k16.f32.f16.f16", 2)
PG_MMAC(__builtin_hcu_mmac_f32_16x16x16_bf16_lit_lts, pg_f32x4, pg_s16x4, "m16n16k16.f32.bf16.bf16", 2)
PG_MMAC(__builtin_hcu_mmac_f32_16x16x8_tf32_lit_lts, pg_f32x4, pg_f32x2, "m16n16k8.f32.tf32.tf32", 2)
PG_MMAC(__builtin_hcu_mmac_16x16x8_f32_lit_lts, pg_f32x4, pg_f32x2, "m16n16k8.f32.f32.f32", 2)
PG_MMAC(__builtin_hcu_mmac_i32_16x16x32_i8_lit_clamp_lts, pg_s32x4, pg_s32x2, "m16n16k32.s32.s8.s8", 3)
PG_MMAC(__builtin_hcu_mmac_i32_16x16x32_u8_lit_clamp_lts, pg_s32x4, pg_s32x2, "m16n16k32.s32.u8.u8", 3)
