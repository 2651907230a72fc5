# AMD CDNA 3 (MI300). It has no unsigned instruction. Nothing here has run on the card.
format: 1
extends: gfx906
name: gfx942
architecture: gfx942
registers: 512
processors: 304
# As published for the MI300X. Its L2 is that of all eight dies.
clock: 2100
bandwidth: 5300
l2_bytes: 33554432
matrix_rate: 1024
processor_registers: 131072
processor_threads: 2048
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
  - name: mfma_f32_16x16x16bf16_1k
    shape: [16, 16, 16]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 k2 k3 ; k0 k1
    b: n0 n1 n2 n3 k2 k3 ; k0 k1
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x16bf16_1k, operand: s16x4}]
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
  - name: mfma_f32_16x16x8_xf32
    shape: [16, 16, 8]
    operands: [tf32]
    accumulator: f32
    a: m0 m1 m2 m3 k1 k2 ; k0
    b: n0 n1 n2 n3 k1 k2 ; k0
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x8_xf32, operand: f32x2}]
    trailing_zeros: 3
  - name: mfma_i32_16x16x32_i8
    shape: [16, 16, 32]
    operands: [s8]
    accumulator: s32
    a: m0 m1 m2 m3 k3 k4 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 k4 ; k0 k1 k2
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_i32_16x16x32_i8, operand: s64x1}]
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
  # Its fp8 is FNUZ. Its e5m2 has no infinity, so that type is decoded to f16 instead.
  - name: mfma_f32_16x16x32_fp8_fp8
    shape: [16, 16, 32]
    operands: [e4m3fnuz]
    accumulator: f32
    a: m0 m1 m2 m3 k3 k4 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 k4 ; k0 k1 k2
    c: n0 n1 n2 n3 m2 m3 ; m0 m1
    builtins: [{name: __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8, operand: s64}]
    trailing_zeros: 3
