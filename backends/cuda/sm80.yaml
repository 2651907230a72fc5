# NVIDIA Ampere (A100).
format: 1
extends: sm75
name: sm80
architecture: sm_80
relatives: [sm_87]  # Jetson Orin has this one's shared memory, not sm86's.
shared_memory: 166912
processors: 108
features: [load_matrix, async_copy, bf16_convert]
# As published for the A100 80GB SXM.
clock: 1410
bandwidth: 2039
l2_bytes: 41943040
matrix_rate: 1024
processor_shared_memory: 167936
processor_threads: 2048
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
  - name: mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16
    shape: [16, 8, 16]
    operands: [f16]
    accumulator: f16
    a: k1 k2 m0 m1 m2 ; k0 m3 k3
    b: k1 k2 n0 n1 n2 ; k0 k3
    c: n1 n2 m0 m1 m2 ; n0 m3
  - name: mma.sync.aligned.m16n8k64.row.col.s32.{a}.{b}.s32
    shape: [16, 8, 64]
    operands: [s4, u4, s4*u4, u4*s4]
    accumulator: s32
    a: k3 k4 m0 m1 m2 ; k0 k1 k2 m3 k5
    b: k3 k4 n0 n1 n2 ; k0 k1 k2 k5
    c: n1 n2 m0 m1 m2 ; n0 m3
  - name: mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.xor.popc
    shape: [16, 8, 256]
    operands: [b1]
    accumulator: s32
    a: k5 k6 m0 m1 m2 ; k0 k1 k2 k3 k4 m3 k7
    b: k5 k6 n0 n1 n2 ; k0 k1 k2 k3 k4 k7
    c: n1 n2 m0 m1 m2 ; n0 m3
  - name: mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64
    shape: [8, 8, 4]
    operands: [f64]
    accumulator: f64
    a: k0 k1 m0 m1 m2 ;
    b: k0 k1 n0 n1 n2 ;
    c: n1 n2 m0 m1 m2 ; n0
  - name: wmma.mma.sync.aligned.row.col.m16n16k16.f32.bf16.bf16.f32
    op_class: wmma
    shape: [16, 16, 16]
    operands: [bf16]
    accumulator: f32
  - name: wmma.mma.sync.aligned.row.col.m16n16k8.f32.tf32.tf32.f32
    op_class: wmma
    shape: [16, 16, 8]
    operands: [tf32]
    accumulator: f32
  - name: wmma.mma.sync.aligned.row.col.m8n8k4.f64.f64.f64.f64
    op_class: wmma
    shape: [8, 8, 4]
    operands: [f64]
    accumulator: f64
