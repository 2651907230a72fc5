// Runs the instruction once in each block, on registers taken straight from memory. A, B and D hold
// one pack for each lane of each block, so nothing here depends on any lane layout.

template <class T, int N>
PG_DEVICE void load_own(Pack<T, N>& pack, const char* packs, u32 lane) {
  PG_UNROLL for (int i = 0; i < N; ++i) {
    pack.put(i, load_global<T, 1>(packs + (lane * N + i) * sizeof(T)));
  }
}

PG_KERNEL(WAVE) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  const u32 lane = block_index() * WAVE + thread_index();
  Mma::Left a = {};
  Mma::Right b = {};
  Pack<Mma::Register, Mma::REGISTERS> start = {};
  load_own(a, args.a, lane), load_own(b, args.b, lane), load_own(start, args.d, lane);
  Mma::Register sums[Mma::REGISTERS];
  PG_UNROLL for (int i = 0; i < Mma::REGISTERS; ++i) sums[i] = start.get(i);
  Mma::multiply(sums, a, b);
  PG_UNROLL for (int i = 0; i < Mma::SUMS; ++i) {
    store_global(args.d + (lane * Mma::SUMS + i) * sizeof(Mma::Sum), pack_of(sum_at(sums, i)));
  }
}
