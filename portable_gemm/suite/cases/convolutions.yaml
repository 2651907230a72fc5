# Each kernel of convolution, at sizes that leave ragged tiles.
format: 1
cases:
  - name: convolution.forward
    convolution: {form: conv2d, x: [2, 24, 9, 7], w: [72, 24, 3, 3], padding: 1}
    kernel: &forward
      {a: "f16:row", b: "f16:column", c: "f16:row", kind: convolution, threadblock: 64x64x32, warp: 32x32x32}
  - name: convolution.stem
    convolution: {form: conv2d, x: [2, 3, 19, 17], w: [16, 3, 7, 7], stride: 2, padding: 3}
    kernel:
      {a: "f16:row", b: "f16:column", c: "f16:row", kind: convolution, threadblock: 128x16x32, warp: 32x16x32}
  - name: convolution.grouped_3d
    convolution: {form: conv3d, x: [2, 16, 4, 5, 6], w: [80, 8, 2, 3, 3], groups: 2, padding: [0, 1, 2], dilation: [2, 1, 1]}
    kernel: *forward
  - name: convolution.transposed
    convolution: {form: conv_transpose2d, x: [2, 16, 7, 6], w: [16, 24, 3, 2], stride: [2, 3], padding: [1, 0], output_padding: 1}
    kernel: *forward
  - name: convolution.weight
    convolution: {form: conv2d_weight, x: [3, 16, 9, 11], w: [3, 72, 5, 6], taps: 3, stride: 2, padding: 1}
    kernel: &weight
      {a: "f16:column", b: "f16:row", c: "f32:column", kind: convolution, threadblock: 64x64x32, warp: 32x32x32, split_k_mode: parallel}
  - name: convolution.weight_of_a_3d_stem
    convolution: {form: conv3d_weight, x: [2, 3, 5, 6, 7], w: [2, 12, 5, 6, 7], taps: 3, padding: 1}
    kernel: *weight
  - name: convolution.weight_of_small_groups
    convolution: {form: conv2d_weight, x: [3, 64, 9, 11], w: [3, 32, 9, 11], taps: 3, groups: 16, padding: 1}
    kernel: *weight
  # Of the kernel, only the types count.
  - name: convolution.groups_in_a_tile
    convolution: {form: conv2d, x: [2, 128, 9, 7], w: [128, 16, 3, 3], groups: 8, padding: 1}
    kernel:
      {a: "f16:row", b: "f16:column", c: "f16:row", kind: convolution, threadblock: 64x64x16, warp: 64x16x16, groups: 4}
  - name: convolution.groups_in_a_tile_transposed
    convolution: {form: conv_transpose2d, x: [2, 64, 5, 7], w: [64, 16, 3, 3], groups: 2, stride: 2, padding: 1}
    kernel:
      {a: "f16:row", b: "f16:column", c: "f16:row", kind: convolution, threadblock: 128x32x32, warp: 64x16x32, groups: 2}
  - name: convolution.depthwise
    convolution: {form: conv2d, x: [2, 24, 9, 13], w: [24, 1, 3, 5], groups: 24, padding: [1, 2]}
    kernel: *forward
  - name: convolution.depthwise_transposed
    convolution: {form: conv_transpose2d, x: [2, 24, 5, 7], w: [24, 1, 3, 3], groups: 24, stride: 2, padding: 1}
    kernel: *forward
  - name: convolution.small_groups
    convolution: {form: conv2d, x: [2, 24, 9, 13], w: [24, 8, 3, 3], groups: 3, padding: 1}
    kernel: *forward
  - name: convolution.small_groups_transposed
    convolution: {form: conv_transpose2d, x: [2, 20, 5, 7], w: [20, 6, 3, 3], groups: 5, stride: 2, padding: 1}
    kernel: *forward
  - name: convolution.depthwise_weight
    convolution: {form: conv2d_weight, x: [3, 40, 17, 13], w: [3, 40, 17, 13], taps: 3, groups: 40, padding: 1}
    kernel: *weight
