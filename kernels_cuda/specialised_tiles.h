// Hopper's building blocks for the product whose traits are P: TMA fills a ring of stages, and a
// consumer warpgroup multiplies from it with wgmma.

// Shared memory holds the stages, then any buffers of the result, then these barriers.
template <class P>
struct Barriers {
  static PG_DEVICE int full(int stage) { return P::OFFSET + P::BARRIER_OFFSET + 16 * stage; }
  static PG_DEVICE int empty(int stage) { return full(stage) + 8; }
  static PG_DEVICE int turn(u32 consumer) { return full(P::STAGES) + 8 * consumer; }
};

// Loads one operand's tiles for a piece of work. A tile lies in shared memory as panels of OUTER rows
// by 128 bytes. SHARERS blocks need it; this one loads the rows of part `share` for all those in
// `ranks`. Each member of a pair has its maps.
//
// TMA takes longer to write zeros past the edge than to load, and what lies past m or n only reaches
// sums that are never stored. So that is left as it was: a K-major operand has a second map, whose
// box is just the rows of the matrix's last part.
template <class P, class Op, int SHARERS>
struct TileLoader {
  static constexpr int PANEL = 128 / sizeof(typename Op::Element), PANELS = Op::INNER / PANEL;
  static constexpr int ROWS = Op::OUTER / SHARERS;

  const TensorMap* maps;
  Box first;
  u32 share;
  u16 ranks;
  int panels, bytes;  // That this block loads of each member, and that it receives in all.

  PG_DEVICE TileLoader(const TensorMap* all_maps, const Place& strides, const Work& work, s32 mn,
                       s64 extent, u32 share, u16 ranks)
      : maps(all_maps), share(share), ranks(ranks) {
    // A tensor map has no zero strides: a broadcast batch is one matrix there.
    first = {Op::K_MAJOR ? 0 : mn, (Op::K_MAJOR ? mn : 0) + s32(share) * ROWS,
             strides.inner_batch ? s32(work.inner_batch) : 0,
             strides.outer_batch ? s32(work.outer_batch) : 0};
    if constexpr (Op::K_MAJOR) {
      panels = first.outer < extent ? PANELS : 0;
      bytes = Op::MEMBERS * PANELS * within(extent - mn, Op::OUTER) * 128;
      if (first.outer + ROWS > extent) maps += Op::MEMBERS;
    } else {
      panels = (within(extent - mn, Op::INNER) + PANEL - 1) / PANEL;
      bytes = Op::MEMBERS * panels * Op::OUTER * 128;
    }
  }

  PG_DEVICE void load(s32 k, int stage) const {
    PG_UNROLL for (int i = 0; i < Op::MEMBERS * PANELS; ++i) {
      if (i % PANELS >= panels) continue;
      Box box = first;
      box.inner += (Op::K_MAJOR ? k : 0) + i % PANELS * PANEL;
      box.outer += Op::K_MAJOR ? 0 : k;
      const int to = stage * P::STAGE_BYTES + Op::start(0) + (i * Op::OUTER + share * ROWS) * 128;
      if constexpr (SHARERS == 1) load_box(to, maps[i / PANELS], box, Barriers<P>::full(stage));
      else multicast_box(to, maps[i / PANELS], box, Barriers<P>::full(stage), ranks);
    }
  }
};

// Tells wgmma where the part of a tile that starts at (mn, k) lies. In either layout, 64 rows of A
// take 64 times 128 bytes.
template <class Op>
PG_DEVICE u64 describe(u32 tile, u32 mn, u32 k) {
  constexpr u64 SWIZZLE_128 = 1, EIGHT_ROWS = 8 * 128;
  constexpr u64 PANEL_BYTES = Op::K_MAJOR ? 0 : Op::OUTER * 128;
  const u32 bytes = k * sizeof(typename Op::Element);
  const u32 offset = mn * 128 + (Op::K_MAJOR ? bytes / 128 * Op::OUTER * 128 + bytes % 128 : k * 128);
  return SWIZZLE_128 << 62 | EIGHT_ROWS / 16 << 32 |
         tile + u32(PANEL_BYTES / 16 << 16 | offset / 16);
}

// wgmma takes addresses in units of 16 bytes, from registers that a whole warp shares. Taking them
// from lane 0 tells the compiler that they are such, so that it moves them there once for each
// stage.
template <class P>
struct StageAddress {
  u32 a, b;

  PG_DEVICE StageAddress(int stage, u32 row) {
    // Only the low 18 bits are the address within this block; higher ones name the block.
    const u32 start = (shared_address(0) & 0x3ffff) + stage * P::STAGE_BYTES;
    b = shuffle((start + P::B::start(0)) / 16, 0);
    a = P::WARPS_M == 1 ? b - (P::B::start(0) - P::A::start(0)) / 16
                        : shuffle((start + P::A::start(0) + row * 128) / 16, 0);
  }
};

