// The order of tiles where the groups of a product each have a stretch of one axis, and only the
// device knows where those end. A small kernel (kernels/shares.h) first lists the stretches, so that
// a block finds its own in one load. The group is the inner batch.
//
// Every product's loop asks these functions. For one that is not cut, they add nothing.

// The axis that is cut. The kernel's n is a swapped product's m.
enum Cut { WHOLE, ALONG_M, ALONG_N, ALONG_K };

// Along m or n there is one for each row of tiles, and along k one for each group.
struct Share {
  s32 group, first, end, unused;
};

// The list starts with its length, as the `end` of a share of its own.
PG_DEVICE Share share_at(const char* shares, s64 index) {
  return same_bits<Share>(load_global<s32, 4>(shares + (index + 1) * sizeof(Share)));
}

template <class P, class Arguments>
PG_DEVICE s64 end_of_m(const Arguments& args, const Work& work) {
  return P::CUT == ALONG_M ? work.end : args.m;
}

template <class P, class Arguments>
PG_DEVICE s64 end_of_n(const Arguments& args, const Work& work) {
  return P::CUT == ALONG_N ? work.end : args.n;
}

// The launch has room for the most work that any ends could make.
template <class P, class Arguments>
PG_DEVICE s64 end_of_work(const Arguments& args) {
  if constexpr (P::CUT != WHOLE) wait_for_earlier_kernels();
  if constexpr (P::CUT == ALONG_M) return share_at(args.shares, -1).end * args.tiles_n;
  else if constexpr (P::CUT == ALONG_N) return share_at(args.shares, -1).end * args.tiles_m;
  else return args.end_work;
}

// The groups' tiles are walked as those of one matrix. A group's own lie together there, so they
// find its weights in the L2 cache.
template <class P, class Arguments>
PG_DEVICE Work work_in_groups(const Arguments& args, s64 index, u32 rank) {
  constexpr bool IS_M = P::CUT == ALONG_M;
  constexpr u32 HEIGHT = IS_M ? P::TILE_M * P::CLUSTER_M : P::TILE_N * P::CLUSTER_N;
  const s64 count = share_at(args.shares, -1).end;
  const struct {
    s64 tiles_m, tiles_n, outer_batches, inner_batches, slice_k, k;
  } sizes = {IS_M ? count : args.tiles_m, IS_M ? args.tiles_n : count, 1, 1, args.k, args.k};
  if (index >= tiles_per_slice(sizes)) return {};
  Work work = locate_work<P>(sizes, index, rank);
  const u64 place = IS_M ? work.m : work.n;
  const Share share = share_at(args.shares, place / HEIGHT);
  (IS_M ? work.m : work.n) = share.first + u32(place % HEIGHT);
  work.inner_batch = share.group;
  work.end = share.end;
  return work;
}

template <class P, class Arguments>
PG_DEVICE Work find_work(const Arguments& args, s64 index, u32 rank) {
  if constexpr (P::CUT == ALONG_M || P::CUT == ALONG_N) {
    return work_in_groups<P>(args, index, rank);
  } else {
    Work work = locate_work<P>(args, index, rank);
    if constexpr (P::CUT == ALONG_K) {
      const Share share = share_at(args.shares, work.inner_batch);
      work.k = share.first;
      work.k_extent = share.end - share.first;
    }
    return work;
  }
}

// An array's groups have their own addresses and sizes too, and the host knows their ends. So it
// sends a table with each one's arguments, which say where its share of the work starts. Where the
// launch has matrices of its own, they are arrays of addresses, one for each problem.
template <class P, class Arguments>
PG_DEVICE Arguments problem_at(const Arguments& launch, s64 index) {
  if constexpr (!P::IS_ARRAY) return launch;
  s64 low = 0;
  for (s64 high = launch.outer_batches; high - low > 1;) {
    const s64 middle = (low + high) / 2;
    (launch.table[middle].first_work <= index ? low : high) = middle;
  }
  PG_WATCH_GLOBAL(&launch.table[low].end_work, 8, false);
  Arguments args = launch.table[low];
  const auto take = [&](Matrix& matrix, const Matrix& list) {
    matrix.address = list.address ? load_global<char*, 1>(list.address + 8 * low).get(0) : nullptr;
  };
  if (launch.a.address) {
    take(args.a, launch.a), take(args.b, launch.b), take(args.c, launch.c), take(args.d, launch.d);
  }
  return args;
}
