// Hopper's pipeline. Blocks stay resident and walk the tiles. In each, one producer thread keeps a
// ring of stages filled through the copy engine, and one or two consumer warpgroups multiply from
// it with wgmma. Blocks of a cluster that need the same operand tile each load a part for both.

constexpr int CLUSTER_BLOCKS = CLUSTER_M * CLUSTER_N;

PG_DEVICE int full_barrier(int stage) { return STORE_END + 16 * stage; }
PG_DEVICE int empty_barrier(int stage) { return STORE_END + 16 * stage + 8; }

struct Ring {
  int stage = 0;
  u32 lap = 0;  // Only its parity matters.

  PG_DEVICE void advance() {
    if (++stage == STAGES) {
      stage = 0;
      lap ^= 1;
    }
  }
};

// A cluster's blocks have consecutive indexes.
PG_DEVICE u32 cluster_rank() { return block_index() % CLUSTER_BLOCKS; }
PG_DEVICE s64 first_index(const Arguments& args) { return args.first_work + block_index() / CLUSTER_BLOCKS; }
PG_DEVICE s64 index_step(const Arguments& args) { return u64(args.blocks) / CLUSTER_BLOCKS; }

// A tile lies in shared memory as panels of OUTER rows by 128 bytes. SHARERS blocks need it; this
// one loads the rows of part `share` for all those in `ranks`.
template <class Op, int SHARERS>
PG_DEVICE void load_tile(const TensorMap& map, const Strides& strides, const Work& work, s32 mn,
                         s32 k, int stage, u32 share, u16 ranks) {
  constexpr int PANEL = 128 / sizeof(typename Op::Element), ROWS = Op::OUTER / SHARERS;
  PG_UNROLL for (int panel = 0; panel < Op::INNER / PANEL; ++panel) {
    // A tensor map has no zero strides: a broadcast batch is one matrix there.
    const Box box = {(Op::K_MAJOR ? k : mn) + panel * PANEL, (Op::K_MAJOR ? mn : k) + s32(share) * ROWS,
                     strides.inner_batch ? s32(work.inner_batch) : 0,
                     strides.outer_batch ? s32(work.outer_batch) : 0};
    const int offset = stage * STAGE_BYTES + Op::OFFSET + (panel * Op::OUTER + share * ROWS) * 128;
    if constexpr (SHARERS == 1) load_box(offset, map, box, full_barrier(stage));
    else multicast_box(offset, map, box, full_barrier(stage), ranks);
  }
}

PG_DEVICE void produce(const SpecialisedArguments& maps) {
  const Arguments& args = maps.common;
  const u32 rank = cluster_rank(), rank_m = rank % CLUSTER_M, rank_n = rank / CLUSTER_M;
  const u16 same_rows = (1 | 1 << CLUSTER_M) << rank_m, same_columns = 3 << rank_n * CLUSTER_M;
  const Compute alpha = args.alpha.get();
  Ring ring;
  for (s64 index = first_index(args); index < args.end_work; index += index_step(args)) {
    const Work work = locate_work(args, index, rank, alpha);
    const s32 k_end = work.k + work.k_extent;
    PG_ROLLED for (s32 k = work.k; k < k_end; k += TILE_K, ring.advance()) {
      wait_for_phase(empty_barrier(ring.stage), ring.lap ^ 1);  // The first lap does not wait.
      arrive_and_expect(full_barrier(ring.stage), STAGE_BYTES);
      load_tile<A, CLUSTER_N>(maps.a, args.a_strides, work, work.m, k, ring.stage, rank_n, same_rows);
      load_tile<B, CLUSTER_M>(maps.b, args.b_strides, work, work.n, k, ring.stage, rank_m, same_columns);
    }
  }
}

// Tells wgmma where the part of a tile that starts at (mn, k) lies.
template <class Op>
PG_DEVICE u64 describe(int stage, u32 mn, u32 k) {
  constexpr u64 SWIZZLE_128 = 1, EIGHT_ROWS = 8 * 128, PANEL_BYTES = Op::K_MAJOR ? 0 : TILE_K * 128;
  constexpr u32 SIZE = sizeof(typename Op::Element);
  const u32 offset = Op::K_MAJOR ? mn * 128 + k * SIZE : mn * SIZE / 128 * PANEL_BYTES + k * 128;
  // Only the low 18 bits are the address within this block; in a cluster, higher ones name the block.
  const u32 address = (shared_address(0) & 0x3ffff) / 16 + (stage * STAGE_BYTES + Op::OFFSET + offset) / 16;
  return SWIZZLE_128 << 62 | EIGHT_ROWS / 16 << 32 | u32(PANEL_BYTES / 16 << 16) + address;
}

