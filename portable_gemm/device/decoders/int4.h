// Put in the lowest bits of a float whose last place is worth one, a code is added to it.

template <class Coding>
struct Int4 {
  static constexpr int BITS = 4;

  template <class T>
  static PG_DEVICE Pack<T, 2> two(u32 word, int pair, int zero) {
    using H = TwoHalves<T>;
    // f16 also has room for the nibble above, worth 16 times as much, which spares a shift.
    const int up = H::IS_BF16 ? 0 : pair % 2 * 4;
    const u32 sums = mask_and_set(word >> 4 * pair - up, twice(15 << up), twice(H::power(H::MANTISSA)));
    return H::as(H::scale(sums, -up, H::power(H::MANTISSA - up) + (zero << up)));
  }
};
