// With its sign flipped, a code is the low byte of the f16 that is 1024 + 128 more.

template <class Coding>
struct Int8 {
  static constexpr int BITS = 8;

  template <class T>
  static PG_DEVICE Pack<T, 2> two(u32 word, int pair, int zero) {
    using H = TwoHalves<f16>;
    const u32 sums = interleave_bytes(word ^ 0x80808080, 0x64646464, pair);
    return H::as<T>(H::scale(sums, 0, H::power(10) + 128 + zero));
  }
};
