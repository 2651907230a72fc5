// The fp8 builtins, for kernels that name one. gfx942 and gfx950 have one name for instructions that
// read different types, so PG_E4M3 says which.

PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8, pg_f32x4, long, "m16n16k32.f32." PG_E4M3 "." PG_E4M3)
PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x32_fp8_bf8, pg_f32x4, long, "m16n16k32.f32.e4m3.e5m2")
PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x32_bf8_fp8, pg_f32x4, long, "m16n16k32.f32.e5m2.e4m3")
PG_MFMA(__builtin_amdgcn_mfma_f32_16x16x32_bf8_bf8, pg_f32x4, long, "m16n16k32.f32.e5m2.e5m2")
PG_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12, pg_s32x2, "rdna4.m16n16k16.f32.e4m3.e4m3")
PG_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12, pg_s32x2, "rdna4.m16n16k16.f32.e5m2.e5m2")
PG_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_fp8_bf8_w32_gfx12, pg_s32x2, "rdna4.m16n16k16.f32.e4m3.e5m2")
PG_WMMA(__builtin_amdgcn_wmma_f32_16x16x16_bf8_fp8_w32_gfx12, pg_s32x2, "rdna4.m16n16k16.f32.e5m2.e4m3")
PG_MMAC(__builtin_hcu_mmac_f32_16x16x32_fp8_fp8_lit_lts, pg_f32x4, pg_s32x2, "m16n16k32.f32.e4m3.e4m3", 2)
PG_MMAC(__builtin_hcu_mmac_f32_16x16x32_bf8_bf8_lit_lts, pg_f32x4, pg_s32x2, "m16n16k32.f32.e5m2.e5m2", 2)
