template <class Coding>
struct Fp8E4M3 {
  static constexpr int BITS = 8;

  template <class T>
  static PG_DEVICE Pack<T, 2> two(u32 word, int pair, int /*zero*/) {
    return TwoHalves<f16>::as<T>(e4m3_as_halves(interleave_bytes(word, 0, pair)));
  }
};
