# Try: portable-gemm emit examples/kernel.yaml --target gfx928
a: f16:row
b: f16:column
c: f32:row
threadblock: [128, 128, 32]
warp: [64, 64, 32]
stages: 2
