# NVIDIA Blackwell (RTX 50). Nothing here has run on the card.
format: 1
extends: sm100
name: sm120
architecture: sm_120
shared_memory: 101376
processors: 170
extra_registers: 12  # ptxas takes up to so many more here than for sm80.
# As published for the RTX 5090.
clock: 2407
bandwidth: 1792
l2_bytes: 100663296
matrix_rate: 256
instruction_delay: 0
processor_shared_memory: 102400
processor_threads: 1536
instructions:
  - name: mma.sync.aligned.m16n8k32.row.col.f32.{a}.{b}.f32
    shape: [16, 8, 32]
    operands: [e4m3, e5m2, e4m3*e5m2, e5m2*e4m3]
    accumulator: f32
    a: k2 k3 m0 m1 m2 ; k0 k1 m3 k4
    b: k2 k3 n0 n1 n2 ; k0 k1 k4
    c: n1 n2 m0 m1 m2 ; n0 m3
