// The codes of MXFP4 and NVFP4. A half passes through a subnormal, which must not be flushed.

template <class Coding>
struct Fp4E2M1 {
  static constexpr int BITS = 4;

  template <class T>
  static PG_DEVICE Pack<T, 2> two(u32 word, int pair, int /*zero*/) {
    using H = TwoHalves<T>;
    return H::as(H::scale(H::template fields_of<4, 1>(word, 4 * pair), H::BIAS - 1));
  }
};
