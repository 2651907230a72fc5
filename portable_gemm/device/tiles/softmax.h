// A softmax whose scores come a tile at a time. Each weight is taken against the row's `top`, which
// is near its greatest score so far. When that rises, all that was summed is scaled down to match.

constexpr f32 LOG2_E = 1.44269504f;
PG_DEVICE f32 minus_infinity() { return same_bits<f32>(0xff800000u); }

// The weights will be rounded to T. A score stands for a positive `unit` times as much.
template <class T>
struct Exponent {
  // The top's weight is 2^HEADROOM. Were it 1, f16 would lose small ones that add up to much.
  static constexpr int HEADROOM = same_type<T, f16> ? 10 : 0;
  // A weight may be 2^SLACK times that, which spares most tiles the scaling of the sums.
  static constexpr int SLACK = 5;
  f32 unit;

  PG_DEVICE bool is_far_above(f32 score, f32 top) const {
    return (score - top) * (unit * LOG2_E) > SLACK;
  }

  // The difference comes first. Scaled before it, large scores would leave a large rounding error.
  PG_DEVICE f32 fall(f32 from, f32 top, int headroom = 0) const {
    const f32 base = top == minus_infinity() ? 0 : top;  // Then there is nothing to weigh.
    return power_of_two((from - base) * (unit * LOG2_E) + headroom);
  }
  PG_DEVICE f32 weight(f32 score, f32 top) const { return fall(score, top, HEADROOM); }
};

// What turns a row's weighted sum into its mean. A row with no weights gives zeros.
PG_DEVICE f32 share_of(f32 total) { return total == 0 ? 0 : 1 / total; }

// Calls visit(own_row, row) for each of a lane's rows.
template <class P, class Visit>
PG_DEVICE void for_each_row(u32 lane, Visit visit) {
  for_own_rows<P>([&](int own) PG_INLINED {
    visit(own, P::Sums::row(lane, own / P::Mma::SUMS, own % P::Mma::SUMS));
  });
}

// For the rows of a warp, whose scores are the sums of product P.
template <class P>
struct RunningSoftmax {
  using Weights = Exponent<typename P::A::Element>;

  Weights exponent;
  u32 lane;
  RowValues<P> top, total;  // Until finish(), `total` has only the weights that this lane holds.

  // `first_score(row)` is one that has no value to weigh, or else minus infinity.
  template <class FirstScore>
  PG_DEVICE RunningSoftmax(Weights exponent, u32 lane, FirstScore first_score)
      : exponent(exponent), lane(lane) {
    for_each_row<P>(lane, [&](int own, u32 row) PG_INLINED {
      top[own] = first_score(row);
      total[own] = leads_its_rows<P>(lane) ? exponent.weight(top[own], top[own]) : 0;
    });
  }

  // Turns the scores into weights. If a top rises, `lower` gets a factor for each row's sums.
  template <class Lower>
  PG_DEVICE void weigh(typename P::Sums& scores, Lower lower) {
    const auto greater = [](f32 x, f32 y) PG_INLINED { return greater_number(x, y); };
    const RowValues<P> in_tile = reduce_rows(scores, lane, minus_infinity(), greater);
    bool rises = false;
    for_own_rows<P>([&](int own) PG_INLINED {
      rises |= exponent.is_far_above(in_tile[own], top[own]);
    });
    if (rises) lower(raise(in_tile));
    for_each(scores, lane, [&](f32& x, Cell at) PG_INLINED {
      x = exponent.weight(x, top[at.own_row]);
      total[at.own_row] += x;
    });
  }

  // Each row decides for itself, so that its bits depend on no other.
  PG_DEVICE RowValues<P> raise(const RowValues<P>& in_tile) {
    RowValues<P> fall;
    for_own_rows<P>([&](int own) PG_INLINED {
      const bool rises = exponent.is_far_above(in_tile[own], top[own]);
      fall[own] = rises ? exponent.fall(top[own], in_tile[own]) : 1;
      top[own] = rises ? in_tile[own] : top[own];
      total[own] *= fall[own];
    });
    return fall;
  }

  PG_DEVICE void finish() {
    combine_lanes<P>(total, lane, [](f32 x, f32 y) PG_INLINED { return x + y; });
  }
};
