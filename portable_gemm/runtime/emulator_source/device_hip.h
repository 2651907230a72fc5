// The AMDGPU builtins that HIP source uses, as functions with the same operand types.

inline unsigned __builtin_amdgcn_workitem_id_x() { return pg_emu_thread(); }
inline unsigned __builtin_amdgcn_workgroup_id_x() { return pg_emu_block(); }
inline void __builtin_amdgcn_s_barrier() { pg_emu_block_barrier(); }
inline void __builtin_amdgcn_fence(int, const char* scope) {
  if (!__builtin_strcmp(scope, "agent")) pg_emu_device_fence();
}
inline int __builtin_amdgcn_ds_bpermute(int byte, int x) { return pg_emu_shuffle(x, byte / 4); }
inline float __builtin_amdgcn_rcpf(float x) { return 1 / x; }

// __has_builtin is false for a function, so runtime/emulator.py defines a macro for each of these.
#define PG_HAS_BUILTIN(builtin) PG_HAS##builtin

// Flags would change what an instruction does, so they must all be zero.
#define PG_MATRIX_BUILTIN(builtin, Sums, Operand, instruction, FLAGS)   \
  template <class... Flags>                                             \
  Sums builtin(Operand a, Operand b, Sums d, Flags... flags) {          \
    static_assert(sizeof...(Flags) == FLAGS, "wrong number of arguments"); \
    if ((flags || ...)) pg_emu_refuse("a flag of " #builtin " is set"); \
    PG_EMULATE(instruction, &d, &a, &b);                                \
    return d;                                                           \
  }

#define PG_MMAC(builtin, Sums, Operand, instruction, FLAGS) \
  PG_MATRIX_BUILTIN(builtin, Sums, Operand, "mmac." instruction, FLAGS)
