// Any sixteen values, each rounded to T. In shared memory each has a bank of its own, so that lanes
// never conflict.

#define PG_LOOKS_UP

template <class Coding>
struct Lookup {
  static constexpr int BITS = 4;

  // A barrier must follow.
  template <class T>
  static PG_DEVICE void fill_table() {
    if (thread_index() != 0) return;
    PG_UNROLL for (int code = 0; code < 16; ++code) {
      store_shared(Coding::TABLE + 4 * code, pack_of(convert<T>(Coding::values()[code])));
    }
  }

  template <class T>
  static PG_DEVICE Pack<T, 2> two(u32 word, int pair, int /*zero*/) {
    Pack<T, 2> values = {};
    PG_UNROLL for (int i = 0; i < 2; ++i) {
      values.put(i, load_shared<T, 1>(Coding::TABLE + 4 * (word >> 4 * pair + 16 * i & 15)));
    }
    return values;
  }
};
