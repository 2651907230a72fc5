// The specialised pipeline's way out. Each warp passes its 16 rows through shared memory in pieces
// of 128 bytes a row. TMA stores a piece while the warp prepares the next, or goes on to the next
// tile. TMA would store too much of a last piece that the tile's width or a group's end cuts
// short, so the lanes store that one. A result that does not suit pieces is stored straight from
// registers.

// A thread's values in 16 rows of COLUMNS, as a Spread for the epilogue.
template <class Mma, int COLUMNS>
struct Piece {
  static constexpr int COUNT = COLUMNS / Mma::N * Mma::SUMS;
  static constexpr bool ALONG_ROW = true;
  static PG_CONSTEXPR int row(int i) { return Mma::sum_m(0, i % Mma::SUMS); }
  static PG_CONSTEXPR int column(int i) {
    return i / Mma::SUMS * Mma::N + Mma::sum_n(0, i % Mma::SUMS);
  }
};

template <class P, class Epilogue>
struct TileWriter {
  using Mma = typename P::Mma;
  using Result = typename Epilogue::Result;
  static constexpr int ROWS = P::STORE_ROWS, BUFFERS = P::STORE_BUFFERS;
  static constexpr int COLUMNS =
      P::STAGES_RESULT ? 128 / sizeof(Result) : smaller(P::WARP_N & -P::WARP_N, 32);
  static constexpr int PIECES_N = (P::WARP_N + COLUMNS - 1) / COLUMNS, SHORT = P::WARP_N % COLUMNS;
  static constexpr int PIECES = P::WARP_M / Mma::M * PIECES_N;
  using Spread = Piece<Mma, COLUMNS>;
  static constexpr int COUNT = Spread::COUNT;
  // A rolled loop compiles sooner, but copies each piece's sums. Three consumers have no registers
  // for the wide pieces of a pair.
  static constexpr bool IS_CROWDED = P::CONSUMERS == 3 && P::PLANES == 2 && P::STAGES_RESULT;
  static constexpr int UNROLLED_PIECES = IS_CROWDED ? PIECES : 1;

  const TensorMap& map;
  const Epilogue& epilogue;
  u32 warp, lane;  // `warp` counts the consumers' warps.
  u32 boxes_stored = 0;

  PG_DEVICE u32 first_row() const {
    return warp / 4 % P::WARPS_M * P::WARP_M + Mma::sum_m(warp % 4 * WAVE, 0);
  }

  PG_DEVICE s64 m(const Work& work) const { return end_of_m<P>(epilogue.args, work); }
  PG_DEVICE s64 n(const Work& work) const { return end_of_n<P>(epilogue.args, work); }

  // All blocks reach their epilogues together, so a residual that was read only then would keep
  // them waiting for memory, which has little to do while they multiply.
  PG_DEVICE void prefetch_inputs(const Work& work) const {
    epilogue.visit_whole_inputs([&](const Matrix& input, int element_bytes) {
      const int line = 128 / element_bytes, lines = (P::WARP_N + line - 1) / line;
      PG_ROLLED for (u32 i = lane / ROWS; i < P::WARP_M / Mma::M * lines; i += WAVE / ROWS) {
        const Place place = {work.result_batch, work.inner_batch,
                             work.m + first_row() + i / lines * Mma::M + lane % ROWS,
                             work.n + i % lines * line};
        const bool exists = place.row < m(work) && place.column < n(work);
        if (exists && input.address) prefetch_to_l2(input.at(place));
      }
    });
  }

  PG_DEVICE int buffer(u32 turn) const {
    return P::OFFSET + P::STAGES * P::STAGE_BYTES + (warp * BUFFERS + turn % BUFFERS) * ROWS * 128;
  }

  PG_DEVICE void write_tile(const GroupAccumulator<P>& sums, const Work& work) {
    if constexpr (P::COLUMN_RUN) write_by_columns(sums, work);
    else write_by_rows(sums, work);
  }

  // For a column-major result. The sums pass through both buffers, a few columns at a time, so that
  // a lane gets a run of neighbours from one column.
  PG_DEVICE void write_by_columns(const GroupAccumulator<P>& sums, const Work& work) const {
    using Total = typename P::Total;
    constexpr int RUN = P::COLUMN_RUN, WIDTH = smaller<int>(RUN, 16 / sizeof(Total));
    constexpr int LINES = 32 / P::PLANES, PASSES_N = (P::WARP_N + LINES - 1) / LINES;
    const auto place = [&](u32 line, u32 row) {  // A vector's padding spreads the banks.
      return buffer(0) + line * (ROWS * sizeof(Total) + 16) + row * sizeof(Total);
    };
    PG_ROLLED for (u32 pass = 0; pass < sums.BANDS * PASSES_N; ++pass) {
      warp_barrier();
      PG_UNROLL for (int i = 0; i < sums.BANDS * sums.IN_BAND; ++i) {
        const int band = i / sums.IN_BAND, at = i % sums.IN_BAND, column = Spread::column(at);
        // Indexing by `pass` instead would move the sums out of registers.
        if (band * PASSES_N + column / LINES != pass) continue;
        const u32 line = Mma::sum_n(lane, 0) + column % LINES;
        store_shared(place(line, Mma::sum_m(lane, 0) + Spread::row(at)), pack_of(sums.at(band, at)));
      }
      warp_barrier();
      PG_UNROLL_BY(2) for (u32 run = 0; run < LINES * ROWS / RUN; run += WAVE) {
        const u32 line = (run + lane) / (ROWS / RUN), row = lane % (ROWS / RUN) * RUN;
        const u32 column = pass % PASSES_N * LINES + line;
        const Place at = {work.result_batch, work.inner_batch,
                          work.m + first_row() + pass / PASSES_N * Mma::M + row, work.n + column};
        if (column >= P::WARP_N || at.row >= m(work) || at.column >= n(work)) continue;
        Values<Total, RUN> values;
        PG_UNROLL for (int i = 0; i < RUN; i += WIDTH) {
          const auto part = load_shared<Total, WIDTH>(place(line, row + i));
          PG_UNROLL for (int j = 0; j < WIDTH; ++j) values[i + j] = part.get(j);
        }
        finish_run</*ALONG_ROW=*/false>(epilogue, values, at);
      }
    }
  }

