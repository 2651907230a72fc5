# Hygon's gfx938. These facts come from public code; nothing here has run on the card.
#
# Its builtins take flags, and with all of them false it has gfx928's layouts. gfx928's spellings
# must not be tried: here they may compile, and set the flags. Its limits and rates are unconfirmed.
format: 1
extends: gfx928
name: gfx938
architecture: gfx938
instructions:
  - name: mmac_f32_16x16x16_f16
    shape: [16, 16, 16]
    operands: [f16]
    accumulator: f32
    a: m0 m1 m2 m3 k2 k3 ; k0 k1
    b: n0 n1 n2 n3 k2 k3 ; k0 k1
    c: m0 m1 m2 m3 n0 n1 ; n2 n3
    builtins: [{name: __builtin_hcu_mmac_f32_16x16x16_f16_lit_lts, operand: f16x4}]
    trailing_zeros: 2
  - name: mmac_f32_16x16x16_bf16
    shape: [16, 16, 16]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 k2 k3 ; k0 k1
    b: n0 n1 n2 n3 k2 k3 ; k0 k1
    c: m0 m1 m2 m3 n0 n1 ; n2 n3
    builtins: [{name: __builtin_hcu_mmac_f32_16x16x16_bf16_lit_lts, operand: s16x4}]
    trailing_zeros: 2
  - name: mmac_f32_16x16x8_tf32
    shape: [16, 16, 8]
    operands: [tf32]
    accumulator: f32
    a: m0 m1 m2 m3 k1 k2 ; k0
    b: n0 n1 n2 n3 k1 k2 ; k0
    c: m0 m1 m2 m3 n0 n1 ; n2 n3
    builtins: [{name: __builtin_hcu_mmac_f32_16x16x8_tf32_lit_lts, operand: f32x2}]
    trailing_zeros: 2
  - name: mmac_16x16x8_f32
    shape: [16, 16, 8]
    operands: [f32]
    accumulator: f32
    a: m0 m1 m2 m3 k1 k2 ; k0
    b: n0 n1 n2 n3 k1 k2 ; k0
    c: m0 m1 m2 m3 n0 n1 ; n2 n3
    builtins: [{name: __builtin_hcu_mmac_16x16x8_f32_lit_lts, operand: f32x2}]
    trailing_zeros: 2
  - name: mmac_i32_16x16x32_i8
    shape: [16, 16, 32]
    operands: [s8]
    accumulator: s32
    a: m0 m1 m2 m3 k3 k4 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 k4 ; k0 k1 k2
    c: m0 m1 m2 m3 n0 n1 ; n2 n3
    builtins: [{name: __builtin_hcu_mmac_i32_16x16x32_i8_lit_clamp_lts, operand: s32x2}]
    trailing_zeros: 3
  - name: mmac_i32_16x16x32_u8
    shape: [16, 16, 32]
    operands: [u8]
    accumulator: s32
    a: m0 m1 m2 m3 k3 k4 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 k4 ; k0 k1 k2
    c: m0 m1 m2 m3 n0 n1 ; n2 n3
    builtins: [{name: __builtin_hcu_mmac_i32_16x16x32_u8_lit_clamp_lts, operand: s32x2}]
    trailing_zeros: 3
  # Hygon's constants imply the OCP's types. The first use checks that.
  - &fp8
    name: mmac_f32_16x16x32_fp8_fp8
    shape: [16, 16, 32]
    operands: [e4m3]
    accumulator: f32
    a: m0 m1 m2 m3 k3 k4 ; k0 k1 k2
    b: n0 n1 n2 n3 k3 k4 ; k0 k1 k2
    c: m0 m1 m2 m3 n0 n1 ; n2 n3
    builtins: [{name: __builtin_hcu_mmac_f32_16x16x32_fp8_fp8_lit_lts, operand: s32x2}]
    trailing_zeros: 2
  - <<: *fp8
    name: mmac_f32_16x16x32_bf8_bf8
    operands: [e5m2]
    builtins: [{name: __builtin_hcu_mmac_f32_16x16x32_bf8_bf8_lit_lts, operand: s32x2}]
