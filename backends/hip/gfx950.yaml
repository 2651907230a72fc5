# AMD CDNA 4 (MI350). It has no unsigned instruction, and has lost gfx942's tf32.
# Nothing here has run on the card.
format: 1
extends: gfx906
name: gfx950
architecture: gfx950
shared_memory: 163840
registers: 512
processors: 256
# As published for the MI355X. Its L2 is that of all eight dies.
clock: 2400
bandwidth: 8000
l2_bytes: 33554432
matrix_rate: 2048
processor_registers: 131072
processor_shared_memory: 163840
processor_threads: 2048
instructions:
  - name: mfma_f32_16x16x32_f16
    shape: [16, 16, 32]
    operands: [f16]
    accumulator: f32
    a: m0 m1 m2 m3 k3 k4 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 k4 ; k0 k1 k2
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x32_f16, operand: f16x8}]
    trailing_zeros: 3
  - name: mfma_f32_32x32x16_f16
    shape: [32, 32, 16]
    operands: [f16]
    accumulator: f32
    a: m0 m1 m2 m3 m4 k3 ; k0 k1 k2
    b: n0 n1 n2 n3 n4 k3 ; k0 k1 k2
    c: n0 n1 n2 n3 n4 m2 ; m0 m1 m3 m4
    builtins: [{name: __builtin_amdgcn_mfma_f32_32x32x16_f16, operand: f16x8}]
    trailing_zeros: 3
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
  - name: mfma_f32_16x16x32_bf16
    shape: [16, 16, 32]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 k3 k4 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 k4 ; k0 k1 k2
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x32_bf16, operand: bf16x8}]
    trailing_zeros: 3
  - name: mfma_f32_32x32x16_bf16
    shape: [32, 32, 16]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 m4 k3 ; k0 k1 k2
    b: n0 n1 n2 n3 n4 k3 ; k0 k1 k2
    c: n0 n1 n2 n3 n4 m2 ; m0 m1 m3 m4
    builtins: [{name: __builtin_amdgcn_mfma_f32_32x32x16_bf16, operand: bf16x8}]
    trailing_zeros: 3
  - name: mfma_f32_16x16x16bf16_1k
    shape: [16, 16, 16]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 k2 k3 ; k0 k1
    b: n0 n1 n2 n3 k2 k3 ; k0 k1
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x16bf16_1k, operand: s16x4}]
    trailing_zeros: 3
  - name: mfma_f32_32x32x8bf16_1k
    shape: [32, 32, 8]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 m4 k2 ; k0 k1
    b: n0 n1 n2 n3 n4 k2 ; k0 k1
    c: n0 n1 n2 n3 n4 m2 ; m0 m1 m3 m4
    builtins: [{name: __builtin_amdgcn_mfma_f32_32x32x8bf16_1k, operand: s16x4}]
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
  - name: mfma_i32_16x16x64_i8
    shape: [16, 16, 64]
    operands: [s8]
    accumulator: s32
    a: m0 m1 m2 m3 k4 k5 ; k0 k1 k2 k3
    b: n0 n1 n2 n3 k4 k5 ; k0 k1 k2 k3
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_i32_16x16x64_i8, operand: s32x4}]
    trailing_zeros: 3
  - name: mfma_i32_32x32x32_i8
    shape: [32, 32, 32]
    operands: [s8]
    accumulator: s32
    a: m0 m1 m2 m3 m4 k4 ; k0 k1 k2 k3
    b: n0 n1 n2 n3 n4 k4 ; k0 k1 k2 k3
    c: n0 n1 n2 n3 n4 m2 ; m0 m1 m3 m4
    builtins: [{name: __builtin_amdgcn_mfma_i32_32x32x32_i8, operand: s32x4}]
    trailing_zeros: 3
  - name: mfma_i32_16x16x32_i8
    shape: [16, 16, 32]
    operands: [s8]
    accumulator: s32
    a: m0 m1 m2 m3 k3 k4 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 k4 ; k0 k1 k2
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_i32_16x16x32_i8, operand: s64}]
    trailing_zeros: 3
  - name: mfma_i32_32x32x16_i8
    shape: [32, 32, 16]
    operands: [s8]
    accumulator: s32
    a: m0 m1 m2 m3 m4 k3 ; k0 k1 k2
    b: n0 n1 n2 n3 n4 k3 ; k0 k1 k2
    c: n0 n1 n2 n3 n4 m2 ; m0 m1 m3 m4
    builtins: [{name: __builtin_amdgcn_mfma_i32_32x32x16_i8, operand: s64}]
    trailing_zeros: 3
  - name: mfma_f64_16x16x4f64
    shape: [16, 16, 4]
    operands: [f64]
    accumulator: f64
    a: m0 m1 m2 m3 k0 k1 ;
    b: n0 n1 n2 n3 k0 k1 ;
    c: n0 n1 n2 n3 m0 m1 ; m2 m3
    builtins: [{name: __builtin_amdgcn_mfma_f64_16x16x4f64, operand: f64}]
    trailing_zeros: 3
  - &fp8
    name: mfma_f32_16x16x32_fp8_fp8
    shape: [16, 16, 32]
    operands: [e4m3]
    accumulator: f32
    a: m0 m1 m2 m3 k3 k4 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 k4 ; k0 k1 k2
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8, operand: s64}]
    trailing_zeros: 3
  - <<: *fp8
    name: mfma_f32_16x16x32_bf8_bf8
    operands: [e5m2]
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x32_bf8_bf8, operand: s64}]
  - <<: *fp8
    name: mfma_f32_16x16x32_fp8_bf8
    operands: [e4m3*e5m2]
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x32_fp8_bf8, operand: s64}]
  - <<: *fp8
    name: mfma_f32_16x16x32_bf8_fp8
    operands: [e5m2*e4m3]
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x32_bf8_fp8, operand: s64}]
