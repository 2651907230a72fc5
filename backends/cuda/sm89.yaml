# NVIDIA Ada (RTX 40, L4, L40).
format: 1
extends: sm86
name: sm89
architecture: sm_89
processors: 128
# As published for the RTX 4090.
clock: 2520
bandwidth: 1008
l2_bytes: 75497472
instructions:
  - name: mma.sync.aligned.m16n8k32.row.col.f32.{a}.{b}.f32
    shape: [16, 8, 32]
    operands: [e4m3, e5m2, e4m3*e5m2, e5m2*e4m3]
    accumulator: f32
    a: k2 k3 m0 m1 m2 ; k0 k1 m3 k4
    b: k2 k3 n0 n1 n2 ; k0 k1 k4
    c: n1 n2 m0 m1 m2 ; n0 m3
