// Hopper's pipeline. Blocks stay resident and walk the tiles. In each, one producer thread keeps a
// ring of stages filled through TMA, and up to three consumer warpgroups multiply from it with
// wgmma. Blocks of a cluster that need the same operand tile each load a part for both.
//
// The consumers share each tile or, under PING_PONG, two take tiles in turn, so that one's
// epilogue runs while the other multiplies.

#ifdef PG_QUANTISED
using P = InFloat<Product>;
constexpr bool LOADS_A = !P::A::IS_STREAMED, TAKES_TURNS = Turns<Product>::ARE_TAKEN;
#else
using P = Product;
constexpr bool LOADS_A = true, TAKES_TURNS = P::PING_PONG;
#endif
constexpr int CLUSTER_BLOCKS = P::CLUSTER_M * P::CLUSTER_N;
constexpr int TEAM_WARPS = P::WARPS_M * 4;  // Those that work on one tile.

// A group's last tile is loaded whole, since no map could know where that ends.
constexpr s64 NO_EDGE = s64(1) << 40;

// A cluster's blocks have consecutive indexes.
PG_DEVICE u32 cluster_rank() { return block_index() % CLUSTER_BLOCKS; }
PG_DEVICE s64 first_index(const Arguments& args) {
  return args.first_work + block_index() / CLUSTER_BLOCKS;
}
PG_DEVICE s64 index_step() { return gridDim.x / CLUSTER_BLOCKS; }

PG_DEVICE void produce(const Arguments& args) {
  const u32 rank = cluster_rank(), rank_m = rank % P::CLUSTER_M, rank_n = rank / P::CLUSTER_M;
  // Masks of ranks, which run along m first.
  constexpr u16 FIRST_COLUMN = (1 << P::CLUSTER_M) - 1;
  [[maybe_unused]] constexpr u16 FIRST_ROW = ((1 << CLUSTER_BLOCKS) - 1) / FIRST_COLUMN;
  const u16 same_columns = FIRST_COLUMN << rank_n * P::CLUSTER_M;
  const s64 end = end_of_work<P>(args);
  Work work = find_work<P>(args, first_index(args), rank);
  wait_for_earlier_kernels();
  const auto alpha = args.alpha.get<Epilogue::Compute>();
  Ring<P::STAGES> ring;
  for (s64 index = first_index(args); index < end;) {
    const s32 k_end = work.k + work.steps(P::TILE_K, alpha) * P::TILE_K;
#ifdef PG_CONVOLUTION
    const PatchLoader<P, P::A, decltype(args.patches)> a(args.a_maps[0], args.patches, work.m, args.m);
#else
    const TileLoader<P, P::A, P::CLUSTER_N> a(args.a_maps, args.a.strides, work, work.m,
                                              P::CUT == ALONG_M ? NO_EDGE : args.m, rank_n,
                                              FIRST_ROW << rank_m);
#endif
    const TileLoader<P, P::B, P::CLUSTER_M> b(args.b_maps, args.b.strides, work, work.n,
                                              P::CUT == ALONG_N ? NO_EDGE : args.n, rank_m,
                                              same_columns);
    PG_ROLLED for (s32 k = work.k; k < k_end; k += P::TILE_K, ring.advance()) {
      wait_for_phase(Barriers<P>::empty(ring.stage), ring.lap ^ 1);  // The first lap does not wait.
      arrive_and_expect(Barriers<P>::full(ring.stage), LOADS_A * a.bytes + b.bytes);
      if (LOADS_A) a.load(k, ring.stage);
      b.load(k, ring.stage);
    }
    index += index_step();
    work = find_work<P>(args, index, rank);
  }
  // A block must not end while another may still arrive at its barriers.
  for (int stage = 0; CLUSTER_BLOCKS > 1 && stage < P::STAGES; ++stage, ring.advance()) {
    wait_for_phase(Barriers<P>::empty(ring.stage), ring.lap ^ 1);
  }
}

// A bias runs along the rows or the columns, so a diagonal of the tile covers it either way.
PG_DEVICE void prefetch_bias(const Arguments& args, const Work& work, u32 lane) {
  const s64 m = smaller(work.m + lane * 8, args.m - 1), n = smaller(work.n + lane * 8, args.n - 1);
  if (args.bias.address) prefetch(args.bias.at({0, P::CUT ? work.inner_batch : 0, m, n}));
}

