// Lists the Shares of a grouped product, from its groups' ends. An end that falls, or that passes
// the last row, is moved so that the groups stay apart and within the rows.
//
// The first block writes the list. Any others fill the rows past the last end with zeros.

constexpr int THREADS = Shares::THREADS;

PG_DEVICE void store_share(const Arguments& args, s64 index, const Share& share) {
  store_global(args.shares + (index + 1) * sizeof(Share), same_bits<Pack<s32, 4>>(share));
}

// Gives the last end. With a `height` of 0, each group has one share, even if it is empty.
PG_DEVICE s32 list_shares(const Arguments& args, bool writes) {
  s32 last_end = 0, count = 0;
  PG_ROLLED for (s32 base = 0; base < args.groups; base += THREADS) {
    const s32 group = base + thread_index(), height = args.height;
    const bool exists = group < args.groups;
    const char* address = args.ends.at({0, 0, 0, group});
    const s32 given = exists ? within(load_global<Shares::End, 1>(address).get(0), args.rows) : 0;
    const Scanned ends = running_most<THREADS>(given);
    const s32 first = larger(last_end, ends.before), end = larger(first, given);
    const s32 own = height ? (end - first + height - 1) / height : exists;
    const Scanned shares = running_sum<THREADS>(own);
    for (s32 i = 0; writes && i < own; ++i) {
      store_share(args, count + shares.before + i, {group, first + i * height, end});
    }
    last_end = larger(last_end, ends.all);
    count += shares.all;
  }
  if (writes && thread_index() == 0) store_share(args, -1, {0, 0, count});
  return last_end;
}

PG_KERNEL(THREADS) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  const s64 block = args.first_work + block_index();
  const s32 last_end = list_shares(args, block == 0);
  if (block == 0) return;
  PG_ROLLED for (s64 row = last_end + block - 1; row < args.rows; row += args.clearers) {
    for (s64 column = thread_index(); column < args.columns; column += THREADS) {
      store_global(args.result.at({0, 0, row, column}), Pack<Shares::Result, 1>{});
    }
  }
}
