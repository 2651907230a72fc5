// Moves one operand's tiles from global to shared memory. `Op` is the operand's traits.
//
// A tile keeps its operand's layout: `inner` is the contiguous axis and `outer` the other. In
// shared memory it is cut into panels of PANEL_BYTES along `inner`, and swizzle() moves 16-byte
// chunks within each 128-byte line so that neither these stores nor the fragment loads conflict on
// banks.

template <class Op>
PG_CONSTEXPR u32 tile_offset(u32 outer, u32 inner) {
  const u32 bytes = inner * sizeof(typename Op::Element);
  const u32 row = bytes / Op::PANEL_BYTES * Op::OUTER + outer;
  return (row * Op::PANEL_BYTES + bytes % Op::PANEL_BYTES) ^ Op::swizzle(outer);
}

// Says where each element of a block's slab of a strided matrix comes from.
template <class Op>
struct StridedReader {
  static constexpr int TILE_K = Op::K_MAJOR ? Op::INNER : Op::OUTER;

  const char* origin;
  s64 to_second, mn_stride, k_stride, k_left;
  int mn_left;

  PG_DEVICE Source at(int member, int outer, int inner) const {
    const int mn = Op::K_MAJOR ? outer : inner, k = Op::K_MAJOR ? inner : outer;
    return {origin + member * to_second + offset(outer, inner),
            mn < mn_left && k < int(smaller<s64>(k_left, TILE_K))};
  }

  // Coordinates count from there on.
  PG_DEVICE void move_by(int outer, int inner) {
    origin += offset(outer, inner);
    mn_left -= Op::K_MAJOR ? outer : inner;
    k_left -= Op::K_MAJOR ? inner : outer;
  }

  PG_DEVICE void next_tile() { move_by(Op::K_MAJOR ? 0 : TILE_K, Op::K_MAJOR ? TILE_K : 0); }

  PG_DEVICE s64 offset(int outer, int inner) const {
    return outer * (Op::K_MAJOR ? mn_stride : k_stride) + inner / Op::PER_UNIT * inner_stride() +
           interleaving<Op::INTERLEAVE, typename Op::Stored>(inner, inner_stride());
  }

  // Element-wise access costs the same for any stride, which serves stepped and reversed views.
  PG_DEVICE s64 inner_stride() const {
    if constexpr (Op::ALIGNMENT > 1 && Op::INTERLEAVE == 1) return sizeof(typename Op::Stored);
    else return Op::K_MAJOR ? k_stride : mn_stride;
  }
};

PG_CONSTEXPR int common_divisor(int a, int b) { return b == 0 ? a : common_divisor(b, a % b); }

// start() begins a tile's copy and finish() completes this thread's part of it, so that the
// multiplications between the two hide the latency of global memory. `stage` is in bytes.
template <class Op, int THREADS, class Reader = StridedReader<Op>>
struct Copier {
  using T = typename Op::Element;
  using Stored = typename Op::Stored;  // If it is not T, Op::Decoder makes PER_UNIT of T from one.
  // A chunk fills whole accesses to both memories.
  static constexpr int VECTOR = 16 / sizeof(T), ACCESS = Op::ALIGNMENT * Op::PER_UNIT;
  static constexpr int CHUNK = larger(VECTOR, ACCESS);
  // The threads cover each member's tile in patches of DOWN rows by ACROSS chunks.
  static constexpr int ACROSS = common_divisor(Op::INNER / CHUNK, THREADS);
  static constexpr int DOWN = THREADS / ACROSS;
  static constexpr int PATCHES_ACROSS = Op::INNER / CHUNK / ACROSS;
  static constexpr int IN_MEMBER = (Op::OUTER + DOWN - 1) / DOWN * PATCHES_ACROSS;
  static constexpr int PATCHES = Op::MEMBERS * IN_MEMBER;

  Reader reader;
  Pack<Stored, CHUNK / Op::PER_UNIT> held[Op::ASYNC ? 1 : PATCHES] = {};

  // From a thread's first chunk, the way to its others is the same for all threads, and so takes
  // none of their registers.
  PG_DEVICE Copier(const Reader& for_block) : reader(for_block) {
    reader.move_by(outer(0), inner(0));
  }

  static PG_CONSTEXPR int down(int patch) { return patch % IN_MEMBER / PATCHES_ACROSS * DOWN; }
  static PG_CONSTEXPR int across(int patch) { return patch % PATCHES_ACROSS * ACROSS * CHUNK; }
  static PG_DEVICE u32 outer(int patch) { return thread_index() / ACROSS + down(patch); }
  static PG_DEVICE u32 inner(int patch) { return thread_index() % ACROSS * CHUNK + across(patch); }
  static PG_DEVICE bool in_tile(int patch) {
    return Op::OUTER % DOWN == 0 || outer(patch) < Op::OUTER;
  }
  static PG_DEVICE int place(int stage, int patch, int i = 0) {
    return stage + Op::start(patch / IN_MEMBER) + tile_offset<Op>(outer(patch), inner(patch) + i);
  }

  static PG_DEVICE auto load(const Source& source) {
    Pack<Stored, Op::ALIGNMENT> loaded = {};
#ifdef PG_STREAMING_LOAD
    if constexpr (Op::STREAMS) {
      load_streaming(loaded.words, source.address, source.valid);
      return loaded;
    }
#endif
    if (source.valid) loaded = load_global<Stored, Op::ALIGNMENT>(source.address);
    return loaded;
  }

  // The parts of a tile must be started in order.
  PG_DEVICE void start(int stage, int part = 0, int parts = 1) {
    PG_UNROLL for (int patch = 0; patch < PATCHES; ++patch) {
      if (patch * parts / PATCHES != part) continue;
      if constexpr (!Op::ASYNC) held[patch] = {};
      if (!in_tile(patch)) continue;
      PG_UNROLL for (int i = 0; i < CHUNK; i += ACCESS) {
        const Source source = reader.at(patch / IN_MEMBER, down(patch), across(patch) + i);
        if constexpr (Op::ASYNC) {
#if PG_ASYNC_COPY
          const int offset = place(stage, patch) + i * sizeof(T);
          copy_async<ACCESS * sizeof(T), Op::IS_READ_AGAIN>(offset, source.address, source.valid);
#endif
        } else {
          held[patch].put(i / Op::PER_UNIT, load(source));
        }
      }
    }
    if (part == parts - 1) reader.next_tile();
  }

  PG_DEVICE Pack<T, VECTOR> decoded(int patch, int i) const {
    if constexpr (same_type<T, Stored>) {
      return held[patch];
    } else {
      const auto stored = held[patch].template part<VECTOR / Op::PER_UNIT>(i / Op::PER_UNIT);
      const u32 mn = Op::K_MAJOR ? outer(patch) : inner(patch) + i;
      return Op::Decoder::decode(stored, patch / IN_MEMBER, mn);
    }
  }

  PG_DEVICE void finish(int stage) const {
    if constexpr (!Op::ASYNC) {
      PG_UNROLL for (int patch = 0; patch < PATCHES; ++patch) {
        PG_UNROLL for (int i = 0; i < CHUNK; i += VECTOR) {
          if (in_tile(patch)) store_shared(place(stage, patch, i), decoded(patch, i));
        }
      }
    }
  }
};

#if !PG_ASYNC_COPY  // Copies through registers need no waiting beyond the barrier.
PG_DEVICE void commit_copies() {}
template <int PENDING> PG_DEVICE void wait_for_copies() {}
#endif
