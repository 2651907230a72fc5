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

static float e4m3_value(uint8_t bits, int bias) {
  const int exponent = bits >> 3 & 15, mantissa = bits & 7;
  const float size = std::ldexp(exponent ? 8 + mantissa : 2 * mantissa, exponent - bias - 3);
  return bits & 128 ? -size : size;
}

static float in_14_bits(float sum) { return same_bits<float>(same_bits<uint32_t>(sum) & ~0x3ffu); }

float pg_emu_half_to_float(unsigned short bits) { return half_value(bits); }

// Rounds to nearest even by counting in units of the last place.
static uint16_t round_to_16_bits(double value, int mantissa_bits) {
  const int bias = (1 << (14 - mantissa_bits)) - 1, infinity = (2 * bias + 1) << mantissa_bits;
  if (std::isnan(value)) return 0x7fff;
  const uint64_t bits = same_bits<uint64_t>(value);
  const int exponent = std::clamp(int(bits >> 52 & 0x7ff) - 1023, 1 - bias, bias + 1);
  const double per_unit = same_bits<double>(uint64_t(1023 + mantissa_bits - exponent) << 52);
  const double units = std::min(std::rint(std::fabs(value) * per_unit), 65536.0);
  const int magnitude = ((exponent + bias - 1) << mantissa_bits) + int(units);
  return (bits >> 48 & 0x8000) | std::min(magnitude, infinity);
}

unsigned short pg_emu_float_to_half(float value) { return round_to_16_bits(value, 10); }
unsigned short pg_emu_float_to_bfloat(float value) { return round_to_16_bits(value, 7); }

unsigned pg_emu_multiply_add_halves(unsigned a, unsigned b, unsigned c) {
  const auto one = [&](int shift) -> unsigned {
    const double exact =
        double(half_value(a >> shift)) * half_value(b >> shift) + half_value(c >> shift);
    return round_to_16_bits(exact, 10) << shift;
  };
  return one(0) | one(16);
}

float pg_emu_dot_halves(unsigned a, unsigned b, float sum) {
  return double(half_value(a)) * half_value(b) + double(half_value(a >> 16)) * half_value(b >> 16) + sum;
}

static float round_to_tf32(float value) {
  if (std::isnan(value)) return NAN;
  const uint32_t bits = same_bits<uint32_t>(value), below = bits & ~0x1fffu, rest = bits - below;
  return same_bits<float>(rest > 0x1000 || (rest == 0x1000 && bits & 0x2000) ? below + 0x2000
                                                                             : below);
}
