// softmax(Q K') V on Hopper's pipeline. One producer thread keeps a ring of keys and one of values
// filled through TMA. Each consumer warpgroup has 64 queries, and finds one tile's softmax while the
// tensor cores weigh the values of the tile before.
//
// TMA cannot stop at a length that is known only here, and what lies past that may be NaN. So the
// tiles end where the keys do, and it is the first that has some to spare.

constexpr int KEYS = Scores::TILE_N, CONSUMERS = Scores::WARPS_M, STEP = Mixing::Mma::K;
constexpr int PANEL = 128 / sizeof(Attention::Element), VECTOR = PANEL / 8;

PG_DEVICE int first_tile(Span keys) {
  return keys.end - (larger(0, keys.end - keys.first) + KEYS - 1) / KEYS * KEYS;
}

template <class P>
PG_DEVICE void load_tile(const TensorMap& map, const Matrix& cache, const Head& head, int key,
                         Ring<P::STAGES>& ring) {
  wait_for_phase(Barriers<P>::empty(ring.stage), ring.lap ^ 1);  // The first lap does not wait.
  arrive_and_expect(Barriers<P>::full(ring.stage), P::STAGE_BYTES);
  PG_UNROLL for (int column = 0; column < P::B::INNER; column += PANEL) {
    // A tensor map has no zero strides: a broadcast batch is one matrix there.
    const Box box = {column, key, cache.strides.inner_batch ? s32(head.key_head) : 0,
                     cache.strides.outer_batch ? s32(head.batch) : 0};
    const int to = P::B::start(0) + ring.stage * P::STAGE_BYTES + column / PANEL * KEYS * 128;
    load_box(to, map, box, Barriers<P>::full(ring.stage));
  }
  ring.advance();
}

// The keys are a tile ahead, as the consumers need them.
PG_DEVICE void produce(const Head& head) {
  const Arguments& args = head.args;
  const int first = first_tile(head.met);
  Ring<Scores::STAGES> keys, values;
  PG_ROLLED for (int key = first; key <= head.met.end; key += KEYS) {
    if (key < head.met.end) load_tile<Scores>(args.k_maps[0], args.k, head, key, keys);
    if (key > first) load_tile<Mixing>(args.v_maps[0], args.v, head, key - KEYS, values);
  }
}

// A Team. Its queries lie where it stages its results.
struct Consumer {
  static constexpr int THREADS = 4 * WAVE;
  u32 index, thread, lane = thread, staging = index * Attention::CONSUMER_BYTES;
  u32 meetings = 0, turns = 0;

  PG_DEVICE int first_row() const { return 0; }

  PG_DEVICE void meet() {
    arrive(Barriers<Mixing>::turn(index));
    wait_for_phase(Barriers<Mixing>::turn(index), meetings++ % 2);
  }

  // The consumers multiply in turn, so that one's softmax falls beside the others' products.
  PG_DEVICE void await_turn() {
    if (CONSUMERS > 1) wait_for_phase(Barriers<Scores>::turn(index), turns++ % 2 ^ (index == 0));
  }
  PG_DEVICE void pass_turn() const {
    if (CONSUMERS > 1 && lane % WAVE == 0) arrive(Barriers<Scores>::turn((index + 1) % CONSUMERS));
  }
};

// As TMA would lay them out. It cannot load them itself, since a group's heads take turns.
PG_DEVICE void load_queries(const Head& head, Consumer& team, Span rows) {
  constexpr int ACROSS = Scores::TILE_K / VECTOR;
  PG_UNROLL for (int i = 0; i < Scores::WARP_M * ACROSS; i += team.THREADS) {
    const u32 row = (i + team.thread) / ACROSS, vector = (i + team.thread) % ACROSS;
    const int to = (vector / 8 * Scores::WARP_M + row) * 128 + (vector ^ row) % 8 * 16;
    const bool valid = rows.first + int(row) < rows.end && vector * VECTOR < head.args.width;
    const char* from = head.args.q.at(head.query(rows.first + row, vector * VECTOR));
    copy_async<16, false>(team.staging + to, from, valid);
  }
  commit_copies();
  wait_for_copies<0>();
  fence_for_tma();
  team.meet();
}

// One of a consumer's two products, which runs on after it is started.
template <class P>
struct Running {
  typename P::Sums sums = {};
  Ring<P::STAGES> ring;

  template <class Multiply>
  PG_DEVICE void start(Multiply multiply) {
    const StageAddress<P> stage(ring.stage, 0);
    wait_for_phase(Barriers<P>::full(ring.stage), ring.lap);
    sums.pin_all();
    begin_multiplies();
    PG_UNROLL for (int k = 0; k < P::TILE_K; k += STEP) {
      multiply(k, describe<typename P::B>(stage.b, 0, k));
    }
    commit_multiplies();
  }

