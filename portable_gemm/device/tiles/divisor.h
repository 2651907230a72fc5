// Divides numbers below 2^31 by multiplying. The host works out the factor.
struct Divisor {
  u32 value, factor, shift;

  // Leaves the quotient in `number`.
  PG_DEVICE u32 take_remainder(u32& number) const {
    const u32 whole = number;
    number = u64(whole) * factor >> shift;
    return whole - number * value;
  }
};
