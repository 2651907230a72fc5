// A code is the high byte of an f16.

template <class Coding>
struct Fp8E5M2 {
  static constexpr int BITS = 8;

  template <class T>
  static PG_DEVICE Pack<T, 2> two(u32 word, int pair, int /*zero*/) {
    return TwoHalves<f16>::as<T>(interleave_bytes(0, word, pair));
  }
};
