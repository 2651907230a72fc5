# SwiGLU: two products of one input, in one kernel. They are multiplied as f16.
a: f32:row
b: f32:column
c: f32:row
precision: f16
threadblock: 64x64x32
warp: 32x32x32
pair: true
epilogue:
  arguments: [gate, up]
  steps:
    - [opened, silu, gate]
    - [gated, multiply, opened, up]
  results: [gated]
