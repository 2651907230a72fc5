# AMD RDNA 2 (Radeon RX 6000). Nothing here has run on the card.
#
# It has no matrix instructions, but dot products within a lane. A row takes a wave's 32 of those as
# one product of 8 rows by 4 columns.
format: 1
name: gfx1030
language: hip
architecture: gfx1030
relatives: [gfx1031, gfx1032, gfx1033, gfx1034, gfx1035, gfx1036]
wave_size: 32
shared_memory: 65536
max_threads: 1024
max_blocks: 4194303  # HIP counts a grid in threads, in 32 bits, and a block has up to 1024.
registers: 256
# As published for the RX 6900 XT. HIP counts two compute units as one processor.
processors: 40
clock: 2250
bandwidth: 512
l2_bytes: 4194304
simt_rate: 128
processor_registers: 131072
processor_shared_memory: 131072
processor_threads: 2048
instructions:
  - &dot
    name: dot2_f32_f16
    shape: [8, 4, 2]
    nominal_shape: [1, 1, 2]
    operands: [f16]
    accumulator: f32
    a: "- - m0 m1 m2 ; k0"
    b: "n0 n1 - - - ; k0"
    c: n0 n1 m0 m1 m2 ;
    op_class: simt
    trailing_zeros: 1
    builtins: [{name: __builtin_amdgcn_fdot2, operand: f16x2}]
  - <<: *dot
    name: dot2_i32_i16
    shape: [8, 4, 2]
    nominal_shape: [1, 1, 2]
    operands: [s16]
    accumulator: s32
    a: "- - m0 m1 m2 ; k0"
    b: "n0 n1 - - - ; k0"
    builtins: [{name: __builtin_amdgcn_sdot2, operand: s16x2}]
  - <<: *dot
    name: dot2_u32_u16
    shape: [8, 4, 2]
    nominal_shape: [1, 1, 2]
    operands: [u16]
    accumulator: u32
    a: "- - m0 m1 m2 ; k0"
    b: "n0 n1 - - - ; k0"
    builtins: [{name: __builtin_amdgcn_udot2, operand: u16x2}]
  - <<: *dot
    name: dot4_i32_i8
    shape: [8, 4, 4]
    nominal_shape: [1, 1, 4]
    operands: [s8]
    accumulator: s32
    a: "- - m0 m1 m2 ; k0 k1"
    b: "n0 n1 - - - ; k0 k1"
    builtins: [{name: __builtin_amdgcn_sdot4, operand: s32}]
  - <<: *dot
    name: dot4_u32_u8
    shape: [8, 4, 4]
    nominal_shape: [1, 1, 4]
    operands: [u8]
    accumulator: s32
    a: "- - m0 m1 m2 ; k0 k1"
    b: "n0 n1 - - - ; k0 k1"
    builtins: [{name: __builtin_amdgcn_udot4, operand: u32}]
  - <<: *dot
    name: dot8_i32_i4
    shape: [8, 4, 8]
    nominal_shape: [1, 1, 8]
    operands: [s4]
    accumulator: s32
    a: "- - m0 m1 m2 ; k0 k1 k2"
    b: "n0 n1 - - - ; k0 k1 k2"
    builtins: [{name: __builtin_amdgcn_sdot8, operand: s32}]
  - <<: *dot
    name: dot8_u32_u4
    shape: [8, 4, 8]
    nominal_shape: [1, 1, 8]
    operands: [u4]
    accumulator: s32
    a: "- - m0 m1 m2 ; k0 k1 k2"
    b: "n0 n1 - - - ; k0 k1 k2"
    builtins: [{name: __builtin_amdgcn_udot8, operand: u32}]
