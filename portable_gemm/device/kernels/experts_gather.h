// Copies each token to the rows of its choices.

PG_KERNEL(Experts::THREADS) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  const Stretch own(args);
  if (own.column >= args.width) return;
  const char* source = args.by_tokens.at({0, 0, own.token, own.column});
  const auto run = load_global<Experts::Token, Experts::RUN>(source);
  PG_UNROLL_BY(4) for (u32 slot = 0; slot < args.chosen.value; ++slot) {
    const s32 row = own.row(args, slot);
    if (row != NO_ROW) store_global(args.by_rows.at({0, 0, row, own.column}), run);
  }
}
