// Combines one number from each of a block's threads, in their order.

struct Scanned {
  s32 before, all;  // Of the threads before this one, and of them all.
};

// It takes four bytes of shared memory for each warp. Zero must change nothing that it is combined
// with.
template <int THREADS, class Combine>
PG_DEVICE Scanned scan(s32 own, Combine combine) {
  const u32 lane = thread_index() % WAVE, warp = thread_index() / WAVE;
  Scanned in_warp = {0, own};
  PG_UNROLL for (int bit = 1; bit < WAVE; bit *= 2) {
    const s32 other = shuffle(in_warp.all, lane ^ bit);
    in_warp = {combine(in_warp.before, lane & bit ? other : 0), combine(in_warp.all, other)};
  }
  block_barrier();  // The scan before may still be reading.
  if (lane == 0) store_shared(4 * warp, pack_of(in_warp.all));
  block_barrier();
  Scanned found = {in_warp.before, 0};
  PG_UNROLL for (u32 i = 0; i < THREADS / WAVE; ++i) {
    const s32 other = load_shared<s32, 1>(4 * i).get(0);
    found = {combine(found.before, i < warp ? other : 0), combine(found.all, other)};
  }
  return found;
}

template <int THREADS>
PG_DEVICE Scanned running_sum(s32 own) {
  return scan<THREADS>(own, [](s32 x, s32 y) PG_INLINED { return x + y; });
}

template <int THREADS>
PG_DEVICE Scanned running_most(s32 own) {
  return scan<THREADS>(own, [](s32 x, s32 y) PG_INLINED { return larger(x, y); });
}
