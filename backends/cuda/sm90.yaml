# NVIDIA Hopper (H100, H200). Code for sm_90a runs on no other generation.
format: 1
extends: sm80
name: sm90
architecture: sm_90a
shared_memory: 232448
processors: 132
features: [load_matrix, async_copy, bf16_convert, dependent_launch]
# As published for the H100 SXM, at the clock that its 989 TFLOP/s imply.
clock: 1830
bandwidth: 3350
l2_bytes: 52428800
matrix_rate: 2048
simt_rate: 128
processor_shared_memory: 233472
instruction_delay: 0.6  # Measured: only wgmma reaches the published rate.
instructions:
  # Four warps issue it together. The row gives its first 8 columns; {n} is the consumer's width.
  - name: wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{a}.{b}
    pipeline: specialised
    shape: [64, 8, 16]
    operands: [f16, bf16]
    accumulator: f32
    c: n1 n2 m0 m1 m2 m4 m5 ; n0 m3
  - name: wgmma.mma_async.sync.aligned.m64n{n}k8.f32.tf32.tf32
    pipeline: specialised
    shape: [64, 8, 8]
    operands: [tf32]
    accumulator: f32
    c: n1 n2 m0 m1 m2 m4 m5 ; n0 m3
  - name: wgmma.mma_async.sync.aligned.m64n{n}k32.s32.{a}.{b}
    pipeline: specialised
    shape: [64, 8, 32]
    operands: [s8, u8, s8*u8, u8*s8]
    accumulator: s32
    c: n1 n2 m0 m1 m2 m4 m5 ; n0 m3
  - name: wgmma.mma_async.sync.aligned.m64n{n}k32.f32.{a}.{b}
    pipeline: specialised
    shape: [64, 8, 32]
    operands: [e4m3, e5m2, e4m3*e5m2, e5m2*e4m3]
    accumulator: f32
    c: n1 n2 m0 m1 m2 m4 m5 ; n0 m3
  - name: mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64
    shape: [16, 8, 8]
    operands: [f64]
    accumulator: f64
    a: k0 k1 m0 m1 m2 ; m3 k2
    b: k0 k1 n0 n1 n2 ; k2
    c: n1 n2 m0 m1 m2 ; n0 m3
