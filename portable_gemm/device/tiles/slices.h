// Split-K's two modes that add the slices within this kernel. Sums travel through scratch memory
// just as they lie in registers. No block ever waits for another, and the order of adding is fixed.
//
// A Team is the threads that decide together: team.meet() is their barrier, and team.share(x) gives
// all of them their first thread's x. `thread` of THREADS counts through all teams.

// Returns whether the team now holds the tile's whole sums, and so must store the result.
template <class P, int THREADS, int TEAMS, class Register, int COUNT, class Arguments, class Team>
PG_DEVICE bool add_slices(Register (&sums)[COUNT], const Arguments& args, const Work& work,
                          u32 thread, const Team& team) {
  if (P::SPLIT_K == PARALLEL || args.slices == 1) return true;
  constexpr s64 STEP = THREADS * sizeof(Register), BYTES = COUNT * STEP;
  const s64 slice_bytes = tiles_per_slice(args) * P::CLUSTER_M * P::CLUSTER_N * BYTES;
  char* own = args.partials + work.tile * BYTES + thread * sizeof(Register);
  const auto save = [&](char* to) {
    PG_UNROLL for (int i = 0; i < COUNT; ++i) store_global(to + i * STEP, pack_of(sums[i]));
  };
  const auto add_saved = [&](const char* from) {
    PG_UNROLL for (int i = 0; i < COUNT; ++i) {
      sums[i] = add(sums[i], load_global<Register, 1>(from + i * STEP).get(0));
    }
  };

  if constexpr (P::SPLIT_K == SERIAL) {  // Each slice is a launch, so the one before has ended.
    if (work.slice > 0) add_saved(own);
    if (work.slice + 1 < args.slices) save(own);
    return work.slice + 1 == args.slices;
  } else {
    save(own + work.slice * slice_bytes);
    device_fence();
    team.meet();
    u32 earlier = 0;
    if (thread % (THREADS / TEAMS) == 0) {
      u32* counter = args.arrivals + work.tile * TEAMS + thread / (THREADS / TEAMS);
      PG_WATCH_COUNTER(counter);
      earlier = count_up(counter);
    }
    if (team.share(earlier) + 1 < args.slices) return false;
    device_fence();
    PG_UNROLL for (int i = 0; i < COUNT; ++i) sums[i] = {};
    PG_ROLLED for (s64 slice = 0; slice < args.slices; ++slice) {
      add_saved(own + slice * slice_bytes);
    }
    return true;
  }
}
