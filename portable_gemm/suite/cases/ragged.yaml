# Sizes that are no multiple of a tile or of a vector, and the parts of the epilogue.
format: 1
cases:
  - name: gemm_ragged.f16_smaller_than_an_instruction
    problem: [2, 4, 3]
    kernel: &f16 {a: "f16:row", b: "f16:column", c: "f16:row", threadblock: [64, 64, 32], warp: [32, 32, 32]}
  - name: gemm_ragged.f16_odd
    problem: [131, 67, 101]
    kernel: *f16
  - name: gemm_ragged.f16_even
    problem: [70, 134, 98]
    kernel: {<<: *f16, a: "f16:column", b: "f16:row", c: "f32:column", stages: 3}
  - name: gemm_ragged.f16_whole_vectors
    problem: [72, 136, 104]
    batch: 3
    kernel: {<<: *f16, b: "f16:row", stages: 1}
  - name: gemm_ragged.bf16_odd
    problem: [65, 129, 77]
    kernel: {<<: *f16, a: "bf16:column", b: "bf16:column", c: "bf16:row"}
  - name: gemm_ragged.tf32_odd
    problem: [67, 45, 51]
    kernel: &f32 {a: "tf32:row", b: "tf32:row", c: "f32:row", threadblock: [64, 64, 16], warp: [32, 32, 16]}
  - name: gemm_ragged.f32_odd
    problem: [45, 67, 51]
    kernel: {<<: *f32, a: "f32:column", b: "f32:column"}
  - name: gemm_ragged.s8_odd
    problem: [67, 69, 131]
    kernel: &s8 {a: "s8:row", b: "s8:column", c: "s32:row", threadblock: [64, 64, 64], warp: [32, 32, 64]}
  - name: gemm_ragged.u8_words
    problem: [68, 76, 132]
    kernel: {<<: *s8, a: "u8:column", b: "u8:row", c: "s32:column"}

  - name: gemm_epilogue.alpha_beta_bias_relu
    problem: [72, 88, 64]
    alpha: 0.5
    beta: -2
    bias: true
    kernel: {<<: *f16, activation: relu}
  - name: gemm_epilogue.relu6_column_major
    problem: [71, 89, 64]
    alpha: 0.03125
    beta: 1
    bias: true
    kernel: {<<: *f16, c: "f16:column", activation: relu6}
  - name: gemm_epilogue.gelu
    problem: [72, 88, 64]
    alpha: 0.25
    bias: true
    kernel: {<<: *f16, c: "f32:row", activation: gelu}
  - name: gemm_epilogue.gelu_tanh
    problem: [72, 88, 64]
    alpha: 0.25
    kernel: {<<: *f16, c: "f32:row", activation: gelu_tanh}
  - name: gemm_epilogue.silu
    problem: [72, 88, 64]
    alpha: 0.25
    kernel: {<<: *f16, c: "f32:row", activation: silu}
  - name: gemm_epilogue.s8_saturates
    problem: [48, 80, 64]
    beta: 3
    bias: true
    kernel: {<<: *s8, c: "s8:row"}
  - name: gemm_epilogue.swapped_operands
    problem: [24, 136, 64]
    beta: 1
    bias: true
    kernel: {<<: *f16, swap_operands: true}
  - name: gemm_epilogue.once_under_split_k
    problem: [40, 75, 330]
    batch: 2
    split_k: 4
    beta: 2
    bias: true
    kernel: {<<: *f16, activation: relu}
  - name: gemm_ragged.specialised_repacked
    problem: [139, 203, 101]
    bias: true
    kernel: &specialised {<<: *f16, a: "f16:column", threadblock: [64, 128, 64], warp: [64, 128, 64], pipeline: specialised}
  - name: gemm_ragged.specialised_pairs
    problem: [139, 202, 102]
    batch: 2
    beta: 1
    kernel: {<<: *specialised, ping_pong: true}
