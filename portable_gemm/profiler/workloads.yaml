# The benchmark. docs/performance.md has the method and the fields.
#
# A size is [m, n, k]. The defaults are f16, with A and the result row-major and B column-major.
# A ratio is the baseline's time over ours. On an H100 a group should reach `mean` as its geometric
# mean, and no problem should fall below `floor`.
format: 1
large:
  mean: 1.00
  floor: 0.95
  problems:
    - {size: [4096, 4096, 4096]}
    - {size: [8192, 8192, 8192], type: bf16}
    - {size: [2048, 6144, 4096], type: bf16}
    - {size: [2048, 4096, 14336], type: bf16}
    - {size: [8192, 3072, 768]}
    - {size: [4096, 4096, 4096], b: row}
    - {size: [4096, 4096, 4096], a: column, b: row}
    - {size: [4096, 4096, 4096], a: column}
medium:
  mean: 0.97
  floor: 0.85
  problems:
    - {size: [512, 512, 512]}
    - {size: [1024, 1024, 1024]}
    - {size: [2048, 2048, 2048]}
    - {size: [512, 4096, 4096]}
    - {size: [256, 256, 32768]}
    - {size: [100352, 24, 144]}
    - {size: [512, 512, 64], batch: 96}
decode:
  mean: 1.05
  floor: 0.95
  problems:
    - {size: [1, 4096, 4096]}
    - {size: [16, 4096, 4096]}
    - {size: [64, 4096, 4096], type: bf16}
    - {size: [32, 6144, 4096], type: bf16}
    - {size: [16, 4096, 14336], type: bf16}
    - {size: [8, 1536, 576], type: bf16}
ragged:
  mean: 2.5
  floor: 1.5
  problems:
    - {size: [4095, 4095, 4095]}
    - {size: [4096, 50257, 768]}
    - {size: [2048, 30522, 768]}
    - {size: [1000, 1001, 1002]}
fused:
  bias: true
  mean: 1.4
  floor: 1.0
  problems:
    - {size: [8192, 3072, 768], activation: gelu}
    - {size: [8192, 3072, 768], activation: relu6}
    - {size: [401408, 96, 16], activation: relu6}
    - {size: [4096, 4096, 4096], activation: silu}
types:  # Each against PyTorch's call for that type.
  problems:
    - {size: [4096, 4096, 4096], type: f32, floor: 0.85}
    - {size: [4096, 4096, 4096], type: f32, precision: tf32x3, floor: 2.0}
    - {size: [4096, 4096, 4096], type: f32, precision: tf32, floor: 0.95}
    - {size: [4096, 4096, 4096], type: s8, floor: 1.3}
    - {size: [4096, 4096, 4096], type: f64, floor: 0.8}
    - {size: [4096, 4096, 4096], type: cf32, floor: 0.8}
warp_loop:  # the main loop that gfx928 shares
  problems:
    - {size: [4096, 4096, 4096], target: sm80, floor: 0.5}
    - {size: [4096, 4096, 4096], target: sm80, a: column, b: row, floor: 0.5}
    - {size: [4096, 4096, 4096], target: sm75, floor: 0.35}
