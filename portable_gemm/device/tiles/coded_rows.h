// Reads a lane's own rows of a quantised operand straight from global memory. Here a row is one of
// A's, or a column of B: what runs along k.

constexpr u32 STEP = 128;  // Of k.

// Where a block's tile starts among an operand's rows, and how many rows that has.
struct TileRows {
  const Work& work;
  u32 first, count;
};

// ROWS rows of each member of a matrix that has one row for every SHARING of the operand's. Offsets
// from the tile's first row take 32 bits, as the planner has checked.
template <int MEMBERS, int ROWS, u32 SHARING = 1>
struct RowReader {
  const char* origin;
  s64 to_second;
  u32 offsets[ROWS];

  // Rows past the edge repeat the last one, which spares every load a test. Their sums are dropped.
  template <class RowOf>
  PG_DEVICE RowReader(const Matrix& matrix, s64 stride, const TileRows& tile, RowOf row_of)
      : to_second(matrix.to_second) {
    const u32 last = tile.count - 1, first = smaller(tile.first, last) / SHARING;
    origin = matrix.at({tile.work.outer_batch, tile.work.inner_batch}) + first * stride;
    PG_UNROLL for (int i = 0; i < ROWS; ++i) {
      offsets[i] = (smaller(tile.first + row_of(i), last) / SHARING - first) * u32(stride);
    }
  }

  PG_DEVICE const char* at(int member, int row, u32 bytes) const {
    return origin + member * to_second + (offsets[row] + bytes);
  }
};

// Likewise for the scales or the zeros of the coding C. A step has one in each row, or neighbours.
template <class C, class T, int MEMBERS, int ROWS, u32 BLOCK = C::BLOCK, u32 SHARING = C::BLOCK_ROWS>
struct BlockReader {
  static constexpr int IN_STEP = BLOCK && BLOCK < STEP ? STEP / BLOCK : 1;
  static constexpr int WIDTH = smaller<int>(IN_STEP, 16 / sizeof(T));

  struct Step {
    Pack<T, IN_STEP> of_rows[MEMBERS][ROWS];

    PG_DEVICE T at(int member, int row, u32 k) const {
      return of_rows[member % MEMBERS][row].get(k * IN_STEP / STEP);
    }
  };

  RowReader<MEMBERS, ROWS, SHARING> rows;
  u32 block_stride;

  template <class RowOf>
  PG_DEVICE BlockReader(const Matrix& matrix, const TileRows& tile, RowOf row_of)
      : rows(matrix, matrix.strides.row, tile, row_of), block_stride(matrix.strides.column) {}

  PG_DEVICE const char* at(int member, int row, u32 k) const {
    return rows.at(member, row, BLOCK ? k / larger(BLOCK, 1u) * block_stride : 0);
  }

  PG_DEVICE Step load(u32 k) const {
    Step step = {};
    PG_UNROLL for (int i = 0; i < MEMBERS * ROWS; ++i) {
      PG_UNROLL for (int first = 0; first < IN_STEP; first += WIDTH) {
        const char* address = at(i / ROWS, i % ROWS, k) + first * sizeof(T);
        step.of_rows[i / ROWS][i % ROWS].put(first, load_global<T, WIDTH>(address));
      }
    }
    return step;
  }
};