// A consumer's sums: for each 64 rows, each plane's. One instruction spans both members of a pair
// for B, since their tiles lie side by side.
template <class P>
struct GroupAccumulator {
  using Mma = typename P::Mma;
  static constexpr int BANDS = P::WARP_M / Mma::M, IN_BAND = P::WARP_N / Mma::N * Mma::SUMS;

  typename Mma::Sum registers[BANDS * P::PLANES * IN_BAND];

  // Where sum e of the instruction's tile (i, j) lies, for a thread of the warpgroup.
  static PG_DEVICE u32 row(u32 thread, int i, int e) { return i * Mma::M + Mma::sum_m(thread, e); }
  static PG_DEVICE u32 column(u32 thread, int j, int e) {
    return j * Mma::N + Mma::sum_n(thread, e);
  }

  PG_DEVICE typename P::Total at(int band, int i) const {
    const auto* sums = registers + band * P::PLANES * IN_BAND;
    if constexpr (P::PLANES == 2) return {sums[i], sums[IN_BAND + i]};
    else return sums[i];
  }

  // Issues one instruction along k for each band.
  PG_DEVICE void multiply(StageAddress<P> stage, int a_k, int b_k, bool accumulate) {
    PG_UNROLL for (int i = 0; i < BANDS * P::A::MEMBERS; ++i) {
      const int row = i % P::A::MEMBERS * P::TILE_M + i / P::A::MEMBERS * Mma::M;
      Mma::multiply(registers + i * P::B::MEMBERS * IN_BAND,
                    describe<typename P::A>(stage.a, row, a_k),
                    describe<typename P::B>(stage.b, 0, b_k), accumulate);
    }
  }

  PG_DEVICE void pin_all() {
    PG_UNROLL for (int i = 0; i < BANDS * P::PLANES * IN_BAND; ++i) pin(registers[i]);
  }

  PG_DEVICE void finish_multiplies() {
    wait_for_multiplies<0>();
    pin_all();
  }
};

// Every producer in the cluster may write to this block's stage, so each must hear that it is free.
template <class P>
PG_DEVICE void release(int stage, u32 lane) {
  if (lane >= P::CLUSTER_M * P::CLUSTER_N) return;
  if constexpr (P::CLUSTER_M * P::CLUSTER_N == 1) arrive(Barriers<P>::empty(stage));
  else arrive_in_block(Barriers<P>::empty(stage), lane);
}

// One stage's multiplies stay in flight while the next stage's are issued. Returns the last stage,
// which is still in use.
template <class P>
PG_DEVICE int multiply_tile(GroupAccumulator<P>& sums, Ring<P::STAGES>& ring, int steps, u32 row,
                            u32 lane) {
  int in_use = -1;
  sums.pin_all();  // Or the compiler may hold them as integers, and copy them while wgmma runs.
  PG_ROLLED for (int step = 0; step < steps; ++step, ring.advance()) {
    const StageAddress<P> stage(ring.stage, row);
    wait_for_phase(Barriers<P>::full(ring.stage), ring.lap);
    begin_multiplies();
    PG_UNROLL for (int k = 0; k < P::TILE_K; k += P::Mma::K) {
      sums.multiply(stage, k, k, /*accumulate=*/k > 0 || step > 0);
    }
    commit_multiplies();
    wait_for_multiplies<1>();
    if (step > 0) release<P>(in_use, lane);
    in_use = ring.stage;
  }
  return in_use;
}

// A stage's rows hold high parts and then low parts. The small terms come first, and the running
// sum stays outside the tensor core, which truncates as it adds.
template <class P>
PG_DEVICE void multiply_tile_in_three_passes(GroupAccumulator<P>& sums, Ring<P::STAGES>& ring,
                                             int steps, u32 row, u32 lane) {
  constexpr int LOW = P::TILE_K / 2, COUNT = sizeof(sums) / sizeof(f32);
  GroupAccumulator<P> product = {};
  sums = {};
  PG_ROLLED for (int step = 0; step < steps; ++step, ring.advance()) {
    const StageAddress<P> stage(ring.stage, row);
    wait_for_phase(Barriers<P>::full(ring.stage), ring.lap);
    begin_multiplies();
    PG_UNROLL for (int pass = 0; pass < 3; ++pass) {
      PG_UNROLL for (int k = 0; k < LOW; k += P::Mma::K) {
        product.multiply(stage, k + LOW * (pass == 0), k + LOW * (pass == 1), pass + k > 0);
      }
    }
    commit_multiplies();
    product.finish_multiplies();
    release<P>(ring.stage, lane);
    PG_UNROLL for (int i = 0; i < COUNT; ++i) sums.registers[i] += product.registers[i];
  }
}
