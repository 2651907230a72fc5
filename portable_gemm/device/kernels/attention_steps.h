// What attention does besides copies and products, on either loop.
//
// A Team's THREADS store rows together. They can `meet()`, and stage those rows at `staging` in
// shared memory. A thread has its `thread` among them, and its `lane` in the sums, whose
// `first_row()` counts from the team's.

using Softmax = RunningSoftmax<Scores>;

// Which query and key a score is of.
struct Meeting {
  int row, key;
};

// Scales, caps and hides the scores of a tile of the block's walk.
template <class Locate>
PG_DEVICE void adjust(Scores::Sums& scores, const Head& head, u32 lane, Span tile, bool all_meet,
                      Locate locate) {
  if constexpr (Attention::SCALES_EARLY) {
    for_each(scores, lane, [&](f32& x, Cell) PG_INLINED { x = head.scaled(x); });
  }
  if (Attention::IS_MASKED && !head.clear.holds(tile)) {
    for_each(scores, lane, [&](f32& x, Cell at) PG_INLINED {
      x = head.masked(x, locate(at).row, locate(at).key);
    });
  }
  if (all_meet) return;
  for_each(scores, lane, [&](f32& x, Cell at) PG_INLINED {
    const auto [row, key] = locate(at);
    const bool is_seen = head.sees(row, key);  // Under a condition, each would have a branch.
    x = is_seen && row < head.rows ? x : minus_infinity();
  });
}

PG_DEVICE Softmax start_softmax(const Head& head, u32 lane, int first_row) {
  return Softmax(weights_for(head.args), lane, [&](int row) PG_INLINED {
    if (!head.args.sinks.address || head.part > 0) return minus_infinity();
    return value_at<f32, Attention::Sink>(head.args.sinks, head.query(first_row + row));
  });
}

// Through shared memory, so that the rows leave in whole vectors. `find` gives their addresses.
template <template <class> class Sums, class P, class Team, class Find>
PG_DEVICE void store_rows(Sums<P>& sums, Team& team, Span rows, int width, Find find) {
  using T = Attention::Result;
  constexpr int RUN = Attention::RESULT_RUN, ACROSS = P::TILE_N / RUN;
  const auto place = [&](u32 row, u32 column) PG_INLINED {
    return team.staging + row * Attention::STAGING_PITCH + column * sizeof(T);
  };
  team.meet();  // The rows are staged where its tiles lay.
  for_each(sums, team.lane, [&](f32 x, Cell at) PG_INLINED {
    store_shared(place(team.first_row() + at.row, at.column), pack_of(convert<T>(x)));
  });
  team.meet();
  PG_ROLLED for (int i = team.thread; i < (rows.end - rows.first) * ACROSS; i += Team::THREADS) {
    const u32 row = u32(i) / ACROSS, column = u32(i) % ACROSS * RUN;
    if (column >= width) continue;
    store_global(find(rows.first + row, column), load_shared<T, RUN>(place(row, column)));
  }
}

// A part's sums leave as they are, with what the merging needs to weigh them.
template <class Sums, class Team>
PG_DEVICE void finish_rows(Sums& mixed, Softmax& softmax, const Head& head, Team& team, Span rows) {
  const Arguments& args = head.args;
  const int first_row = rows.first + team.first_row();
  softmax.finish();
  RowValues<Scores> factor;
  for_each_row<Scores>(team.lane, [&](int own, int row) PG_INLINED {
    const f32 top = softmax.top[own], total = softmax.total[own];
    factor[own] = Attention::IS_SPLIT ? 1 : share_of(total);
    if (!leads_its_rows<Scores>(team.lane) || first_row + row >= head.rows) return;
    const Place query = head.query(first_row + row);
    if (!Attention::IS_SPLIT) return store_ends(args, query, top, total);
    store_global(args.partial_ends.at(in_part(args, query, head.part)), both(top, total));
  });
  scale_rows(mixed, team.lane, factor);
  store_rows(mixed, team, rows, args.value_width, [&](int row, int column) PG_INLINED {
    return args.result.at(in_part(args, head.query(row, column), head.part));
  });
}
