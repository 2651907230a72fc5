// The codes of MXFP4 and NVFP4. A half passes through a subnormal, which must not be flushed.

template <class Coding>
struct Fp4E2M1 {
  static constexpr int BITS = 4;

  template <class T>
  static PG_DEVICE Pack<T, 2> two(u32 word, int pair, int /*zero*/) {
    using H = TwoHalves<T>;
    const int at = pair % 2 * 4;
    const u32 fields = H::template fields_of<4, 1>(word >> pair / 2 * 8 & twice(15 << at), at);
    return H::as(H::scale(fields, H::BIAS - 1));
  }
};