struct OneWarp {
  PG_DEVICE void meet() const { warp_barrier(); }
  PG_DEVICE u32 share(u32 value) const { return shuffle(value, 0); }
};

PG_DEVICE void consume(const Arguments& args, u32 warp, u32 lane) {
  const u32 consumer = warp / 4, row = warp % TEAM_WARPS / 4 * P::WARP_M;
  s64 index = first_index(args);
  const s64 end = end_of_work<P>(args);
  Work next = find_work<P>(args, index, cluster_rank());
  wait_for_earlier_kernels();
  const Epilogue epilogue = {args};
  TileWriter<P, Epilogue> writer = {args.d_maps[0], epilogue, warp, lane};
  Ring<P::STAGES> ring;
#ifdef PG_QUANTISED
  Turns<Product> turns = {consumer, lane};
#endif
  GroupAccumulator<P> sums = {};  // They stay zero only if alpha is, and then for every tile.
  for (u32 turn = 0; index < end; ++turn) {
    const Work work = next;
    const int steps = work.steps(P::TILE_K, epilogue.alpha);
    index += index_step();
    if (P::PING_PONG && turn % 2 != consumer) {
      ring.skip(steps);
      next = find_work<P>(args, index, cluster_rank());
      continue;
    }
    prefetch_bias(args, work, lane);
    writer.prefetch_inputs(work);
    if (P::PING_PONG && turn > 0) wait_for_phase(Barriers<P>::turn(consumer), (turn - 1) / 2 % 2);
    int in_use = -1;
#ifdef PG_QUANTISED
    ScalingLoop<Product>::run(sums, ring, turns, args, work, steps, row, warp % 4 * WAVE + lane);
#else
    if constexpr (P::THREE_PASSES) multiply_tile_in_three_passes(sums, ring, steps, row, lane);
    else in_use = multiply_tile(sums, ring, steps, row, lane);
#endif
    if (P::PING_PONG && lane == 0) arrive(Barriers<P>::turn(1 - consumer));
    next = find_work<P>(args, index, cluster_rank());  // While the last multiplies end.
    sums.finish_multiplies();
    if (in_use >= 0) release<P>(in_use, lane);
    if (add_slices<P, TEAM_WARPS * WAVE, TEAM_WARPS>(sums.registers, args, work,
                                                     warp % TEAM_WARPS * WAVE + lane, OneWarp{})) {
      writer.write_tile(sums, work);
    }
  }
  writer.finish();
}

PG_DEVICE void meet() {
  if constexpr (CLUSTER_BLOCKS == 1) block_barrier();
  else cluster_barrier();
}

PG_KERNEL(P::THREADS) PG_CLUSTER void portable_gemm(const __grid_constant__ Arguments args) {
  // Taken from lane 0 so that the compiler knows it to be the same throughout a warp.
  const u32 warp = shuffle(thread_index() / WAVE, 0), lane = thread_index() % WAVE;
  if (thread_index() == 0) {
    for (const TensorMap& map : args.a_maps) prefetch_tensor_map(map);
    for (const TensorMap& map : args.b_maps) prefetch_tensor_map(map);
    if (P::STORES_BY_TENSOR_MAP) prefetch_tensor_map(args.d_maps[0]);
    for (int stage = 0; stage < P::STAGES; ++stage) {
      init_barrier(Barriers<P>::full(stage), 1);
      init_barrier(Barriers<P>::empty(stage), TEAM_WARPS * CLUSTER_BLOCKS);
    }
    for (int consumer = 0; TAKES_TURNS && consumer < P::CONSUMERS; ++consumer) {
      init_barrier(Barriers<P>::turn(consumer), 4);
    }
    fence_for_tma();
  }
  meet();

  // The warpgroups start with equal shares of 512 registers a thread. Several consumers need most
  // of the producer's too.
  if (warp < 4) {
    if constexpr (P::CONSUMERS > 1) give_up_registers<P::CONSUMERS == 2 ? 40 : 56>();
    if (warp == 0 && elect_one()) produce(args);
  } else {
    if constexpr (P::CONSUMERS > 1) take_registers<P::CONSUMERS == 2 ? 232 : 152>();
    consume(args, warp - 4, lane);
  }
}
