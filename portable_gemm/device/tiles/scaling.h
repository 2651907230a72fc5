// Scales are applied to sums, in f32: each group of k is summed on its own, scaled, and added to the
// whole. That also keeps long sums from an fp8 instruction, which drops their low bits.

// The traits of a product's scaled sums.
template <class P>
struct InFloat : P {
  struct Mma : P::Mma { using Sum = f32; using Register = f32; };
};

// One operand's scales for a lane's sums. Op::ROWS_IN_SUMS of its rows meet in a lane's part of each
// of the instruction's tiles, and Op::row_of_sum says which one a sum has.
template <class Op>
struct Scales {
  using C = typename Op::Coding;
  static constexpr int ALL_ROWS = Op::TILES * Op::ROWS_IN_SUMS;
  static constexpr bool BY_GROUPS = C::HAS_SCALES && C::BLOCK;
  // If a warp's rows all lie in one block, one load serves them.
  static constexpr int ROWS = C::BLOCK_ROWS % (Op::TILES * Op::TILE_ROWS) ? ALL_ROWS : 1;
  using Reader = BlockReader<C, typename C::Scale, Op::MEMBERS, ROWS>;
  using TensorReader = BlockReader<C, f32, Op::MEMBERS, ALL_ROWS, 0, 1>;

  static PG_CONSTEXPR int index(int tile, int e) { return tile * Op::ROWS_IN_SUMS + Op::row_of_sum(e); }

  // Those that change along k, for one step.
  struct Step {
    typename Reader::Step scales;

    PG_DEVICE f32 at(int member, int tile, int e, u32 k) const {
      if constexpr (BY_GROUPS) return value_of_scale(scales.at(member, index(tile, e) % ROWS, k));
      else return 1;
    }

    PG_DEVICE Step of_lane(u32 lane) const {
      Step theirs = *this;
      PG_UNROLL for (int i = 0; i < BY_GROUPS * Op::MEMBERS * ROWS; ++i) {
        PG_UNROLL for (u32& word : theirs.scales.of_rows[i / ROWS][i % ROWS].words) {
          word = shuffle(word, lane);
        }
      }
      return theirs;
    }
  };

  // Those that do not.
  struct Last {
    typename Reader::Step scales;
    typename TensorReader::Step of_tensor;

    PG_DEVICE f32 applied_to(f32 sum, int member, int tile, int e) const {
      if constexpr (same_type<typename Op::Element, e4m3fnuz>) sum *= 2;
      if constexpr (C::HAS_SCALES && !BY_GROUPS) {
        const f32 scale = value_of_scale(scales.at(member, index(tile, e) % ROWS, 0));
        sum = C::DIVIDES ? sum / scale : sum * scale;
      }
      return C::HAS_TENSOR_SCALE ? sum * of_tensor.at(member, index(tile, e), 0) : sum;
    }
  };

  struct RowOf {
    u32 first;
    PG_DEVICE u32 operator()(int i) const {
      return first + i / Op::ROWS_IN_SUMS * Op::TILE_ROWS + Op::own_row_in_sums(i % Op::ROWS_IN_SUMS);
    }
  };

  Reader reader;
  TensorReader tensor_reader;

  // `row` is that of the lane's first sum, in the tile.
  template <class Arguments>
  PG_DEVICE Scales(const Arguments& args, const TileRows& tile, u32 row)
      : reader(C::scales(args), tile, RowOf{row}),
        tensor_reader(C::tensor_scale(args), tile, RowOf{row}) {}

  PG_DEVICE Step load(u32 k) const { return BY_GROUPS ? Step{reader.load(k)} : Step{}; }

  PG_DEVICE Last load_last() const {
    Last last = {};
    if (C::HAS_SCALES && !BY_GROUPS) last.scales = reader.load(0);
    if (C::HAS_TENSOR_SCALE) last.of_tensor = tensor_reader.load(0);
    return last;
  }
};

// Both operands'. A sum is named by its plane, its instruction's tile (i, j), and its number e there.
template <class P>
struct BothScales {
  using A = Scales<typename P::A>;
  using B = Scales<typename P::B>;

  struct Step {
    typename A::Step a;
    typename B::Step b;

    PG_DEVICE f32 at(int plane, int i, int j, int e, u32 k) const {
      return a.at(plane, i, e, k) * b.at(plane, j, e, k);
    }
  };

  struct Last {
    typename A::Last a;
    typename B::Last b;

    PG_DEVICE f32 applied_to(f32 sum, int plane, int i, int j, int e) const {
      return b.applied_to(a.applied_to(sum, plane, i, e), plane, j, e);
    }
  };

  A a;
  B b;

  // The warp's tile starts at (m, n) in the block's.
  template <class Arguments>
  PG_DEVICE BothScales(const Arguments& args, const Work& work, u32 m, u32 n, u32 lane)
      : a(args, {work, u32(work.m), u32(end_of_m<P>(args, work))}, m + P::Mma::sum_m(lane, 0)),
        b(args, {work, u32(work.n), u32(end_of_n<P>(args, work))}, n + P::Mma::sum_n(lane, 0)) {}

  PG_DEVICE Step load(u32 k) const { return {a.load(k), b.load(k)}; }
  PG_DEVICE Last load_last() const { return {a.load_last(), b.load_last()}; }
};
