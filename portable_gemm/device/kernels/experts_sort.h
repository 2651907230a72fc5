// Gives each choice of an expert a row, so that each expert's rows lie together. A block serves one
// expert and reads all the choices, so it needs nothing from any other, and no atomics.

constexpr int THREADS = Experts::THREADS;

// Calls visit(choice, expert) for this thread's share of the choices.
template <class Visit>
PG_DEVICE void for_own_choices(const Arguments& args, Visit visit) {
  constexpr int TOGETHER = 8;  // So many loads are on their way at once.
  const u32 choices = args.tokens * args.chosen.value;
  PG_ROLLED for (u32 first = thread_index(); first < choices; first += TOGETHER * THREADS) {
    u64 experts[TOGETHER];
    PG_UNROLL for (int i = 0; i < TOGETHER; ++i) {
      u32 token = smaller(first + i * THREADS, choices - 1);
      const u32 slot = args.chosen.take_remainder(token);
      experts[i] = s64(load_global<Experts::Index, 1>(args.experts.at({0, 0, token, slot})).get(0));
    }
    PG_UNROLL for (int i = 0; i < TOGETHER; ++i) {
      if (first + i * THREADS < choices) visit(first + i * THREADS, experts[i]);
    }
  }
}

PG_KERNEL(THREADS) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  const u32 own = args.first_work + block_index();
  s32 earlier = 0, taken = 0;
  for_own_choices(args, [&](u32, u64 expert) PG_INLINED {
    earlier += expert < own;
    taken += expert == own;
  });
  const s32 first = running_sum<THREADS>(earlier).all;
  const Scanned rows = running_sum<THREADS>(taken);
  if (thread_index() == 0) store_global(args.ends.at({0, 0, 0, own}), pack_of(first + rows.all));
  if (rows.all == 0 && own > 0) return;

  s32 row = first + rows.before;
  for_own_choices(args, [&](u32 choice, u64 expert) PG_INLINED {
    char* place = args.rows.at({0, 0, 0, choice});
    if (expert == own) store_global(place, pack_of(row++));
    else if (own == 0 && expert >= args.count) store_global(place, pack_of(NO_ROW));
  });
}
