# NVIDIA Ampere (RTX 30, A10, A40). It has sm80's instructions, and less shared memory.
format: 1
extends: sm80
name: sm86
architecture: sm_86
tuned_as: sm80
shared_memory: 101376
processors: 82
# As published for the RTX 3090, whose f32 sums run at half the rate of an A40's.
clock: 1695
bandwidth: 936
l2_bytes: 6291456
matrix_rate: 256
simt_rate: 128
processor_shared_memory: 102400
processor_threads: 1536
