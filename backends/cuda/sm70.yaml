# NVIDIA Volta (V100).
format: 1
extends: sm60
name: sm70
architecture: sm_70
shared_memory: 98304
processors: 80
# As published for the V100 SXM2.
clock: 1530
bandwidth: 900
l2_bytes: 6291456
matrix_rate: 512
processor_shared_memory: 98304
instructions:
  # One instruction does four 8x8x4 products, which are taken here as one of 16x16x4.
  # It has a form for each layout of A and B, and a kernel gets the one that suits its operands.
  - &volta
    name: mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32
    shape: [16, 16, 4]
    nominal_shape: [8, 8, 4]
    operands: [f16]
    accumulator: f32
    a: m0 m1 - m3 m2 ; k0 k1
    b: n0 n1 n3 - n2 ; k0 k1
    c: m0 n1 n3 m3 m2 ; n0 m1 n2
  - <<: *volta
    name: mma.sync.aligned.m8n8k4.row.row.f32.f16.f16.f32
    b: k0 k1 n3 - n2 ; n0 n1
  - <<: *volta
    name: mma.sync.aligned.m8n8k4.col.col.f32.f16.f16.f32
    a: k0 k1 - m3 m2 ; m0 m1
  - <<: *volta
    name: mma.sync.aligned.m8n8k4.col.row.f32.f16.f16.f32
    a: k0 k1 - m3 m2 ; m0 m1
    b: k0 k1 n3 - n2 ; n0 n1
  - &volta_f16
    <<: *volta
    name: mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16
    accumulator: f16
    c: m0 m1 n3 m3 m2 ; n0 n1 n2
  - <<: *volta_f16
    name: mma.sync.aligned.m8n8k4.row.row.f16.f16.f16.f16
    b: k0 k1 n3 - n2 ; n0 n1
  - <<: *volta_f16
    name: mma.sync.aligned.m8n8k4.col.col.f16.f16.f16.f16
    a: k0 k1 - m3 m2 ; m0 m1
  - <<: *volta_f16
    name: mma.sync.aligned.m8n8k4.col.row.f16.f16.f16.f16
    a: k0 k1 - m3 m2 ; m0 m1
    b: k0 k1 n3 - n2 ; n0 n1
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
