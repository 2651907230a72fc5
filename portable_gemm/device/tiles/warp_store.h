// The warp loop's way out. Sums pass through shared memory, a few lines at a time, so that a lane
// gets neighbouring elements to store whatever the instruction's layout is. A line is a row of a
// row-major result, or a column of a column-major one.

template <class P>
struct WarpStore {
  using Total = typename P::Total;
  using Mma = typename P::Mma;
  static constexpr bool BY_ROWS = P::RESULT_ROW_MAJOR;
  static constexpr u32 RUN = P::RESULT_RUN, RUNS_IN_LINE = (BY_ROWS ? P::WARP_N : P::WARP_M) / RUN;
  static constexpr u32 LINES = BY_ROWS ? Mma::M : Mma::N, APART = LINES / P::LINES_TOGETHER;
  static constexpr int WARP_LINES = BY_ROWS ? P::WARP_M : P::WARP_N;

  // Where a line lies in the warp's tile.
  static PG_CONSTEXPR u32 position(u32 line) {
    return BY_ROWS ? P::A::position(line) : P::B::position(line);
  }

  // A lane takes the same run of several lines together. They share the work of finding addresses,
  // and their loads overlap.
  struct Spread {
    static constexpr int COUNT = P::LINES_TOGETHER * RUN;
    static constexpr bool ALONG_ROW = BY_ROWS;
    static PG_CONSTEXPR int row(int i) { return BY_ROWS ? position(i / RUN * APART) : i % RUN; }
    static PG_CONSTEXPR int column(int i) { return BY_ROWS ? i % RUN : position(i / RUN * APART); }
  };

  const WarpPlace<P>& warp;

  static PG_DEVICE int offset(u32 warp, u32 line, u32 along) {
    return P::OFFSET + (warp * LINES + line) * P::STAGING_PITCH + along * sizeof(Total);
  }

  PG_DEVICE void stage(const Accumulator<P>& sums, int pass) const {
    PG_UNROLL for (int i = 0; i < P::A::TILES; ++i) {
      PG_UNROLL for (int j = 0; j < P::B::TILES; ++j) {
        // Indexing by `pass` instead would move the sums out of registers.
        if ((BY_ROWS ? i : j) == pass) stage_tile(sums, i, j);
      }
    }
  }

  PG_DEVICE void stage_tile(const Accumulator<P>& sums, int i, int j) const {
    if constexpr (P::IS_OPAQUE) {
      const u32 along = BY_ROWS ? j * Mma::N : i * Mma::M;
      Mma::store(offset(warp.index, 0, along), sums.registers + sums.first(0, i, j));
    } else {
      PG_UNROLL for (int e = 0; e < Mma::SUMS; ++e) {
        const u32 line = BY_ROWS ? Mma::sum_m(warp.lane, e) : Mma::sum_n(warp.lane, e);
        const u32 along = BY_ROWS ? sums.column(warp.lane, j, e) : sums.row(warp.lane, i, e);
        store_shared(offset(warp.index, line, along), pack_of(sums.at(i, j, e)));
      }
    }
  }

  // Warps that share a tile and differ in k are added here, always in the same order.
  PG_DEVICE Values<Total, Spread::COUNT> gather(u32 line, u32 along) const {
    constexpr int WIDTH = smaller<int>(RUN, 16 / sizeof(Total));
    Values<Total, Spread::COUNT> sums;
    PG_UNROLL for (int k = 0; k < P::WARPS_K; ++k) {
      const u32 from = (k * P::WARPS_N + warp.n) * P::WARPS_M + warp.m;
      PG_UNROLL for (int i = 0; i < Spread::COUNT; i += WIDTH) {
        const auto part =
            load_shared<Total, WIDTH>(offset(from, line + i / RUN * APART, along + i % RUN));
        PG_UNROLL for (int j = 0; j < WIDTH; ++j) {
          sums[i + j] = k == 0 ? part.get(j) : add(part.get(j), sums[i + j]);
        }
      }
    }
    return sums;
  }

  template <class Epilogue>
  PG_DEVICE void store_lines(const Epilogue& epilogue, const Work& work, int pass) const {
    PG_ROLLED for (u32 run = warp.k * WAVE + warp.lane; run < APART * RUNS_IN_LINE;
                   run += P::WARPS_K * WAVE) {
      const u32 line = run / RUNS_IN_LINE, along = run % RUNS_IN_LINE * RUN;
      const u32 across = position(pass * LINES + line);
      const Place place = {work.result_batch, work.inner_batch,
                           work.m + warp.m * P::WARP_M + (BY_ROWS ? across : along),
                           work.n + warp.n * P::WARP_N + (BY_ROWS ? along : across)};
      const s64 rows = end_of_m<P>(epilogue.args, work) - place.row;
      const s64 columns = end_of_n<P>(epilogue.args, work) - place.column;
      if (rows <= 0 || columns <= 0) continue;
      const int lines = APART == LINES ? 1 : within(BY_ROWS ? rows : columns, WARP_LINES);
      const Site<Spread> site = {place, BY_ROWS ? lines : int(RUN), BY_ROWS ? int(RUN) : lines};
      epilogue.write(site, epilogue.compute(site, gather(line, along)));
    }
  }

  template <class Epilogue>
  PG_DEVICE void store(const Epilogue& epilogue, const Work& work,
                       const Accumulator<P>& sums) const {
    PG_STORE_PASSES for (int pass = 0; pass < WARP_LINES / LINES; ++pass) {
      block_barrier();  // The main loop, or the pass before, may still be reading this memory.
      stage(sums, pass);
      block_barrier();
      store_lines(epilogue, work, pass);
    }
  }
};
