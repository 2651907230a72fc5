// What the decoders of quantised formats stand on. Each has BITS, and
//
//   template <class T> static Pack<T, 2> two(u32 word, int pair, int zero)
//
// which gives two neighbouring codes of a word, less `zero`, with no scale. Those values are exact in
// every T, so a scale never meets a type narrower than f32. Most decoders work on both halves of a
// register at once, and make floats by moving bits, since conversions are slow.

struct e4m3 { u8 bits; };
struct e5m2 { u8 bits; };
struct e8m0 { u8 bits; };
struct e4m3fnuz { u8 bits; };

#ifndef PG_BIT_TRICKS
PG_DEVICE u32 mask_and_set(u32 word, u32 mask, u32 bits) { return word & mask | bits; }
PG_DEVICE void prefetch_weights(const char*) {}

// The bytes of each word's low or high half, in turn.
PG_DEVICE u32 interleave_bytes(u32 low, u32 high, int half) {
  const auto spread = [](u32 two) { return (two | two << 8) & 0x00ff00ff; };
  return spread(u16(low >> 16 * half)) | spread(u16(high >> 16 * half)) << 8;
}

PG_DEVICE u32 multiply_add_bfloats(u32 a, u32 b, u32 c) {
  const auto one = [&](int shift) {
    const auto wide = [&](u32 pair) { return convert<f32>(bf16{u16(pair >> shift)}); };
    return wide(a) * wide(b) + wide(c);
  };
  return floats_to_bfloats(one(0), one(16));
}
#endif

PG_CONSTEXPR u32 twice(u32 half) { return half * 0x10001; }

// Arithmetic on two 16-bit floats: in bf16 if that is T and the card has it, and else in f16.
template <class T>
struct TwoHalves {
  static constexpr bool IS_BF16 = same_type<T, bf16> && PG_BF16_CONVERT;
  static constexpr u32 MANTISSA = IS_BF16 ? 7 : 10, BIAS = IS_BF16 ? 127 : 15, SIGN = 0x8000;

  static PG_CONSTEXPR u32 power(int exponent) { return BIAS + exponent << MANTISSA; }

  // x times 2^exponent, less `subtracted`, which must be exact.
  static PG_DEVICE u32 scale(u32 x, int exponent, u32 subtracted = 0) {
    const u32 factor = twice(power(exponent)), addend = twice(SIGN + subtracted);
#if PG_BF16_CONVERT
    if constexpr (IS_BF16) return multiply_add_bfloats(x, factor, addend);
#endif
    return multiply_add_halves(x, factor, addend);
  }

  // Small floats of BITS, FRACTION of them mantissa, lie `at` bits up in each half. This moves their
  // fields into ours, where their exponents still have their own bias.
  template <int BITS, int FRACTION>
  static PG_DEVICE u32 fields_of(u32 word, int at = 0) {
    constexpr int LOWEST = MANTISSA - FRACTION;
    const u32 sizes = at < LOWEST ? word << LOWEST - at : word >> at - LOWEST;
    const u32 signs = word << 16 - BITS - at & twice(SIGN);
    return mask_and_set(sizes, twice((1 << BITS - 1) - 1 << LOWEST), signs);
  }

  template <class To = T>
  static PG_DEVICE Pack<To, 2> as(u32 pair) {
    if constexpr (IS_BF16 || same_type<To, f16>) {
      return {{pair}};
    } else {
      const f32 values[] = {half_to_float(pair), half_to_float(pair >> 16)};
      const auto wide = same_bits<Pack<f32, 2>>(Values<f32, 2>{values[0], values[1]});
      if constexpr (sizeof(To) == 4) return same_bits<Pack<To, 2>>(wide);
      else return {{wide.words[0] >> 16 | wide.words[1] & 0xffff0000}};  // bf16 holds every code.
    }
  }
};

// Four of e4m3 as gfx942's kind, in which each is worth half: -0 becomes 0, and a NaN what -0 was.
PG_DEVICE u32 as_fnuz(u32 word) {
  constexpr u32 SIGNS = 0x80808080;
  const u32 sizes = word & ~SIGNS, is_nan = (sizes + 0x01010101 & SIGNS) >> 7;
  return sizes + is_nan | word & sizes + ~SIGNS & SIGNS;
}

PG_DEVICE f32 value_of_scale(f32 scale) { return scale; }
PG_DEVICE f32 value_of_scale(f16 scale) { return convert<f32>(scale); }
PG_DEVICE f32 value_of_scale(bf16 scale) { return convert<f32>(scale); }

// Its least is a subnormal, and its largest stands for NaN.
PG_DEVICE f32 value_of_scale(e8m0 scale) {
  const f32 power = same_bits<f32>(u32(scale.bits) << 23);
  return power * 0 + larger(power, 0x1p-127f);
}

// e4m3 has no infinity. Its NaN has every bit set, so one more carries into f16's highest exponent.
PG_DEVICE u32 e4m3_as_halves(u32 codes) {
  const u32 fields = TwoHalves<f16>::fields_of<8, 3>(codes);
  return TwoHalves<f16>::scale(mask_and_set(fields + twice(0x80), twice(0x4000), fields), 8);
}

PG_DEVICE f32 value_of_scale(e4m3 scale) { return half_to_float(e4m3_as_halves(scale.bits)); }
