// f16 as a format, for an operand that must be widened.

template <class Coding>
struct Halves {
  static constexpr int BITS = 16;

  template <class T>
  static PG_DEVICE Pack<T, 2> two(u32 word, int /*pair*/, int /*zero*/) {
    return TwoHalves<f16>::as<T>(word);
  }
};