PG_DEVICE void multiply_stage(ConsumerSums& sums, int stage, u32 consumer, bool first) {
  begin_multiplies();
  PG_UNROLL for (int k = 0; k < TILE_K; k += INSTRUCTION_K) {
    PG_UNROLL for (int i = 0; i < TILES_M; ++i) {
      const u64 a = describe<A>(stage, consumer * WARP_M + i * INSTRUCTION_M, k);
      multiply(sums + i * TILE_SUMS, a, describe<B>(stage, 0, k), /*accumulate=*/k > 0 || !first);
    }
  }
  commit_multiplies();
}

// Every producer in the cluster may write to this block's stage, so each must hear that it is free.
PG_DEVICE void release(int stage, u32 lane) {
  if (lane >= CLUSTER_BLOCKS) return;
  if constexpr (CLUSTER_BLOCKS == 1) arrive(empty_barrier(stage));
  else arrive_in_block(empty_barrier(stage), lane);
}

struct OneWarp {
  PG_DEVICE void meet() const { warp_barrier(); }
  PG_DEVICE u32 share(u32 value) const { return __shfl_sync(~0u, value, 0); }
};

PG_DEVICE void consume(const SpecialisedArguments& maps, u32 warp, u32 lane) {
  const Arguments& args = maps.common;
  const Epilogue epilogue(args);
  TileWriter writer = {maps, epilogue, warp, lane};
  Ring ring;
  Work work = locate_work(args, first_index(args), cluster_rank(), epilogue.alpha);
  ConsumerSums sums = {};  // They stay zero only if alpha is, and then for every tile.
  for (s64 index = first_index(args); index < args.end_work;) {
    const int steps = work.steps();
    int in_use = 0;
    // One stage's multiplies stay in flight while the next stage's are issued.
    PG_ROLLED for (int step = 0; step < steps; ++step, ring.advance()) {
      wait_for_phase(full_barrier(ring.stage), ring.lap);
      multiply_stage(sums, ring.stage, warp / 4, step == 0);
      wait_for_multiplies<1>();
      if (step > 0) release(in_use, lane);
      in_use = ring.stage;
    }
    index += index_step(args);
    const Work next = locate_work(args, index, cluster_rank(), epilogue.alpha);  // While they end.
    wait_for_multiplies<0>();
    if (steps > 0) release(in_use, lane);
    PG_UNROLL for (Sum& sum : sums) pin(sum);
    if (add_slices<CONSUMER_WARPS * WAVE, CONSUMER_WARPS>(sums, args, work, warp * WAVE + lane, OneWarp{})) {
      writer.write_tile(sums, work);
    }
    work = next;
  }
  writer.finish();
}

PG_DEVICE void meet() {
  if constexpr (CLUSTER_BLOCKS == 1) block_barrier();
  else cluster_barrier();
}

PG_KERNEL(THREADS) PG_CLUSTER void portable_gemm(const __grid_constant__ SpecialisedArguments args) {
  // Taken from lane 0 so that the compiler knows it to be the same throughout a warp.
  const u32 warp = __shfl_sync(~0u, thread_index() / WAVE, 0), lane = thread_index() % WAVE;
  if (thread_index() == 0) {
    prefetch_tensor_map(args.a);
    prefetch_tensor_map(args.b);
    if (STORES_BY_TENSOR_MAP) prefetch_tensor_map(args.d);
    for (int stage = 0; stage < STAGES; ++stage) {
      init_barrier(full_barrier(stage), 1);
      init_barrier(empty_barrier(stage), CONSUMER_WARPS * CLUSTER_BLOCKS);
    }
    fence_for_copy_engine();
  }
  meet();

  // Three warpgroups start with 168 registers a thread; the consumers need the producer's too.
  if (warp < 4) {
    if constexpr (WARPS_M == 2) give_up_registers<40>();
    if (thread_index() == 0) produce(args);
  } else {
    if constexpr (WARPS_M == 2) take_registers<232>();
    consume(args, warp - 4, lane);
  }
  // A block must not end while another may still arrive at its barriers.
  if constexpr (CLUSTER_BLOCKS > 1) cluster_barrier();
}
