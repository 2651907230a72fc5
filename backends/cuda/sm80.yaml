# NVIDIA Ampere (A100). Later cards with no file of their own use this one, within their limits.
format: 1
extends: sm75
name: sm80
architecture: sm_80
shared_memory: 166912
processors: 108
features: [load_matrix, async_copy, bf16_convert]
instructions:
  - name: mma.sync.aligned.m16n8k16.row.col.f32.{a}.{b}.f32
    shape: [16, 8, 16]
    operands: [f16, bf16]
    accumulator: f32
    a: k1 k2 m0 m1 m2 ; k0 m3 k3
    b: k1 k2 n0 n1 n2 ; k0 k3
    c: n1 n2 m0 m1 m2 ; n0 m3
  - name: mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32
    shape: [16, 8, 8]
    operands: [tf32]
    accumulator: f32
    a: k0 k1 m0 m1 m2 ; m3 k2
    b: k0 k1 n0 n1 n2 ; k2
    c: n1 n2 m0 m1 m2 ; n0 m3
  - name: mma.sync.aligned.m16n8k32.row.col.s32.{a}.{b}.s32
    shape: [16, 8, 32]
    operands: [s8, u8, s8*u8, u8*s8]
    accumulator: s32
    a: k2 k3 m0 m1 m2 ; k0 k1 m3 k4
    b: k2 k3 n0 n1 n2 ; k0 k1 k4
    c: n1 n2 m0 m1 m2 ; n0 m3
