# AMD RDNA 4 (Radeon RX 9000). Nothing here has run on the card.
#
# Its rows replace all of gfx1100's. clang claims to have those builtins here too, and crashes.
format: 1
extends: gfx1100
name: gfx1201
architecture: gfx1201
relatives: [gfx1200]
# As published for the RX 9070 XT.
processors: 32
clock: 2970
bandwidth: 640
l2_bytes: 8388608
matrix_rate: 1024
extra_registers: 12  # LLVM takes up to so many more here than for gfx1100.
instructions:
  - name: wmma_f32_16x16x16_f16
    shape: [16, 16, 16]
    operands: [f16]
    accumulator: f32
    a: m0 m1 m2 m3 k2 ; k0 k1 k3
    b: n0 n1 n2 n3 k2 ; k0 k1 k3
    c: n0 n1 n2 n3 m3 ; m0 m1 m2
    builtins: [{name: __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12, operand: f16x8}]
    tolerance: 1.0e-5
  - name: wmma_f32_16x16x16_bf16
    shape: [16, 16, 16]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 k2 ; k0 k1 k3
    b: n0 n1 n2 n3 k2 ; k0 k1 k3
    c: n0 n1 n2 n3 m3 ; m0 m1 m2
    builtins: [{name: __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12, operand: s16x8}]
    tolerance: 1.0e-5
  - name: wmma_i32_16x16x16_iu8
    shape: [16, 16, 16]
    operands: [s8, u8, s8*u8, u8*s8]
    accumulator: s32
    a: m0 m1 m2 m3 k3 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 ; k0 k1 k2
    c: n0 n1 n2 n3 m3 ; m0 m1 m2
    builtins: [{name: __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12, operand: s32x2}]
    arguments: [a_is_signed, a, b_is_signed, b, c, 0]
  - name: wmma_i32_16x16x32_iu4
    shape: [16, 16, 32]
    operands: [s4, u4, s4*u4, u4*s4]
    accumulator: s32
    a: m0 m1 m2 m3 k4 ; k0 k1 k2 k3
    b: n0 n1 n2 n3 k4 ; k0 k1 k2 k3
    c: n0 n1 n2 n3 m3 ; m0 m1 m2
    builtins: [{name: __builtin_amdgcn_wmma_i32_16x16x32_iu4_w32_gfx12, operand: s32x2}]
    arguments: [a_is_signed, a, b_is_signed, b, c, 0]
  - name: wmma_i32_16x16x16_iu4
    shape: [16, 16, 16]
    operands: [s4, u4, s4*u4, u4*s4]
    accumulator: s32
    a: m0 m1 m2 m3 k3 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 ; k0 k1 k2
    c: n0 n1 n2 n3 m3 ; m0 m1 m2
    builtins: [{name: __builtin_amdgcn_wmma_i32_16x16x16_iu4_w32_gfx12, operand: s32}]
    arguments: [a_is_signed, a, b_is_signed, b, c, 0]
  - &fp8
    name: wmma_f32_16x16x16_fp8_fp8
    shape: [16, 16, 16]
    operands: [e4m3]
    accumulator: f32
    a: m0 m1 m2 m3 k3 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 ; k0 k1 k2
    c: n0 n1 n2 n3 m3 ; m0 m1 m2
    builtins: [{name: __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12, operand: s32x2}]
    tolerance: 1.0e-5
  - <<: *fp8
    name: wmma_f32_16x16x16_bf8_bf8
    operands: [e5m2]
    builtins: [{name: __builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12, operand: s32x2}]
  - <<: *fp8
    name: wmma_f32_16x16x16_fp8_bf8
    operands: [e4m3*e5m2]
    builtins: [{name: __builtin_amdgcn_wmma_f32_16x16x16_fp8_bf8_w32_gfx12, operand: s32x2}]
  - <<: *fp8
    name: wmma_f32_16x16x16_bf8_fp8
    operands: [e5m2*e4m3]
    builtins: [{name: __builtin_amdgcn_wmma_f32_16x16x16_bf8_fp8_w32_gfx12, operand: s32x2}]
