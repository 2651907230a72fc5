// A consumer's loop over k for quantised operands. Each 64 rows are multiplied for one group of k,
// and then scaled and added to their sums, while the other consumers keep the tensor cores busy.
//
// Operands of 8 bits both come through the stages. Narrower weights are A, which wgmma takes from
// registers, and come there as on the warp loop.

#define PG_QUANTISED

// Hands a thread what it holds for each step in turn, and loads that a step ahead.
template <class P>
struct WeightFeed {
  using Decoded = typename Weights<typename P::A>::Decoded;
  struct Held {
    typename Weights<typename P::A>::Step weights;
    typename BothScales<P>::Step scales;
  };

  Weights<typename P::A> weights;
  BothScales<P> scales;
  u32 k, end;
  Held next = {weights.load(k, end), scales.load(k)};

  template <class Arguments>
  PG_DEVICE WeightFeed(const Arguments& args, const Work& work, u32 row, u32 thread)
      : weights(args, {work, u32(work.m), u32(args.m)}, row, thread),
        scales(args, work, row, 0, thread), k(work.k), end(work.k + work.k_extent) {}

  PG_DEVICE Held take() {
    const Held now = next;
    if ((k += STEP) < end) next = {weights.load(k, end), scales.load(k)};
    return now;
  }
};

// Likewise where both operands are in the stages. Such a step is too short for a trip to memory, so
// four lanes that need the same scales each load those of another step, and pass them round.
template <class P>
struct ScaleFeed {
  struct Held { typename BothScales<P>::Step scales; };

  BothScales<P> scales;
  u32 lane, first, last, step = 0;
  typename BothScales<P>::Step next = load(0), current = {};

  template <class Arguments>
  PG_DEVICE ScaleFeed(const Arguments& args, const Work& work, u32 row, u32 thread)
      : scales(args, work, row, 0, thread), lane(thread % WAVE), first(work.k),
        last((work.k + work.k_extent - 1) / STEP * STEP) {}

  // Neighbouring lanes share their rows of A, and those four apart their columns of B.
  PG_DEVICE typename BothScales<P>::Step load(u32 from) const {
    const auto k = [&](u32 own) { return smaller(first + (from + own) * STEP, last); };
    return {scales.a.load(k(lane % 4)), scales.b.load(k(lane / 4 % 4))};
  }

  PG_DEVICE Held take() {
    const u32 turn = step++ % 4;
    if (turn == 0) current = next, next = load(step + 3);
    return {{current.a.of_lane(lane & ~3 | turn), current.b.of_lane(lane & ~12 | 4 * turn)}};
  }
};

// Consumers that decode multiply in turn. Left to themselves they would share the tensor cores evenly, finish
// together, and then leave those idle while all of them scale and decode.
template <class P>
struct Turns {
  static constexpr bool ARE_TAKEN = P::A::IS_STREAMED && P::CONSUMERS > 1;

  u32 consumer, lane;
  u32 lap = consumer == 0;  // The first consumer's first turn is free.

  PG_DEVICE void wait() {
    if (!ARE_TAKEN) return;
    wait_for_phase(Barriers<P>::turn(consumer), lap);
    warp_barrier();  // Or a lane might miss this phase, once its first has passed the turn on.
    lap ^= 1;
  }

  PG_DEVICE void pass() const {
    if (ARE_TAKEN && lane == 0) arrive(Barriers<P>::turn((consumer + 1) % P::CONSUMERS));
  }
};

template <class P>
struct ScalingLoop {
  using Mma = typename P::Mma;
  using A = typename P::A;
  using Sums = GroupAccumulator<InFloat<P>>;
  using Feed = typename P::Feed;
  using Held = typename Feed::Held;
  // One instruction's rows of one member of A are a unit.
  static constexpr int UNITS = Sums::BANDS * A::MEMBERS, IN_UNIT = P::B::MEMBERS * Sums::IN_BAND;
  static constexpr int STEPS = P::GROUP / Mma::K;
  // A short step fetches its scales while the tensor cores work. A long one loses by that.
  static constexpr bool TAKES_LATE = !A::IS_STREAMED && UNITS == 1;

