// Stores the sums in another product's tile of A, whence its Fragments load them after a barrier.
template <class Op, class Sums>
PG_DEVICE void store_as(Sums& sums, u32 lane, int stage, u32 first_row, u32 first_column) {
  for_each(sums, lane, [&](f32 sum, Cell at) PG_INLINED {
    const u32 offset = offset_of<Op>(first_row + at.row, first_column + at.column);
    store_shared(stage + Op::start(0) + offset, pack_of(convert<typename Op::Element>(sum)));
  });
}

// Makes the sums of product From the A of product To. Where each lane already holds the very
// elements that To's instruction wants of it, they stay in registers. Elsewhere they go through
// shared memory, and a barrier must come between making this and taking its fragments.
template <class From, class To>
struct HandOver {
  using A = typename To::A;
  using Sums = Accumulator<From>;
  static constexpr int FRAGMENT_K = A::STEPS * To::Mma::K;

  // Like a Fragment.
  struct InRegisters {
    using Input = Pack<typename A::Input, A::ELEMENTS>;
    Input inputs[A::TILES * A::STEPS];

    PG_DEVICE Input input(int, int tile, int step) const { return inputs[tile * A::STEPS + step]; }
  };

  InRegisters held[To::TAKES_REGISTERS ? To::TILE_K / FRAGMENT_K : 1];
  LaneOffsets<A> offsets;

  template <class Warp>
  PG_DEVICE HandOver(Sums& sums, const Warp& warp) : offsets(warp.lane, warp.m * To::WARP_M, 0) {
    if constexpr (To::TAKES_REGISTERS) {
      PG_UNROLL for (int k = 0; k < To::TILE_K; k += FRAGMENT_K) {
        held[k / FRAGMENT_K] = narrowed(sums, k);
      }
    } else {
      store_as<A>(sums, warp.lane, 0, warp.m * To::WARP_M, 0);
    }
  }

  static PG_DEVICE InRegisters narrowed(const Sums& sums, int k) {
    InRegisters result;
    PG_UNROLL for (int i = 0; i < A::TILES * A::STEPS; ++i) {
      const int first = Sums::first(0, i / A::STEPS, k / From::Mma::N);
      f32 values[A::ELEMENTS];
      PG_UNROLL for (int e = 0; e < A::ELEMENTS; ++e) {
        values[e] = sums.registers[first + To::sum_for(i % A::STEPS * A::ELEMENTS + e)];
      }
      result.inputs[i] = convert_all<typename A::Input, A::ELEMENTS>(values);
    }
    return result;
  }

  PG_DEVICE auto fragment(int k) const {
    if constexpr (To::TAKES_REGISTERS) return held[k / FRAGMENT_K];
    else return Fragment<A>(0, offsets, k);
  }
};
