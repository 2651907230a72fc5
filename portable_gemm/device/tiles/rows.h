// Work on an accumulator between two products, as a softmax needs. It must have one plane, and a
// register for each sum.

// Where a sum lies in the warp's tile. `own_row` is its row's index in a lane's Rows.
struct Cell {
  u32 row, column;
  int own_row;
};

template <class P>
using Rows = Values<typename P::Mma::Sum, P::A::TILES * P::Mma::SUMS>;

// The bits of a sum's number that select a row.
template <class Mma>
PG_CONSTEXPR int row_bits(int bit = 1) {
  return bit == Mma::SUMS ? 0 : (Mma::sum_m(0, bit) ? bit : 0) | row_bits<Mma>(2 * bit);
}

// Calls visit(sum, cell) for each of a lane's sums, which it may change.
template <class P, class Visit>
PG_DEVICE void for_each(Accumulator<P>& sums, u32 lane, Visit visit) {
  constexpr int SUMS = P::Mma::SUMS, ROW_BITS = row_bits<typename P::Mma>();
  static_assert(P::PLANES == 1 && SUMS == P::Mma::REGISTERS);
  PG_UNROLL for (int index = 0; index < sums.IN_PLANE; ++index) {
    const int i = index / SUMS / P::B::TILES, j = index / SUMS % P::B::TILES, e = index % SUMS;
    visit(sums.registers[index],
          Cell{sums.row(lane, i, e), sums.column(lane, j, e), i * SUMS + (e & ROW_BITS)});
  }
}

// Combines all the warp's sums in each row. `neutral` must change nothing that it is combined with.
template <class P, class Combine>
PG_DEVICE Rows<P> reduce_rows(Accumulator<P>& sums, u32 lane, f32 neutral, Combine combine) {
  constexpr int SUMS = P::Mma::SUMS, ROW_BITS = row_bits<typename P::Mma>();
  Rows<P> rows;
  PG_UNROLL for (f32& row : rows.each) row = neutral;
  for_each(sums, lane, [&](f32 sum, Cell at) { rows[at.own_row] = combine(rows[at.own_row], sum); });
  PG_UNROLL for (int bit = 1; bit < WAVE; bit *= 2) {
    PG_UNROLL for (int i = 0; i < P::A::TILES * SUMS; ++i) {
      if (!P::Mma::sum_n(bit, 0) || i % SUMS & ~ROW_BITS) continue;
      rows[i] = combine(rows[i], same_bits<f32>(shuffle(same_bits<u32>(rows[i]), lane ^ bit)));
    }
  }
  return rows;
}

// Stores the sums as rows of another product's A, whence its Fragments load them after a barrier.
template <class Op, class P>
PG_DEVICE void store_as(Accumulator<P>& sums, u32 lane, int stage, u32 first_row) {
  for_each(sums, lane, [&](typename P::Mma::Sum sum, Cell at) {
    store_shared(stage + Op::start(0) + offset_of<Op>(first_row + at.row, at.column),
                 pack_of(convert<typename Op::Element>(sum)));
  });
}