  // What wgmma reads and writes, until it is waited for.
  struct Group {
    typename Mma::Left a[STEPS];
    typename Mma::Sum sums[IN_UNIT];
  };

  // Calls visit(index in the unit, plane, i, j, e) for each of a unit's sums.
  template <class Visit>
  static PG_DEVICE void for_each_sum(int unit, Visit visit) {
    PG_UNROLL for (int at = 0; at < IN_UNIT; ++at) {
      const int plane = unit % A::MEMBERS + at / Sums::IN_BAND;
      visit(at, plane, unit / A::MEMBERS, at % Sums::IN_BAND / Mma::SUMS, at % Mma::SUMS);
    }
  }

  static PG_DEVICE void start_group(Group& group, const Held& held, StageAddress<P> stage, int unit,
                                    u32 k, Turns<P>& turns) {
    const int member = unit % A::MEMBERS, band = unit / A::MEMBERS;
    auto& a = group.a;
    PG_UNROLL for (int i = 0; i < STEPS; ++i) {
      if constexpr (A::IS_STREAMED) {
        a[i] = typename Feed::Decoded{held.weights, k}.input(member, band, i);
        PG_UNROLL for (u32& word : a[i].words) pin(word);
      } else {
        a[i] = describe<A>(stage.a, member * P::TILE_M + band * Mma::M, k + i * Mma::K);
      }
    }
    turns.wait();
    begin_multiplies();
    PG_UNROLL for (int i = 0; i < STEPS; ++i) {
      Mma::multiply(group.sums, a[i], describe<typename P::B>(stage.b, 0, k + i * Mma::K), i > 0);
      if (i == larger(0, STEPS - 3)) turns.pass();  // The next one takes a while to wake.
    }
    commit_multiplies();
  }

  // `thread` counts through the warpgroup, whose rows start at `row`.
  template <class Arguments>
  static PG_DEVICE void run(Sums& sums, Ring<P::STAGES>& ring, Turns<P>& turns, const Arguments& args,
                            const Work& work, int steps, u32 row, u32 thread) {
    sums = {};
    if (!steps) return;
    Feed feed(args, work, row, thread);
    Group group = {};
    PG_ROLLED for (; steps > 0; --steps, ring.advance()) {
      Held now;
      if (!TAKES_LATE) now = feed.take();
      const StageAddress<P> stage(ring.stage, row);
      wait_for_phase(Barriers<P>::full(ring.stage), ring.lap);
      PG_UNROLL for (int turn = 0; turn < STEP / P::GROUP * UNITS; ++turn) {
        const int unit = turn % UNITS, k = turn / UNITS * P::GROUP;
        start_group(group, now, stage, unit, k, turns);
        if (TAKES_LATE && turn == 0) now = feed.take();
        wait_for_multiplies<0>();
        PG_UNROLL for (auto& sum : group.sums) pin(sum);
        if (turn + 1 == STEP / P::GROUP * UNITS) release<P>(ring.stage, thread % WAVE);
        for_each_sum(unit, [&](int at, int plane, int i, int j, int e) {
          sums.registers[unit * IN_UNIT + at] += f32(group.sums[at]) * now.scales.at(plane, i, j, e, k);
        });
      }
    }
    // Found again, to spare the loop's registers.
    const auto last = BothScales<P>(args, work, row, 0, anew(thread)).load_last();
    PG_UNROLL for (int unit = 0; unit < UNITS; ++unit) {
      for_each_sum(unit, [&](int at, int plane, int i, int j, int e) {
        f32& sum = sums.registers[unit * IN_UNIT + at];
        sum = last.applied_to(sum, plane, i, j, e);
      });
    }
  }
};
