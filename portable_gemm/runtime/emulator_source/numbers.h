// The number formats that the host has no type for.

#include <cmath>

template <class To, class From>
static To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

static float half_value(uint16_t bits) {
  // Moved into place, a half's exponent is 112 too small, subnormal or not.
  const uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = uint32_t(bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return same_bits<float>(sign | 0x7f800000 | rest);
  return same_bits<float>(sign | rest) * 0x1p112f;
}

float pg_emu_half_to_float(unsigned short bits) { return half_value(bits); }

// Rounds to nearest even by counting in units of the last place.
static uint16_t round_to_16_bits(float value, int mantissa_bits) {
  const int bias = (1 << (14 - mantissa_bits)) - 1, infinity = (2 * bias + 1) << mantissa_bits;
  if (std::isnan(value)) return 0x7fff;
  const uint32_t bits = same_bits<uint32_t>(value);
  const int exponent = std::max(int(bits >> 23 & 0xff) - 127, 1 - bias);
  const double per_unit = same_bits<double>(uint64_t(1023 + mantissa_bits - exponent) << 52);
  const double units = std::min(std::rint(std::fabs(value) * per_unit), 65536.0);
  const int magnitude = ((exponent + bias - 1) << mantissa_bits) + int(units);
  return (bits >> 16 & 0x8000) | std::min(magnitude, infinity);
}

unsigned short pg_emu_float_to_half(float value) { return round_to_16_bits(value, 10); }
unsigned short pg_emu_float_to_bfloat(float value) { return round_to_16_bits(value, 7); }