  // Those that were started LATER may still run.
  template <int LATER>
  PG_DEVICE void finish(const Consumer& team) {
    wait_for_multiplies<LATER>();
    sums.pin_all();
    release<P>(ring.stage, team.lane % WAVE);
    ring.advance();
  }
};

using HeldWeights = Values<Mixing::Mma::Left, KEYS / STEP>;

PG_DEVICE void start_scores(Running<Scores>& scores, u32 queries) {
  scores.start([&](int k, u64 keys) PG_INLINED {
    Scores::Mma::multiply(scores.sums.registers, describe<Scores::A>(queries, 0, k), keys, k > 0);
  });
}

PG_DEVICE void start_mixing(Running<Mixing>& mixed, const HeldWeights& weights) {
  mixed.start([&](int k, u64 values) PG_INLINED {
    Mixing::Mma::multiply(mixed.sums.registers, weights[k / STEP], values, true);
  });
}

// wgmma takes A from registers just as it leaves the sums of two tiles there.
PG_DEVICE void hand_over(const Scores::Sums& scores, HeldWeights& weights) {
  PG_UNROLL for (int i = 0; i < KEYS / STEP; ++i) {
    weights[i] = convert_all<Attention::Element, 8>(scores.registers + 8 * i);
  }
}

// By how much each row's earlier sums must be scaled down, once no product is adding to them.
struct Fall {
  bool is_due = false;
  RowValues<Scores> factors;
};

template <bool IS_FIRST>
PG_DEVICE Fall weigh(Scores::Sums& scores, Softmax& softmax, const Head& head, Meeting first) {
  const Span tile = {first.key, first.key + KEYS};
  const bool all_meet = head.all_meet(tile) && (!IS_FIRST || tile.first == head.met.first);
  adjust(scores, head, softmax.lane, tile, all_meet, [&](Cell at) PG_INLINED {
    const int key = first.key + at.column;
    return Meeting{first.row + int(at.row), IS_FIRST && key < head.met.first ? FAR : key};
  });
  Fall fall;
  softmax.weigh(scores, [&](const RowValues<Scores>& factors) PG_INLINED {
    fall = {true, factors};
  });
  return fall;
}

PG_DEVICE void consume(const Head& head, Consumer team) {
  const int first_row = head.own.first + team.index * Scores::WARP_M;
  const Span rows = Span{first_row, head.own.end}.cut_to(Scores::WARP_M);
  load_queries(head, team, rows);
  Softmax softmax = start_softmax(head, team.lane, first_row);
  const u32 queries = StageAddress<Scores>(0, team.staging / 128).a;
  Running<Scores> scores;
  Running<Mixing> mixed;
  HeldWeights weights;

  if (int key = first_tile(head.met); key < head.met.end) {
    start_scores(scores, queries);
    scores.finish<0>(team);
    weigh<true>(scores.sums, softmax, head, {first_row, key});
    hand_over(scores.sums, weights);
    PG_ROLLED for (key += KEYS; key < head.met.end; key += KEYS) {
      team.await_turn();
      start_scores(scores, queries);
      start_mixing(mixed, weights);
      team.pass_turn();
      scores.finish<1>(team);
      const Fall fall = weigh<false>(scores.sums, softmax, head, {first_row, key});
      mixed.finish<0>(team);
      if (fall.is_due) scale_rows(mixed.sums, team.lane, fall.factors);
      hand_over(scores.sums, weights);
    }
    start_mixing(mixed, weights);
    mixed.finish<0>(team);
  }
  finish_rows(mixed.sums, softmax, head, team, rows);
}

template <class P>
PG_DEVICE void init_barriers(int arrivals_in_turn) {
  for (int stage = 0; stage < P::STAGES; ++stage) {
    init_barrier(Barriers<P>::full(stage), 1);
    init_barrier(Barriers<P>::empty(stage), 4 * CONSUMERS);
  }
  for (int i = 0; i < CONSUMERS; ++i) init_barrier(Barriers<P>::turn(i), arrivals_in_turn);
}

PG_KERNEL(Scores::THREADS) void portable_gemm(const __grid_constant__ Arguments args) {
  // Taken from lane 0 so that the compiler knows it to be the same throughout a warp.
  const u32 warp = shuffle(thread_index() / WAVE, 0);
  if (thread_index() == 0) {
    prefetch_tensor_map(args.k_maps[0]);
    prefetch_tensor_map(args.v_maps[0]);
    init_barriers<Scores>(4);
    init_barriers<Mixing>(Consumer::THREADS);
    fence_for_tma();
  }
  block_barrier();
  wait_for_earlier_kernels();
  const Head head(args);

  if (warp < 4) {
    if constexpr (CONSUMERS > 1) give_up_registers<CONSUMERS == 2 ? 24 : 32>();
    if (warp == 0 && elect_one()) produce(head);
  } else {
    if constexpr (CONSUMERS > 1) take_registers<CONSUMERS == 2 ? 240 : 160>();
    consume(head, {warp / 4 - 1, thread_index() % Consumer::THREADS});
  }
}
