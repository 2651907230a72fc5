# The parameters of the 85 threadblock cases that Hygon's HYTLASS runs on gfx928.
#
# The names are HYTLASS's, so that filters written for it match. Each ends in gfx928's instruction
# shape, whichever target runs it. Where a name and its parameters disagree, the parameters hold.
format: 1
cases:
  - name: gemm_threadblock_congruous.tensor_op_64x64x32_64x64x32_16x16x16
    problem: [64, 64, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [64, 64, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x128x32_64x64x32_16x16x16
    problem: [128, 128, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_64x64x32_32x32x32_16x16x16
    problem: [64, 64, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [64, 64, 32], warp: [32, 32, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x64x32_64x32x32_16x16x16
    problem: [128, 64, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [128, 64, 32], warp: [64, 32, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x64x64_64x32x64_16x16x16
    problem: [128, 64, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [128, 64, 64], warp: [64, 32, 64], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_64x128x32_32x64x32_16x16x16
    problem: [64, 128, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [64, 128, 32], warp: [32, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_256x128x32_32x64x32_16x16x16
    problem: [256, 128, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [256, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x32_64x64x32_16x16x16
    problem: [64, 64, 128]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [64, 64, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x128x32_64x64x32_16x16x16
    problem: [128, 128, 128]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_256x128x32_64x64x32_16x16x16
    problem: [256, 128, 128]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [256, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x32_32x32x32_16x16x16
    problem: [64, 64, 128]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [64, 64, 32], warp: [32, 32, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x64x32_64x32x32_16x16x16
    problem: [128, 64, 128]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [128, 64, 32], warp: [64, 32, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x64x64_64x32x64_16x16x16
    problem: [128, 64, 128]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [128, 64, 64], warp: [64, 32, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x128x32_32x64x32_16x16x16
    problem: [64, 128, 128]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [64, 128, 32], warp: [32, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_32x128x64_32x32x64_16x16x16
    problem: [32, 256, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [32, 128, 64], warp: [32, 32, 64], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x32x64_32x32x64_16x16x16
    problem: [256, 32, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [128, 32, 64], warp: [32, 32, 64], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_32x128x32_32x64x32_16x16x16
    problem: [64, 256, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [32, 128, 32], warp: [32, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x32x32_32x32x32_16x16x16
    problem: [256, 64, 128]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [128, 32, 32], warp: [64, 32, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_64x64x64_64x64x64_16x16x16
    problem: [64, 64, 256]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [64, 64, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_64x128x64_32x64x64_16x16x16
    problem: [64, 128, 256]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [64, 128, 64], warp: [32, 64, 64], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x128x64_64x64x64_16x16x16
    problem: [128, 128, 256]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [128, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x64_64x64x64_16x16x16
    problem: [64, 64, 256]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [64, 64, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x64_32x32x64_16x16x16
    problem: [64, 64, 256]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [64, 64, 64], warp: [32, 32, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x128x64_32x64x64_16x16x16
    problem: [64, 128, 256]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [64, 128, 64], warp: [32, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x128x64_64x64x64_16x16x16
    problem: [128, 128, 384]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [128, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_congruous.multicta_256x256x384_128x128x64_64x64x64_16x16x16
    problem: [256, 256, 384]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [128, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_congruous.multicta_512x256x384_256x128x64_64x64x32_16x16x16
    problem: [512, 256, 384]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [256, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.multicta_256x256x384_128x128x32_64x64x32_16x16x16
    problem: [256, 256, 384]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.multicta_512x256x768_256x128x32_64x64x32_16x16x16
    problem: [512, 256, 768]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [256, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_256x256x384_128x128x64_64x64x64_16x16x16
    problem: [256, 256, 384]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [128, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_512x256x768_256x128x32_64x64x64_16x16x16
    problem: [512, 256, 768]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [256, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_256x256x384_128x128x32_64x64x32_16x16x16
    problem: [256, 256, 384]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_512x256x768_256x128x32_64x64x32_16x16x16
    problem: [512, 256, 768]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [256, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.multicta_256x256x96_128x128x32_64x64x32_16x16x16
    problem: [256, 256, 96]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.multicta_512x256x384_256x128x32_64x64x32_16x16x16
    problem: [512, 256, 384]
    kernel: {a: "f16:column", b: "f16:row", c: "f32:column", threadblock: [256, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_256x256x96_128x128x32_64x64x32_16x16x16
    problem: [256, 256, 96]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_512x256x384_256x128x32_64x64x32_16x16x16
    problem: [512, 256, 384]
    kernel: {a: "f16:row", b: "f16:column", c: "f32:column", threadblock: [256, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_64x64x32_64x64x32_16x16x8
    problem: [64, 64, 128]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [64, 64, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x64x32_64x32x32_16x16x8
    problem: [128, 64, 128]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [128, 64, 32], warp: [64, 32, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_64x128x32_32x64x32_16x16x8
    problem: [64, 128, 128]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [64, 128, 32], warp: [32, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x128x32_64x64x32_16x16x8
    problem: [128, 128, 128]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.multicta_256x256x192_128x128x32_64x64x32_16x16x8
    problem: [256, 256, 192]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.multicta_512x256x384_128x128x32_64x64x32_16x16x8
    problem: [512, 256, 192]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_64x64x16_64x64x16_16x16x8
    problem: [64, 64, 128]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [64, 64, 16], warp: [64, 64, 16], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x64x16_64x32x16_16x16x8
    problem: [128, 64, 128]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [128, 64, 16], warp: [64, 32, 16], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_64x128x16_32x64x16_16x16x8
    problem: [64, 128, 128]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [64, 128, 16], warp: [32, 64, 16], stages: 2}
  - name: gemm_threadblock_congruous.tensor_op_128x128x16_64x64x16_16x16x8
    problem: [128, 128, 128]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [128, 128, 16], warp: [64, 64, 16], stages: 2}
  - name: gemm_threadblock_congruous.multicta_256x256x192_128x128x16_64x64x16_16x16x8
    problem: [256, 256, 192]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [128, 128, 16], warp: [64, 64, 16], stages: 2}
  - name: gemm_threadblock_congruous.multicta_512x256x384_256x128x16_64x64x16_16x16x8
    problem: [512, 256, 384]
    kernel: {a: "tf32:column", b: "tf32:row", c: "f32:column", threadblock: [256, 128, 16], warp: [64, 64, 16], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x32_64x64x32_16x16x8
    problem: [64, 64, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [64, 64, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x32_32x32x32_16x16x8
    problem: [64, 64, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [64, 64, 32], warp: [32, 32, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x64x32_64x32x32_16x16x8
    problem: [128, 64, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [128, 64, 32], warp: [64, 32, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x128x32_32x64x32_16x16x8
    problem: [64, 128, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [64, 128, 32], warp: [32, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x128x32_64x64x32_16x16x8
    problem: [128, 128, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_256x256x192_128x128x32_64x64x32_16x16x8
    problem: [256, 256, 192]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_512x256x192_128x128x32_64x64x32_16x16x8
    problem: [512, 256, 192]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [128, 128, 32], warp: [64, 64, 32], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x16_64x64x16_16x16x8
    problem: [64, 64, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [64, 64, 16], warp: [64, 64, 16], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x16_32x32x16_16x16x8
    problem: [64, 64, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [64, 64, 16], warp: [32, 32, 16], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x64x16_64x32x16_16x16x8
    problem: [128, 64, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [128, 64, 16], warp: [64, 32, 16], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x128x16_32x64x16_16x16x8
    problem: [64, 128, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [64, 128, 16], warp: [32, 64, 16], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x128x16_64x64x16_16x16x8
    problem: [128, 128, 128]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [128, 128, 16], warp: [64, 64, 16], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_256x256x192_128x128x16_64x64x16_16x16x8
    problem: [256, 256, 192]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [128, 128, 16], warp: [64, 64, 16], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_512x256x192_256x128x16_64x64x16_16x16x8
    problem: [512, 256, 192]
    kernel: {a: "tf32:row", b: "tf32:column", c: "f32:column", threadblock: [256, 128, 16], warp: [64, 64, 16], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x128_64x64x128_16x16x32
    problem: [64, 64, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [64, 64, 128], warp: [64, 64, 128], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x128_32x32x128_16x16x32
    problem: [64, 64, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [64, 64, 128], warp: [32, 32, 128], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x64x128_64x32x128_16x16x32
    problem: [128, 64, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [128, 64, 128], warp: [64, 32, 128], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x128x128_32x64x128_16x16x32
    problem: [64, 128, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [64, 128, 128], warp: [32, 64, 128], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x128x128_64x64x128_16x16x32
    problem: [128, 128, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [128, 128, 128], warp: [64, 64, 128], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_256x256x768_128x128x128_64x64x128_16x16x32
    problem: [256, 256, 768]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [128, 128, 128], warp: [64, 64, 128], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_512x256x768_256x128x128_64x64x64_16x16x32
    problem: [512, 256, 768]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [256, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x64_64x64x64_16x16x32
    problem: [64, 64, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [64, 64, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x64x64_32x32x64_16x16x32
    problem: [64, 64, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [64, 64, 64], warp: [32, 32, 64], stages: 2}
  - name: gemm_uint8_threadblock_crosswise.tensor_op_128x64x64_64x32x64_16x16x32
    problem: [128, 64, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [128, 64, 64], warp: [64, 32, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x128x64_32x64x64_16x16x32
    problem: [64, 128, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [64, 128, 64], warp: [32, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_128x128x64_64x64x64_16x16x32
    problem: [128, 128, 512]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [128, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_256x256x768_128x128x64_64x64x64_16x16x32
    problem: [256, 256, 768]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [128, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_512x256x768_256x128x64_64x64x64_16x16x32
    problem: [512, 256, 768]
    kernel: {a: "s8:row", b: "s8:column", c: "s32:column", threadblock: [256, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_32x32x64_32x32x64_16x16x32
    problem: [32, 32, 256]
    kernel: {a: "u8:row", b: "u8:column", c: "s32:column", threadblock: [32, 32, 64], warp: [32, 32, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_64x32x64_32x32x64_16x16x32
    problem: [64, 32, 256]
    kernel: {a: "u8:row", b: "u8:column", c: "s32:column", threadblock: [64, 32, 64], warp: [32, 32, 64], stages: 2}
  - name: gemm_threadblock_crosswise.tensor_op_32x64x64_32x32x64_16x16x32
    problem: [32, 64, 256]
    kernel: {a: "u8:row", b: "u8:column", c: "s32:column", threadblock: [32, 64, 64], warp: [32, 32, 64], stages: 2}
  - name: gemm_uint8_threadblock_crosswise.tensor_op_64x64x64_32x32x64_16x16x32
    problem: [64, 64, 256]
    kernel: {a: "u8:row", b: "u8:column", c: "s32:column", threadblock: [64, 64, 64], warp: [32, 32, 64], stages: 2}
  - name: gemm_uint8_threadblock_crosswise.tensor_op_64x128x64_32x64x64_16x16x32
    problem: [64, 128, 256]
    kernel: {a: "u8:row", b: "u8:column", c: "s32:column", threadblock: [64, 128, 64], warp: [32, 64, 64], stages: 2}
  - name: gemm_uint8_threadblock_crosswise.tensor_op_128x128x64_64x64x64_16x16x32
    problem: [128, 128, 256]
    kernel: {a: "u8:row", b: "u8:column", c: "s32:column", threadblock: [128, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_threadblock_crosswise.multicta_256x256x192_128x128x64_64x64x64_16x16x32
    problem: [256, 256, 192]
    kernel: {a: "u8:row", b: "u8:column", c: "s32:column", threadblock: [128, 128, 64], warp: [64, 64, 64], stages: 2}
  - name: gemm_uint8_threadblock_crosswise.multicta_512x256x768_256x128x64_64x64x64_16x16x32
    problem: [512, 256, 768]
    kernel: {a: "u8:row", b: "u8:column", c: "s32:column", threadblock: [256, 128, 64], warp: [64, 64, 64], stages: 2}
