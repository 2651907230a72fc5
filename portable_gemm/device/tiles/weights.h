// Brings the weights W from global memory to the instruction with no stop in shared memory: no other
// warp wants them, and they are stored in the order in which lanes do.
//
// Each 64 bytes of a row are four quarters. Lanes that share a row in the instruction's layout share
// the quarters out, and the other operand's fragments are loaded in the order of k that follows.

template <class W>
struct Weights {
  using C = typename W::Coding;
  using Decoder = typename C::Decoder;
  using Input = Pack<typename W::Input, W::ELEMENTS>;
  static constexpr int ROWS = W::TILES * W::OWN_ROWS, PER_WORD = 32 / Decoder::BITS;
  static constexpr int IN_64_BYTES = 16 * PER_WORD, VECTORS = STEP / IN_64_BYTES * W::QUARTERS;
  using Zeros = BlockReader<C, typename C::Zero, W::MEMBERS, ROWS>;

  struct Step {
    Pack<u32, 4> codes[W::MEMBERS][ROWS][VECTORS];
    typename Zeros::Step zeros;
  };

  RowReader<W::MEMBERS, ROWS> rows;
  Zeros zeros;
  u32 quarter;  // This lane's first.

  struct RowOf {
    u32 first;
    PG_DEVICE u32 operator()(int i) const {
      return first + i / W::OWN_ROWS * W::TILE_ROWS + W::own_row(i % W::OWN_ROWS);
    }
  };

  // `row` is the warp's first in the tile.
  template <class Arguments>
  PG_DEVICE Weights(const Arguments& args, const TileRows& tile, u32 row, u32 lane)
      : rows(W::codes(args), W::row_stride(args), tile, RowOf{row + W::lane_row(lane)}),
        zeros(C::zeros(args), tile, RowOf{row + W::lane_row(lane)}),
        quarter(W::lane_k(lane) / C::RUN) {}

  static PG_DEVICE Pack<u32, 4> read(const char* address, bool valid) {
    Pack<u32, 4> vector = {};
#ifdef PG_STREAMING_LOAD
    if constexpr (W::QUARTERS == 1) {  // Else the lane's next load wants the rest of the sector.
      load_streaming(vector.words, address, valid);
      return vector;
    }
#endif
    if (valid) vector = load_global<u32, 4>(address);
    return vector;
  }

  PG_DEVICE const char* address(int member, int row, int vector, u32 k) const {
    const u32 own = vector / W::QUARTERS * 64 + vector % W::QUARTERS * 16;
    return rows.at(member, row, k / 8 * Decoder::BITS + quarter * 16) + own;
  }

  // Narrow codes come in whole steps. A row of bytes may end after any vector, and then gives zeros.
  PG_DEVICE Step load(u32 k, u32 end) const {
    Step step = {};
    PG_UNROLL for (int i = 0; i < W::MEMBERS * ROWS * VECTORS; ++i) {
      const int member = i / VECTORS / ROWS, row = i / VECTORS % ROWS, vector = i % VECTORS;
      const u32 first = k + vector / W::QUARTERS * 64 + (quarter + vector % W::QUARTERS) * 16;
      step.codes[member][row][vector] =
          read(address(member, row, vector, k), Decoder::BITS < 8 || first < end);
    }
    if constexpr (C::HAS_ZEROS) step.zeros = zeros.load(k);
    return step;
  }

  PG_DEVICE void prefetch(u32 k) const {
    PG_UNROLL for (int i = 0; i < W::MEMBERS * ROWS * VECTORS; i += W::QUARTERS) {
      prefetch_weights(address(i / VECTORS / ROWS, i / VECTORS % ROWS, i % VECTORS, k));
    }
  }

  // Stands for a Fragment that starts `k` into the step.
  struct Decoded {
    using Input = Weights::Input;
    const Step& held;
    u32 k;

    PG_DEVICE Input input(int member, int tile, int step) const {
      using T = typename W::Input;
      constexpr int TOGETHER = 4 / sizeof(T);  // Neighbours along k, which share a register.
      Input result = {};
      PG_UNROLL for (int e = 0; e < W::ELEMENTS; e += TOGETHER) {
        // How many of the lane's own k come before this one, and of its quarter's.
        const u32 own = k * W::QUARTERS / 4 + step * W::ELEMENTS / W::OWN_ROWS + W::element_k(e);
        const u32 i = own / (C::RUN * W::QUARTERS) * C::RUN + own % C::RUN;
        const int vector = i / (4 * PER_WORD) * W::QUARTERS + own / C::RUN % W::QUARTERS;
        const int row = tile * W::OWN_ROWS + W::element_row(e);
        const u32 word = held.codes[member % W::MEMBERS][row][vector].words[i / PER_WORD % 4];
        if constexpr (sizeof(T) == 1) {
          result.words[e / 4] = same_type<T, e4m3fnuz> ? as_fnuz(word) : word;
        } else {
          const int zero = C::HAS_ZEROS ? held.zeros.at(member, row, k) : C::ZERO;
          const auto two = Decoder::template two<T>(word, i % PER_WORD / 2, zero);
          if constexpr (TOGETHER == 2) result.put(e, two);
          else result.put(e, two.get(i % 2));
        }
      }
      return result;
    }
  };
};
