// A warp's share of one operand for Op::STEPS instructions along k, loaded from shared memory.

template <class Op>
PG_CONSTEXPR u32 offset_of(u32 mn, u32 k) {
  return Op::K_MAJOR ? tile_offset<Op>(mn, k) : tile_offset<Op>(k, mn);
}

// Where this lane's first loads lie in a tile, for a warp whose part starts at (mn, k). A part that
// is 48 wide, say, may cross from one panel into the next, and then has several spans.
template <class Op>
struct LaneOffsets {
  u32 of_span[Op::SPANS];

  PG_DEVICE LaneOffsets(u32 lane, u32 mn, u32 k) {
    PG_UNROLL for (int span = 0; span < Op::SPANS; ++span) {
      of_span[span] = offset_of<Op>(mn + span * Op::SPAN + Op::lane_mn(lane), k + Op::lane_k(lane));
    }
  }
};

template <class Op>
struct Fragment {
  using T = typename Op::Element;
  using Input = Pack<typename Op::Input, Op::ELEMENTS>;
  static constexpr int COUNT = Op::TILES * Op::STEPS * Op::ELEMENTS;

  Pack<T, COUNT> loaded[Op::MEMBERS] = {};

  PG_DEVICE Fragment() {}

  // `stage` is in bytes.
  PG_DEVICE Fragment(int stage, const LaneOffsets<Op>& first, int k_start) {
    PG_UNROLL for (int member = 0; member < Op::MEMBERS; ++member) {
      PG_UNROLL for (int load = 0; load < COUNT / Op::VECTOR; ++load) {
        const u32 mn = Op::load_mn(load);
        const u32 step = offset_of<Op>(mn % Op::SPAN, k_start + Op::load_k(load));
        // Within a line the swizzle makes offsets combine by XOR. Whole lines add, which costs
        // nothing: the compiler folds them into the instruction.
        const u32 start = first.of_span[mn / Op::SPAN];
        const u32 offset = Op::IS_OPAQUE ? start + step : (start ^ step % 128) + step / 128 * 128;
        loaded[member].put(load * Op::VECTOR, read(stage + Op::start(member) + offset));
      }
    }
  }

  static PG_DEVICE Pack<T, Op::VECTOR> read(int offset) {
    if constexpr (Op::IS_OPAQUE) {
      return Op::load(offset);
    } else if constexpr (Op::BY_MATRIX) {
      Pack<T, Op::VECTOR> vector;
#if PG_LOAD_MATRIX
      load_matrices<!Op::K_MAJOR>(vector.words, offset);
#endif
      return vector;
    } else {
      return load_shared<T, Op::VECTOR>(offset);
    }
  }

  // The instruction's operand for one tile of the warp and one step along k.
  PG_DEVICE Input input(int member, int tile, int step) const {
    const Pack<T, COUNT>& own = loaded[member % Op::MEMBERS];
    const int first = (tile * Op::STEPS + step) * Op::ELEMENTS;
    Input result = {};
    if constexpr (Op::WHOLE_WORDS) {
      PG_UNROLL for (int i = 0; i < Op::ELEMENTS; i += Input::PER_WORD) {
        result.put(i, own.template part<Input::PER_WORD>(Op::loaded_at(first + i)));
      }
    } else {
      PG_UNROLL for (int i = 0; i < Op::ELEMENTS; ++i) {
        const auto rounded = convert<typename Op::RoundedTo>(own.get(Op::loaded_at(first + i)));
        result.put(i, widen<typename Op::Input>(Op::CONJUGATE ? conjugate(rounded) : rounded));
      }
    }
    return result;
  }
};
