# AMD CDNA 1 (MI100). It has no tf32, f64 or unsigned instruction. Nothing here has run on the card.
format: 1
extends: gfx906
name: gfx908
architecture: gfx908
accumulator_registers: 256
processors: 120
# As published for the MI100.
clock: 1502
bandwidth: 1229
l2_bytes: 8388608
matrix_rate: 512
instructions:
  - name: mfma_f32_16x16x16f16
    shape: [16, 16, 16]
    operands: [f16]
    accumulator: f32
    a: m0 m1 m2 m3 k2 k3 ; k0 k1
    b: n0 n1 n2 n3 k2 k3 ; k0 k1
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x16f16, operand: f16x4}]
    trailing_zeros: 3
  - name: mfma_f32_32x32x8f16
    shape: [32, 32, 8]
    operands: [f16]
    accumulator: f32
    a: m0 m1 m2 m3 m4 k2 ; k0 k1
    b: n0 n1 n2 n3 n4 k2 ; k0 k1
    c: n0 n1 n2 n3 n4 m2 ; m0 m1 m3 m4
    builtins: [{name: __builtin_amdgcn_mfma_f32_32x32x8f16, operand: f16x4}]
    trailing_zeros: 3
  - name: mfma_f32_16x16x8bf16
    shape: [16, 16, 8]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 k1 k2 ; k0
    b: n0 n1 n2 n3 k1 k2 ; k0
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x8bf16, operand: s16x2}]
    trailing_zeros: 3
  - name: mfma_f32_32x32x4bf16
    shape: [32, 32, 4]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 m4 k1 ; k0
    b: n0 n1 n2 n3 n4 k1 ; k0
    c: n0 n1 n2 n3 n4 m2 ; m0 m1 m3 m4
    builtins: [{name: __builtin_amdgcn_mfma_f32_32x32x4bf16, operand: s16x2}]
    trailing_zeros: 3
  - name: mfma_f32_16x16x4f32
    shape: [16, 16, 4]
    operands: [f32]
    accumulator: f32
    a: m0 m1 m2 m3 k0 k1 ;
    b: n0 n1 n2 n3 k0 k1 ;
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x4f32, operand: f32}]
    trailing_zeros: 3
  - name: mfma_f32_32x32x2f32
    shape: [32, 32, 2]
    operands: [f32]
    accumulator: f32
    a: m0 m1 m2 m3 m4 k0 ;
    b: n0 n1 n2 n3 n4 k0 ;
    c: n0 n1 n2 n3 n4 m2 ; m0 m1 m3 m4
    builtins: [{name: __builtin_amdgcn_mfma_f32_32x32x2f32, operand: f32}]
    trailing_zeros: 3
  - name: mfma_i32_16x16x16i8
    shape: [16, 16, 16]
    operands: [s8]
    accumulator: s32
    a: m0 m1 m2 m3 k2 k3 ; k0 k1
    b: n0 n1 n2 n3 k2 k3 ; k0 k1
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_i32_16x16x16i8, operand: s32}]
    trailing_zeros: 3
  - name: mfma_i32_32x32x8i8
    shape: [32, 32, 8]
    operands: [s8]
    accumulator: s32
    a: m0 m1 m2 m3 m4 k2 ; k0 k1
    b: n0 n1 n2 n3 n4 k2 ; k0 k1
    c: n0 n1 n2 n3 n4 m2 ; m0 m1 m3 m4
    builtins: [{name: __builtin_amdgcn_mfma_i32_32x32x8i8, operand: s32}]
    trailing_zeros: 3
