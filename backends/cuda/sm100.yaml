# NVIDIA Blackwell (B200), on the warp loop. Nothing here has run on the card.
format: 1
extends: sm80
name: sm100
architecture: sm_100
tuned_as: sm80
shared_memory: 232448
processors: 148
extra_registers: 8  # Held to what it takes for sm80, ptxas spills here.
features: [load_matrix, async_copy, bf16_convert, dependent_launch]
# As published for the B200, but for the rate. Only tcgen05 reaches that, so this is the H100's.
clock: 1965
bandwidth: 8000
l2_bytes: 132120576
matrix_rate: 2048
instruction_delay: 0.6
simt_rate: 128
processor_shared_memory: 233472
instructions:
  - name: mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64
    shape: [16, 8, 8]
    operands: [f64]
    accumulator: f64
    a: k0 k1 m0 m1 m2 ; m3 k2
    b: k0 k1 n0 n1 n2 ; k2
    c: n1 n2 m0 m1 m2 ; n0 m3
