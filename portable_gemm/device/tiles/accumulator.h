// A warp's sums for the product whose traits are P. A lane has, for each plane, the registers of
// each instruction's tile in turn. A complex product or a pair has two planes.

template <int N>
PG_DEVICE Pack<tf32, N> part_of(const Pack<f32, N>& values, tf32 Split::*part) {
  Pack<tf32, N> parts = {};
  PG_UNROLL for (int i = 0; i < N; ++i) parts.put(i, Split(values.get(i)).*part);
  return parts;
}

template <class P>
struct Accumulator {
  using A = typename P::A;
  using B = typename P::B;
  using Mma = typename P::Mma;
  using Register = typename Mma::Register;
  static constexpr int IN_PLANE = A::TILES * B::TILES * Mma::REGISTERS;

  Register registers[P::PLANES * IN_PLANE];

  static PG_CONSTEXPR int first(int plane, int i, int j) {
    return plane * IN_PLANE + (i * B::TILES + j) * Mma::REGISTERS;
  }

  // Where sum e of the instruction's tile (i, j) lies in the warp's.
  static PG_DEVICE u32 row(u32 lane, int i, int e) {
    return A::position(Mma::sum_m(lane, 0)) + A::position(i * Mma::M + Mma::sum_m(0, e));
  }
  static PG_DEVICE u32 column(u32 lane, int j, int e) {
    return B::position(Mma::sum_n(lane, 0)) + B::position(j * Mma::N + Mma::sum_n(0, e));
  }

  PG_DEVICE typename P::Total at(int i, int j, int e) const {
    const Register* tile = registers + first(0, i, j);
    if constexpr (P::PLANES == 2) return {sum_at(tile, e), sum_at(tile + IN_PLANE, e)};
    else return sum_at(tile, e);
  }

  // With a pair, each member's product goes to a plane of its own. Left and Right need only be like
  // a Fragment in having Input and input().
  template <class Left, class Right>
  PG_DEVICE void add_product(const Left& a, const Right& b, int plane = 0) {
    PG_UNROLL for (int step = 0; step < A::STEPS; ++step) {
      PG_UNROLL for (int member = 0; member < A::MEMBERS * B::MEMBERS; ++member) {
        typename Right::Input b_inputs[B::TILES];
        PG_UNROLL for (int j = 0; j < B::TILES; ++j) b_inputs[j] = b.input(member, j, step);
        PG_UNROLL for (int i = 0; i < A::TILES; ++i) {
          const typename Left::Input a_input = a.input(member, i, step);
          PG_UNROLL for (int j = 0; j < B::TILES; ++j) {
            multiply(registers + first(plane + member, i, j), a_input, b_inputs[j]);
          }
        }
      }
    }
  }

  // For three passes, the small terms come first. The running sum stays outside the matrix unit,
  // which truncates as it adds.
  template <class Left, class Right>
  static PG_DEVICE void multiply(Register* sums, const Left& a, const Right& b) {
    if constexpr (P::THREE_PASSES) {
      Register product[Mma::REGISTERS] = {};
      Mma::multiply(product, part_of(a, &Split::low), part_of(b, &Split::high));
      Mma::multiply(product, part_of(a, &Split::high), part_of(b, &Split::low));
      Mma::multiply(product, part_of(a, &Split::high), part_of(b, &Split::high));
      PG_UNROLL for (int i = 0; i < Mma::REGISTERS; ++i) sums[i] = add(product[i], sums[i]);
    } else {
      Mma::multiply(sums, a, b);
    }
  }
};
