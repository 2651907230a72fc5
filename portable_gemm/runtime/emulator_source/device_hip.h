// The AMDGPU builtins that HIP source uses, as functions with the same operand types.

inline unsigned __builtin_amdgcn_workitem_id_x() { return pg_emu_thread(); }
inline unsigned __builtin_amdgcn_workgroup_id_x() { return pg_emu_block(); }
inline void __builtin_amdgcn_s_barrier() { pg_emu_block_barrier(); }
inline void __builtin_amdgcn_fence(int, const char* scope) {
  if (!__builtin_strcmp(scope, "agent")) pg_emu_device_fence();
}
inline int __builtin_amdgcn_ds_bpermute(int byte, int x) { return pg_emu_shuffle(x, byte / 4); }
inline float __builtin_amdgcn_rcpf(float x) { return 1 / x; }

#define PG_MATRIX_BUILTIN(builtin, Sums, Operand, instruction, ...) \
  inline Sums builtin(Operand a, Operand b, Sums d, ##__VA_ARGS__) { \
    PG_EMULATE(instruction, &d, &a, &b);                            \
    return d;                                                       \
  }

// __has_builtin is false for a function, so each builtin has a macro that says it is here.
#define PG_HAS_BUILTIN(builtin) PG_HAS##builtin

#define PG_MFMA(suffix, Sums, Operand, instruction)                                               \
  PG_MATRIX_BUILTIN(__builtin_amdgcn_mfma_##suffix, Sums, Operand, "mfma." instruction, int, int, \
                    int)

PG_MFMA(f32_16x16x16f16, pg_f32x4, pg_f16x4, "m16n16k16.f32.f16.f16")
PG_MFMA(f32_16x16x16bf16_1k, pg_f32x4, pg_s16x4, "m16n16k16.f32.bf16.bf16")
PG_MFMA(f32_16x16x8_xf32, pg_f32x4, pg_f32x2, "m16n16k8.f32.tf32.tf32")
PG_MFMA(f32_16x16x4f32, pg_f32x4, float, "m16n16k4.f32.f32.f32")
PG_MFMA(f64_16x16x4f64, pg_f64x4, double, "m16n16k4.f64.f64.f64")
PG_MFMA(i32_16x16x16i8, pg_s32x4, int, "m16n16k16.s32.s8.s8")
PG_MFMA(i32_16x16x32_i8, pg_s32x4, long, "m16n16k32.s32.s8.s8")
#define PG_HAS__builtin_amdgcn_mfma_f32_16x16x16f16 1
#define PG_HAS__builtin_amdgcn_mfma_f32_16x16x16bf16_1k 1
#define PG_HAS__builtin_amdgcn_mfma_f32_16x16x8_xf32 1
#define PG_HAS__builtin_amdgcn_mfma_f32_16x16x4f32 1
#define PG_HAS__builtin_amdgcn_mfma_f64_16x16x4f64 1
#define PG_HAS__builtin_amdgcn_mfma_i32_16x16x16i8 1
#define PG_HAS__builtin_amdgcn_mfma_i32_16x16x32_i8 1

#define PG_MMAC(builtin, Sums, Operand, instruction) \
  PG_MATRIX_BUILTIN(builtin, Sums, Operand, "mmac." instruction)
