// Adds up the weighted rows of each token's choices, in their order and in f32.

constexpr int RUN = Experts::RUN;

PG_KERNEL(Experts::THREADS) void portable_gemm(const Arguments args) {
  constexpr int TOGETHER = 4, WIDTH = smaller<int>(RUN, 16 / sizeof(Experts::Row));
  wait_for_earlier_kernels();
  const Stretch own(args);
  if (own.column >= args.width) return;
  f32 sums[RUN] = {};
  PG_ROLLED for (u32 first = 0; first < args.chosen.value; first += TOGETHER) {
    f32 weights[TOGETHER] = {};
    Pack<Experts::Row, RUN> runs[TOGETHER] = {};
    PG_UNROLL for (int i = 0; i < TOGETHER; ++i) {
      const s32 row = first + i < args.chosen.value ? own.row(args, first + i) : NO_ROW;
      if (row == NO_ROW) continue;
      const char* weight = args.weights.at({0, 0, own.token, first + i});
      weights[i] = convert<f32>(load_global<Experts::Weight, 1>(weight).get(0));
      PG_UNROLL for (int j = 0; j < RUN; j += WIDTH) {
        runs[i].put(j, load_global<Experts::Row, WIDTH>(args.by_rows.at({0, 0, row, own.column + j})));
      }
    }
    PG_UNROLL for (int i = 0; i < TOGETHER * RUN; ++i) {
      sums[i % RUN] += weights[i / RUN] * convert<f32>(runs[i / RUN].get(i % RUN));
    }
  }
  store_global(args.by_tokens.at({0, 0, own.token, own.column}), convert_all<Experts::Token, RUN>(sums));
}
