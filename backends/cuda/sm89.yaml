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
