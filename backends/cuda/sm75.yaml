# NVIDIA Turing (T4, RTX 20).
format: 1
extends: sm60
name: sm75
architecture: sm_75
shared_memory: 65536
processors: 40
features: [load_matrix]
# As published for the T4.
clock: 1590
bandwidth: 320
l2_bytes: 4194304
matrix_rate: 512
processor_threads: 1024
instructions:
  - name: mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
    shape: [16, 8, 8]
    operands: [f16]
    accumulator: f32
    a: k1 k2 m0 m1 m2 ; k0 m3
    b: k1 k2 n0 n1 n2 ; k0
    c: n1 n2 m0 m1 m2 ; n0 m3
  - name: mma.sync.aligned.m8n8k16.row.col.s32.{a}.{b}.s32
    shape: [8, 8, 16]
    operands: [s8, u8, s8*u8, u8*s8]
    accumulator: s32
    a: k2 k3 m0 m1 m2 ; k0 k1
    b: k2 k3 n0 n1 n2 ; k0 k1
    c: n1 n2 m0 m1 m2 ; n0
  - name: mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16
    shape: [16, 8, 8]
    operands: [f16]
    accumulator: f16
    a: k1 k2 m0 m1 m2 ; k0 m3
    b: k1 k2 n0 n1 n2 ; k0
    c: n1 n2 m0 m1 m2 ; n0 m3
  - name: mma.sync.aligned.m8n8k32.row.col.s32.{a}.{b}.s32
    shape: [8, 8, 32]
    operands: [s4, u4, s4*u4, u4*s4]
    accumulator: s32
    a: k3 k4 m0 m1 m2 ; k0 k1 k2
    b: k3 k4 n0 n1 n2 ; k0 k1 k2
    c: n1 n2 m0 m1 m2 ; n0
  - name: mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc
    shape: [8, 8, 128]
    operands: [b1]
    accumulator: s32
    a: k5 k6 m0 m1 m2 ; k0 k1 k2 k3 k4
    b: k5 k6 n0 n1 n2 ; k0 k1 k2 k3 k4
    c: n1 n2 m0 m1 m2 ; n0
  # For op_class wmma. A kernel puts its operands' layouts in the place of row.col.
  - name: wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32
    op_class: wmma
    shape: [16, 16, 16]
    operands: [f16]
    accumulator: f32
  - name: wmma.mma.sync.aligned.row.col.m16n16k16.f16.f16
    op_class: wmma
    shape: [16, 16, 16]
    operands: [f16]
    accumulator: f16
  - name: wmma.mma.sync.aligned.row.col.m16n16k16.s32.{a}.{b}.s32
    op_class: wmma
    shape: [16, 16, 16]
    operands: [s8, u8]
    accumulator: s32
  - name: wmma.mma.sync.aligned.row.col.m8n8k32.s32.{a}.{b}.s32
    op_class: wmma
    shape: [8, 8, 32]
    operands: [s4, u4]
    accumulator: s32
  - name: wmma.mma.xor.popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32
    op_class: wmma
    shape: [8, 8, 128]
    operands: [b1]
    accumulator: s32
