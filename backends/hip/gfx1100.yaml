# AMD RDNA 3 (Radeon RX 7000). Nothing here has run on the card.
#
# Lanes 16 to 31 must repeat the A and B of lanes 0 to 15. The float instructions are reported to be
# inexact on gfx1151 even for small whole numbers, so all of RDNA's have a tolerance.
format: 1
name: gfx1100
language: hip
architecture: gfx1100
relatives: [gfx1101, gfx1102, gfx1103]
wave_size: 32
shared_memory: 65536
max_threads: 1024
max_blocks: 4194303  # HIP counts a grid in threads, in 32 bits, and a block has up to 1024.
registers: 256
# As published for the RX 7900 XTX. HIP counts two compute units as one processor.
processors: 48
clock: 2500
bandwidth: 960
l2_bytes: 6291456
matrix_rate: 512
simt_rate: 128
processor_registers: 196608
processor_shared_memory: 131072
processor_threads: 2048
instructions:
  - name: wmma_f32_16x16x16_f16
    shape: [16, 16, 16]
    operands: [f16]
    accumulator: f32
    a: m0 m1 m2 m3 - ; k0 k1 k2 k3
    b: n0 n1 n2 n3 - ; k0 k1 k2 k3
    c: n0 n1 n2 n3 m0 ; m1 m2 m3
    builtins: [{name: __builtin_amdgcn_wmma_f32_16x16x16_f16_w32, operand: f16x16}]
    tolerance: 1.0e-5
  - name: wmma_f32_16x16x16_bf16
    shape: [16, 16, 16]
    operands: [bf16]
    accumulator: f32
    a: m0 m1 m2 m3 - ; k0 k1 k2 k3
    b: n0 n1 n2 n3 - ; k0 k1 k2 k3
    c: n0 n1 n2 n3 m0 ; m1 m2 m3
    builtins: [{name: __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32, operand: s16x16}]
    tolerance: 1.0e-5
  - name: wmma_i32_16x16x16_iu8
    shape: [16, 16, 16]
    operands: [s8, u8, s8*u8, u8*s8]
    accumulator: s32
    a: m0 m1 m2 m3 - ; k0 k1 k2 k3
    b: n0 n1 n2 n3 - ; k0 k1 k2 k3
    c: n0 n1 n2 n3 m0 ; m1 m2 m3
    builtins: [{name: __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32, operand: s32x4}]
    arguments: [a_is_signed, a, b_is_signed, b, c, 0]
  - name: wmma_i32_16x16x16_iu4
    shape: [16, 16, 16]
    operands: [s4, u4, s4*u4, u4*s4]
    accumulator: s32
    a: m0 m1 m2 m3 - ; k0 k1 k2 k3
    b: n0 n1 n2 n3 - ; k0 k1 k2 k3
    c: n0 n1 n2 n3 m0 ; m1 m2 m3
    builtins: [{name: __builtin_amdgcn_wmma_i32_16x16x16_iu4_w32, operand: s32x2}]
    arguments: [a_is_signed, a, b_is_signed, b, c, 0]
