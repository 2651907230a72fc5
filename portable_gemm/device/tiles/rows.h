// Work on an Accumulator or a GroupAccumulator between two products, as a softmax needs. It must
// have one plane of f32 sums. `lane` counts through the warp, or the warpgroup.

// Where a sum lies in the warp's tile. `own_row` is its row's place in RowValues, and `index` its
// own among the lane's registers.
struct Cell {
  u32 row, column;
  int own_row, index;
};

// The bits of a sum's number that select a row.
template <class Mma>
PG_CONSTEXPR int row_bits(int bit = 1) {
  return bit == Mma::SUMS ? 0 : (Mma::sum_m(0, bit) ? bit : 0) | row_bits<Mma>(2 * bit);
}

// Calls visit(sum, cell) for each of a lane's sums, which it may change.
template <template <class> class Sums, class P, class Visit>
PG_DEVICE void for_each(Sums<P>& sums, u32 lane, Visit visit) {
  constexpr int SUMS = P::Mma::SUMS, ACROSS = P::WARP_N / P::Mma::N;
  constexpr int ROW_BITS = row_bits<typename P::Mma>();
  static_assert(P::PLANES == 1 && P::WARPS_K == 1);
  PG_UNROLL for (int index = 0; index < sizeof(sums) / sizeof(f32); ++index) {
    const int i = index / SUMS / ACROSS, j = index / SUMS % ACROSS, e = index % SUMS;
    visit(sums.registers[index],
          Cell{sums.row(lane, i, e), sums.column(lane, j, e), i * SUMS + (e & ROW_BITS), index});
  }
}

// One for each of a lane's rows. The others are never touched, and so take no registers.
template <class P> using RowValues = Values<f32, P::WARP_M / P::Mma::M * P::Mma::SUMS>;

// Calls visit(own_row) for each of a lane's rows.
template <class P, class Visit>
PG_DEVICE void for_own_rows(Visit visit) {
  constexpr int ROW_BITS = row_bits<typename P::Mma>();
  PG_UNROLL for (int own = 0; own < sizeof(RowValues<P>) / sizeof(f32); ++own) {
    if (!(own % P::Mma::SUMS & ~ROW_BITS)) visit(own);
  }
}

template <class Sums, class Factors>
PG_DEVICE void scale_rows(Sums& sums, u32 lane, const Factors& factors) {
  for_each(sums, lane, [&](f32& x, Cell at) PG_INLINED { x *= factors[at.own_row]; });
}

// True for one of the lanes that share their rows.
template <class P> PG_DEVICE bool leads_its_rows(u32 lane) { return P::Mma::sum_n(lane, 0) == 0; }

// Leaves each lane with the combination of what all the lanes in a row had.
template <class P, class Combine>
PG_DEVICE void combine_lanes(RowValues<P>& rows, u32 lane, Combine combine) {
  static_assert(P::WARPS_N == 1, "a warp must have whole rows");
  PG_UNROLL for (int bit = 1; bit < WAVE; bit *= 2) {
    if (!P::Mma::sum_n(bit, 0)) continue;
    for_own_rows<P>([&](int own) PG_INLINED {
      const u32 other = shuffle(same_bits<u32>(rows[own]), lane % WAVE ^ bit);
      rows[own] = combine(rows[own], same_bits<f32>(other));
    });
  }
}

// Combines all the sums in each row. `neutral` must change nothing that it is combined with.
template <template <class> class Sums, class P, class Combine>
PG_DEVICE RowValues<P> reduce_rows(Sums<P>& sums, u32 lane, f32 neutral, Combine combine) {
  RowValues<P> rows;
  PG_UNROLL for (f32& row : rows.each) row = neutral;
  for_each(sums, lane, [&](f32 x, Cell at) PG_INLINED {
    rows[at.own_row] = combine(rows[at.own_row], x);
  });
  combine_lanes<P>(rows, lane, combine);
  return rows;
}
