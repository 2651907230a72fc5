// The specialised pipeline's way out. Each warp passes its 16 rows through shared memory in pieces
// of 128 bytes a row. The copy engine stores a piece while the warp prepares the next, or goes on
// to the next tile.

struct SpecialisedArguments {
  TensorMap a, b, d;  // d is used only if STORES_BY_TENSOR_MAP.
  Arguments common;
};

constexpr int CONSUMER_WARPS = WARPS_M * 4;
constexpr int TILES_M = WARP_M / INSTRUCTION_M;
constexpr int TILE_SUMS = WARP_N / INSTRUCTION_N * SUMS;
using ConsumerSums = Sum[TILES_M * TILE_SUMS];

constexpr int PIECE_COLUMNS = 128 / sizeof(Result);
constexpr int PIECE_BYTES = STORE_ROWS * 128;
constexpr int PIECES_N = WARP_N / PIECE_COLUMNS;
constexpr int STORE_OFFSET = STAGES * STAGE_BYTES;
constexpr int STORE_END = STORE_OFFSET + CONSUMER_WARPS * STORE_BUFFERS * PIECE_BYTES;

// A thread's values in one piece, as a Spread for the epilogue.
struct Piece {
  static constexpr int COUNT = PIECE_COLUMNS / INSTRUCTION_N * SUMS, RUN = 2;
  static constexpr bool ALONG_ROW = true;
  static PG_CONSTEXPR int row(int i) { return sum_m(0, i % SUMS); }
  static PG_CONSTEXPR int column(int i) { return i / SUMS * INSTRUCTION_N + sum_n(0, i % SUMS); }
};

// The copy engine's 128-byte swizzle.
PG_DEVICE u32 piece_offset(u32 row, u32 column) {
  return row * 128 + (column * u32(sizeof(Result)) ^ row % 8 * 16);
}

PG_DEVICE void stage_piece(int buffer, const Pack<Result, Piece::COUNT>& values, u32 lane) {
  if constexpr (sizeof(Result) == 2) {
    PG_UNROLL for (int i = 0; i < Piece::COUNT; i += 8) {
      const u32 offset = piece_offset(lane % 16, Piece::column(i) + lane / 16 * 8);
      store_matrices(buffer + offset, values.words + i / 2);
    }
  } else {
    PG_UNROLL for (int i = 0; i < Piece::COUNT; i += 2) {
      const u32 row = sum_m(lane, 0) + Piece::row(i), column = sum_n(lane, 0) + Piece::column(i);
      store_shared(buffer + piece_offset(row, column), values.part<2>(i));
    }
  }
}

// For a result that the copy engine cannot address: neighbouring lanes store neighbouring elements.
PG_DEVICE void store_piece_by_lanes(const Arguments& args, const Place& corner, int buffer, u32 lane) {
  char* first = args.d + args.d_strides.offset(corner.outer_batch, corner.inner_batch, corner.m, corner.n);
  const u32 rows = within(args.m - corner.m, STORE_ROWS);
  const u32 columns = within(args.n - corner.n, PIECE_COLUMNS);
  PG_UNROLL for (int start = 0; start < STORE_ROWS * PIECE_COLUMNS; start += WAVE) {
    const u32 row = RESULT_ROW_MAJOR ? start / PIECE_COLUMNS : lane % STORE_ROWS;
    const u32 column = RESULT_ROW_MAJOR ? start % PIECE_COLUMNS + lane : (start + lane) / STORE_ROWS;
    const auto value = load_shared<Result, 1>(buffer + piece_offset(row, column));
    if (row < rows && column < columns) {
      store_global(first + args.d_strides.offset(0, 0, row, column), value);
    }
  }
}

struct TileWriter {
  const SpecialisedArguments& args;
  const Epilogue& epilogue;
  u32 warp, lane;  // `warp` counts the consumers' warps.
  u32 pieces_written = 0;

  PG_DEVICE void write_tile(const ConsumerSums& sums, const Work& work) {
    const u32 first_row = warp / 4 * WARP_M + sum_m(warp % 4 * WAVE, 0);
    PG_ROLLED for (u32 piece = 0; piece < TILES_M * PIECES_N; ++piece) {
      Sum chosen[Piece::COUNT];
      PG_UNROLL for (int p = 0; p < TILES_M * PIECES_N; ++p) {
        // Indexing by `piece` instead would move the sums out of registers.
        if (p != 0 && p != piece) continue;
        PG_UNROLL for (int i = 0; i < Piece::COUNT; ++i) {
          chosen[i] = sums[p * Piece::COUNT + i];
        }
      }
      const s64 m = work.m + first_row + piece / PIECES_N * INSTRUCTION_M;
      const s64 n = work.n + piece % PIECES_N * PIECE_COLUMNS;
      const Place own = {work.outer_batch, work.inner_batch, m + sum_m(lane, 0), n + sum_n(lane, 0)};
      Compute values[Piece::COUNT];
      epilogue.compute<Piece>(values, chosen, own);
      write_piece(convert_all<Result>(values), {work.result_batch, work.inner_batch, m, n});
    }
  }

  PG_DEVICE void write_piece(const Pack<Result, Piece::COUNT>& values, const Place& corner) {
    const int buffer = STORE_OFFSET + (warp * STORE_BUFFERS + pieces_written++ % STORE_BUFFERS) * PIECE_BYTES;
    if (STORES_BY_TENSOR_MAP && lane == 0) wait_for_stores<STORE_BUFFERS - 1>();
    warp_barrier();
    stage_piece(buffer, values, lane);
    if constexpr (STORES_BY_TENSOR_MAP) {
      fence_for_copy_engine();
      warp_barrier();
      const Box box = {s32(corner.n), s32(corner.m), s32(corner.inner_batch), s32(corner.outer_batch)};
      if (lane == 0) store_box(args.d, box, buffer);
    } else {
      warp_barrier();
      store_piece_by_lanes(args.common, corner, buffer, lane);
    }
  }

  // Shared memory must outlive the stores that read it.
  PG_DEVICE void finish() const {
    if (STORES_BY_TENSOR_MAP && lane == 0) wait_for_stores<0>();
  }
};
