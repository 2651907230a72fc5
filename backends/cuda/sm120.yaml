# NVIDIA Blackwell (RTX 50). Nothing here has run on the card.
format: 1
extends: sm100
name: sm120
architecture: sm_120
shared_memory: 101376
processors: 170
# As published for the RTX 5090.
clock: 2407
bandwidth: 1792
l2_bytes: 100663296
matrix_rate: 256
instruction_delay: 0
processor_shared_memory: 102400
processor_threads: 1536
