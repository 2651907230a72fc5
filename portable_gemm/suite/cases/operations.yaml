# The kinds of product, the modes of split-K, and the further types and layouts.
format: 1
cases:
  - name: gemm_kind.strided_batch
    problem: [131, 90, 75]
    batch: 3
    kernel: &small {a: "f16:row", b: "f16:column", c: "f16:row", threadblock: [64, 64, 32], warp: [32, 32, 32]}
  - name: gemm_kind.array
    problem: [131, 90, 75]
    batch: 5
    beta: 2
    bias: true
    kernel: {<<: *small, kind: array, activation: relu}
  - name: gemm_kind.array_aligned_split
    problem: [96, 144, 192]
    batch: 3
    split_k: 3
    kernel: {<<: *small, kind: array}
  - name: gemm_kind.planar_cf16
    problem: [72, 56, 80]
    alpha: 0.5+2i
    beta: -1+1i
    bias: true
    kernel: {<<: *small, a: "cf16:row", b: "cf16:column", c: "cf16:row"}
  - name: gemm_kind.planar_batched_conjugate_a
    problem: [35, 41, 47]
    batch: 3
    kernel: {<<: *small, a: "cf16:column", b: "cf16:row", c: "cf32:column", conjugate: a}
  - name: gemm_kind.planar_conjugate_b_split
    problem: [35, 41, 147]
    split_k: 3
    beta: 1i
    kernel: {<<: &narrow {a: "f32:row", b: "f32:row", c: "f32:row", threadblock: [32, 32, 16], warp: [16, 16, 16]}, kind: planar, conjugate: b}
  - name: gemm_kind.planar_cs8_conjugate_both
    problem: [40, 48, 128]
    alpha: 2-3i
    beta: 1
    kernel: {<<: *small, a: "cs8:row", b: "cs8:column", c: "cs32:row", conjugate: ab}
  - name: gemm_kind.planar_cu16
    problem: [33, 20, 29]
    kernel: {<<: *narrow, a: "cu16:row", b: "cu16:row", c: "cs32:row"}
  - name: gemm_kind.planar_cf64
    problem: [33, 20, 29]
    split_k: 2
    kernel: {<<: *narrow, a: "cf64:row", b: "cf64:column", c: "cf64:row", kind: planar, split_k_mode: serial}
  - name: gemm_kind.scalars_on_the_host
    problem: [40, 56, 72]
    alpha: 2
    beta: -1
    pointer_mode: host
    kernel: *small
  - name: gemm_kind.scalars_on_the_device
    problem: [40, 56, 72]
    alpha: 2
    beta: -1
    batch: 2
    split_k: 2
    pointer_mode: device
    kernel: *small

  - name: gemm_split_k.parallel
    problem: [72, 75, 330]
    split_k: 4
    batch: 2
    beta: 2
    pointer_mode: host
    kernel: {<<: *small, split_k_mode: parallel, activation: relu}
  - name: gemm_split_k.parallel_serial
    problem: [72, 75, 330]
    split_k: 4
    batch: 2
    beta: 2
    pointer_mode: host
    kernel: {<<: *small, split_k_mode: parallel_serial, activation: relu}
  - name: gemm_split_k.serial
    problem: [72, 75, 330]
    split_k: 4
    batch: 2
    beta: 2
    pointer_mode: host
    kernel: {<<: *small, split_k_mode: serial, activation: relu}
  - name: gemm_split_k.specialised_parallel
    problem: [264, 72, 520]
    split_k: 3
    beta: 1
    bias: true
    kernel: {<<: &hopper {<<: *small, threadblock: [128, 64, 64], warp: [64, 64, 64], pipeline: specialised, cluster: [2, 1]}, split_k_mode: parallel}
  - name: gemm_split_k.specialised_parallel_serial
    problem: [264, 72, 520]
    split_k: 3
    beta: 1
    bias: true
    kernel: {<<: *hopper, split_k_mode: parallel_serial}
  - name: gemm_split_k.specialised_serial
    problem: [264, 72, 520]
    split_k: 3
    beta: 1
    bias: true
    kernel: {<<: *hopper, split_k_mode: serial}
  - name: gemm_split_k.sliced_within_the_block
    problem: [72, 75, 200]
    bias: true
    kernel: {<<: *small, threadblock: [32, 64, 64]}
  - name: gemm_split_k.sliced_and_split
    problem: [72, 75, 300]
    split_k: 2
    kernel: {<<: *small, threadblock: [32, 64, 64], split_k_mode: parallel_serial}

  - name: gemm_type.f64
    problem: [72, 56, 80]
    alpha: 0.5
    beta: 2
    kernel: {<<: *narrow, a: "f64:row", b: "f64:column", c: "f64:row"}
  - name: gemm_type.f64_odd_gelu
    problem: [45, 37, 51]
    alpha: 0.25
    kernel: {<<: *narrow, a: "f64:column", b: "f64:row", c: "f64:column", activation: gelu}
  - name: gemm_type.f64_silu
    problem: [45, 37, 51]
    alpha: 0.25
    kernel: {<<: *narrow, a: "f64:row", b: "f64:row", c: "f64:row", activation: silu}
  - name: gemm_type.cf32_conjugate_a
    problem: [45, 38, 52]
    alpha: 1+2i
    beta: 0.5i
    bias: true
    kernel: {<<: *narrow, a: "cf32:row", b: "cf32:column", c: "cf32:row", conjugate: a}
  - name: gemm_type.cf64_conjugate_b
    problem: [45, 37, 51]
    split_k: 2
    kernel: {<<: *narrow, a: "cf64:column", b: "cf64:row", c: "cf64:column", conjugate: b}
  - name: gemm_type.s16_to_s32
    problem: [45, 38, 52]
    beta: 3
    kernel: {<<: *narrow, a: "s16:row", b: "s16:column", c: "s32:row"}
  - name: gemm_type.u16_to_s64
    problem: [45, 38, 52]
    beta: 3
    kernel: {<<: *narrow, a: "u16:row", b: "u16:row", c: "s64:row"}
  - name: gemm_type.s32_to_s32
    problem: [45, 38, 52]
    beta: 3
    kernel: {<<: *narrow, a: "s32:row", b: "s32:column", c: "s32:row"}
  - name: gemm_type.u32_to_u32
    problem: [45, 38, 52]
    beta: 3
    kernel: {<<: *narrow, a: "u32:row", b: "u32:row", c: "u32:row"}
  - name: gemm_type.s64_to_s64
    problem: [45, 38, 52]
    beta: 3
    kernel: {<<: *narrow, a: "s64:row", b: "s64:column", c: "s64:row"}
  - name: gemm_type.u64_to_u64
    problem: [45, 38, 52]
    beta: 3
    kernel: {<<: *narrow, a: "u64:row", b: "u64:row", c: "u64:row"}
  - name: gemm_type.s32_to_s16
    problem: [45, 38, 52]
    beta: 3
    kernel: {<<: *narrow, a: "s32:row", b: "s32:column", c: "s16:row"}
  - name: gemm_type.s8_by_u8
    problem: [72, 56, 131]
    kernel: {<<: *small, a: "s8:row", b: "u8:column", c: "s32:row"}
  - name: gemm_type.s4
    problem: [72, 56, 300]
    kernel: &nibbles {a: "s4:row", b: "s4:column", c: "s32:row", threadblock: [64, 64, 128], warp: [32, 32, 128]}
  - name: gemm_type.u4
    problem: [71, 57, 301]
    split_k: 2
    kernel: {<<: *nibbles, a: "u4:row", b: "u4:column", c: "s32:column"}
  - name: gemm_type.s4_by_u4
    problem: [71, 57, 129]
    kernel: {<<: *nibbles, a: "s4:row", b: "u4:column", c: "s8:row"}
  - name: gemm_type.b1
    problem: [71, 57, 1301]
    batch: 2
    kernel: {a: "b1:row", b: "b1:column", c: "s32:row", threadblock: [64, 64, 512], warp: [32, 32, 512]}
  - name: gemm_type.f32_as_tf32
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f32:row", b: "f32:row", c: "f32:row", precision: tf32}
  - name: gemm_type.f32_as_f16
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f32:row", b: "f32:row", c: "f32:row", precision: f16}

  - name: gemm_f16_sums.simt_ttt
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:row", b: "f16:row", c: "f16:row", accumulator: f16, op_class: simt}
  - name: gemm_f16_sums.simt_ttn
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:row", b: "f16:row", c: "f16:column", accumulator: f16, op_class: simt}
  - name: gemm_f16_sums.simt_tnt
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:row", b: "f16:column", c: "f16:row", accumulator: f16, op_class: simt}
  - name: gemm_f16_sums.simt_tnn
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:row", b: "f16:column", c: "f16:column", accumulator: f16, op_class: simt}
  - name: gemm_f16_sums.simt_ntt
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:column", b: "f16:row", c: "f16:row", accumulator: f16, op_class: simt}
  - name: gemm_f16_sums.simt_ntn
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:column", b: "f16:row", c: "f16:column", accumulator: f16, op_class: simt}
  - name: gemm_f16_sums.simt_nnt
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:column", b: "f16:column", c: "f16:row", accumulator: f16, op_class: simt}
  - name: gemm_f16_sums.simt_nnn
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:column", b: "f16:column", c: "f16:column", accumulator: f16, op_class: simt}
  - name: gemm_f16_sums.simt_scalar
    problem: [43, 29, 35]
    kernel: {<<: *small, a: "f16:column", b: "f16:column", c: "f16:row", accumulator: f16, op_class: simt, threadblock: [48, 16, 8], warp: [24, 8, 8]}
  - name: gemm_f16_sums.best_tt
    problem: [72, 56, 80]
    split_k: 2
    kernel: {<<: *small, a: "f16:row", b: "f16:row", c: "f16:row", accumulator: f16}
  - name: gemm_f16_sums.best_tn
    problem: [72, 56, 80]
    split_k: 1
    kernel: {<<: *small, a: "f16:row", b: "f16:column", c: "f16:row", accumulator: f16}
  - name: gemm_f16_sums.best_nt
    problem: [72, 56, 80]
    split_k: 1
    kernel: {<<: *small, a: "f16:column", b: "f16:row", c: "f16:row", accumulator: f16}
  - name: gemm_f16_sums.best_nn
    problem: [72, 56, 80]
    split_k: 2
    kernel: {<<: *small, a: "f16:column", b: "f16:column", c: "f16:row", accumulator: f16}
  - name: gemm_f16_sums.f32_sums_tt
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:row", b: "f16:row", c: "f32:row"}
  - name: gemm_f16_sums.f32_sums_nn
    problem: [72, 56, 80]
    kernel: {<<: *small, a: "f16:column", b: "f16:column", c: "f32:row"}

  - name: gemm_layout.interleaved_4_along_k
    problem: [72, 56, 132]
    kernel: {<<: *small, a: "s8:column_interleaved4", b: "s8:row_interleaved4", c: "s32:row"}
  - name: gemm_layout.interleaved_16_along_k
    problem: [72, 80, 160]
    bias: true
    kernel: {<<: *small, a: "s8:column_interleaved16", b: "s8:row_interleaved16", c: "s8:column_interleaved16"}
  - name: gemm_layout.interleaved_across_k
    problem: [71, 57, 45]
    batch: 2
    beta: 1
    kernel: {<<: *small, a: "f16:row_interleaved16", b: "f16:column_interleaved4", c: "f32:row_interleaved4"}

  - name: gemm_named.GemmCuda_F32_F32_Relu6_AlignCuda
    problem: [72, 88, 136]
    bias: true
    split_k: 1
    kernel: GemmCuda_F32_F32_Relu6_AlignCuda
  - name: gemm_named.GemmTensor_F16_F16_Relu_AlignTensor_Sm70
    problem: [72, 88, 136]
    bias: true
    split_k: 1
    kernel: GemmTensor_F16_F16_Relu_AlignTensor_Sm70
  - name: gemm_named.GemmTensor_F32_F32_Linear_AlignCuda_Sm75
    problem: [72, 88, 136]
    bias: true
    split_k: 2
    kernel: GemmTensor_F32_F32_Linear_AlignCuda_Sm75

  - name: gemm_type.f32_in_three_passes
    problem: [72, 56, 200]
    kernel: {<<: *narrow, precision: tf32x3}
  - name: gemm_thin.whole_rows_in_each_warp
    problem: [200, 88, 24]
    bias: true
    kernel: {<<: *small, threadblock: [64, 96, 16], warp: [16, 96, 16], activation: relu6}