  PG_DEVICE void write_by_rows(const GroupAccumulator<P>& sums, const Work& work) {
    const s64 m = this->m(work), n = this->n(work);
    PG_UNROLL_BY(UNROLLED_PIECES) for (u32 piece = 0; piece < PIECES; ++piece) {
      const Place corner = {work.result_batch, work.inner_batch,
                            work.m + first_row() + piece / PIECES_N * Mma::M,
                            work.n + piece % PIECES_N * COLUMNS};
      if (corner.row >= m || corner.column >= n) continue;
      const Place own = {corner.outer_batch, corner.inner_batch, corner.row + Mma::sum_m(lane, 0),
                         corner.column + Mma::sum_n(lane, 0)};
      const int width = SHORT && piece % PIECES_N == PIECES_N - 1 ? SHORT : COLUMNS;
      const Site<Spread> site = {own, within(m - own.row, ROWS), within(n - own.column, width)};
      const auto values = epilogue.compute(site, choose(sums, piece));
      if constexpr (!P::STAGES_RESULT) epilogue.write(site, values);
      else write_piece(convert_all<Result, COUNT>(values.each), work, corner, width);
    }
  }

  // Indexing by `piece` instead would move the sums out of registers.
  static PG_DEVICE auto choose(const GroupAccumulator<P>& sums, u32 piece) {
    Values<typename P::Total, COUNT> chosen;
    PG_UNROLL for (int p = 0; p < PIECES; ++p) {
      if (p != 0 && p != piece) continue;
      PG_UNROLL for (int i = 0; i < COUNT; ++i) {
        const int at = p % PIECES_N * COUNT + i;
        if (at < sums.IN_BAND) chosen[i] = sums.at(p / PIECES_N, at);
      }
    }
    return chosen;
  }

  PG_DEVICE void write_piece(const Pack<Result, COUNT>& values, const Work& work,
                             const Place& corner, int width) {
    const int buffer = this->buffer(boxes_stored);
    if (P::STORES_BY_TENSOR_MAP) wait_for_stores<BUFFERS - 1>();
    warp_barrier();
    stage(buffer, values);
    const bool is_whole = width == COLUMNS && (!P::CUT || corner.row + ROWS <= m(work));
    if (P::STORES_BY_TENSOR_MAP && is_whole) {
      ++boxes_stored;
      fence_for_tma();
      warp_barrier();
      const Box box = {s32(corner.column), s32(corner.row), P::CUT ? 0 : s32(corner.inner_batch),
                       s32(corner.outer_batch)};
      if (elect_one()) store_box(map, box, buffer);
    } else {
      warp_barrier();
      store_by_lanes(buffer, work, corner, width);
    }
  }

  // TMA's 128-byte swizzle.
  static PG_DEVICE u32 offset(u32 row, u32 column) {
    return row * 128 + (column * u32(sizeof(Result)) ^ row % 8 * 16);
  }

  PG_DEVICE void stage(int buffer, const Pack<Result, COUNT>& values) const {
    if constexpr (sizeof(Result) == 2) {
      PG_UNROLL for (int i = 0; i < COUNT; i += 8) {
        const u32 column = Spread::column(i) + lane / 16 * 8;
        store_matrices(buffer + offset(lane % 16, column), values.words + i / 2);
      }
    } else {
      PG_UNROLL for (int i = 0; i < COUNT; i += 2) {
        const u32 row = Mma::sum_m(lane, 0) + Spread::row(i);
        const u32 column = Mma::sum_n(lane, 0) + Spread::column(i);
        store_shared(buffer + offset(row, column), values.template part<2>(i));
      }
    }
  }

  // For what TMA cannot store: each lane stores RUN neighbours from every row.
  PG_DEVICE void store_by_lanes(int buffer, const Work& work, const Place& corner, int width) const {
    constexpr int RUN = smaller(Epilogue::RESULT_WIDTH, COLUMNS / WAVE);
    const auto d = epilogue.result();
    // Where rows lie unevenly, each lane finds the way from one to the next, and tells the others.
    constexpr bool IS_EVEN = same_type<decltype(d), const Matrix>;
    const u32 own_step = d.rows_down(corner.row + lane % ROWS, 1);
    const int rows = within(m(work) - corner.row, ROWS);
    PG_UNROLL for (int start = 0; start < COLUMNS; start += WAVE * RUN) {
      const u32 column = start + lane * RUN;
      const bool is_inside = column < within(n(work) - corner.column, width);
      if (IS_EVEN && !is_inside) break;
      Pack<Result, RUN> values[ROWS];
      PG_UNROLL for (int row = 0; row < ROWS; ++row) {
        values[row] = load_shared<Result, RUN>(buffer + offset(row, column));
      }
      char* address = d.at(corner) + column * d.strides.column;
      PG_UNROLL for (int row = 0; row < ROWS; ++row) {
        if (is_inside && row < rows) store_global(address, values[row]);
        address += (IS_EVEN ? 1 : shuffle(own_step, row)) * d.strides.row;
      }
    }
  }

  // Shared memory must outlive the stores that read it.
  PG_DEVICE void finish() const {
    if (P::STORES_BY_TENSOR_MAP) wait_for_stores<0>();
  }
};
