// Conversions between the element types, and the arithmetic of each.

// Rounds an f32 to nearest even, so that its low DROPPED bits are clear.
template <int DROPPED>
PG_DEVICE u32 round_low_bits(float value) {
  constexpr u32 LOW = (1u << DROPPED) - 1;
  const u32 bits = same_bits<u32>(value);
  // Rounding could carry a NaN's payload into its sign, or leave an infinity.
  return (value != value ? 0x7fffffffu : bits + LOW / 2 + (bits >> DROPPED & 1)) & ~LOW;
}

#if !PG_BF16_CONVERT
PG_DEVICE u32 floats_to_bfloats(float low, float high) {
  return round_low_bits<16>(low) >> 16 | round_low_bits<16>(high);
}
#endif

// Two tf32 whose sum is an f32, to about its own precision. An infinity or a NaN goes into the low
// part and leaves a finite high one of the same sign: in the high part it would meet the other
// operand's low part, which may be zero or have either sign.
struct Split {
  tf32 high, low;

  PG_DEVICE explicit Split(float value) {
    constexpr u32 SIGN = 0x80000000, EXPONENT = 0x7f800000, ONE = 0x3f800000, KEPT = ~0x1fffu;
    const u32 bits = same_bits<u32>(value), nearest = (bits + 0x1000) & KEPT;
    high.bits = (nearest & EXPONENT) == EXPONENT ? bits & KEPT : nearest;
    if ((bits & EXPONENT) == EXPONENT) high.bits = (bits & SIGN) | ONE;
    low.bits = same_bits<u32>(value - same_bits<f32>(high.bits)) & KEPT;
  }
};

template <class T> constexpr bool is_integer = !same_type<T, f32> && !same_type<T, f64>;

template <class To, class From>
PG_DEVICE To saturate(From value) {
  constexpr bool TO_SIGNED = To(-1) < To(0), FROM_SIGNED = From(-1) < From(0);
  constexpr u64 MOST = ~0ull >> (64 - 8 * sizeof(To) + TO_SIGNED);
  constexpr s64 LEAST = TO_SIGNED ? -s64(MOST) - 1 : 0;
  if constexpr (FROM_SIGNED && (sizeof(To) < sizeof(From) || !TO_SIGNED)) {
    value = larger(value, From(LEAST));
  }
  if constexpr (MOST < ~0ull >> (64 - 8 * sizeof(From) + FROM_SIGNED)) {
    value = smaller(value, From(MOST));
  }
  return To(value);
}

// Ties go to the even one. From LARGE on, a float has no bits for a fraction.
template <class T>
PG_DEVICE T nearest_whole(T x) {
  constexpr T LARGE = sizeof(T) == 8 ? 0x1p52 : 0x1p23;
  const T size = x < 0 ? -x : x, whole = size + LARGE - LARGE;
  return !(size < LARGE) || x == 0 ? x : x < 0 ? -whole : whole;
}

// For an integer type whose limits the float holds exactly. A NaN gives zero.
template <class To, class From>
PG_DEVICE To round_and_saturate(From value) {
  constexpr bool SIGNED = To(-1) < To(0);
  constexpr From MOST = From(~0ull >> (64 - 8 * sizeof(To) + SIGNED)), LEAST = SIGNED * (-MOST - 1);
  return value != value ? To(0) : To(nearest_whole(smaller(larger(value, LEAST), MOST)));
}

// Floats round to nearest even, and integers saturate.
template <class To, class From>
PG_DEVICE To convert(From value) {
  if constexpr (same_type<To, From>) return value;
  else if constexpr (is_complex<To>) {
    using Part = typename To::Part;
    if constexpr (is_complex<From>)
      return {convert<Part>(value.real), convert<Part>(value.imaginary)};
    else return {convert<Part>(value), {}};
  }
  else if constexpr (same_type<From, f16>) return convert<To>(half_to_float(value.bits));
  else if constexpr (same_type<From, bf16>)
    return convert<To>(same_bits<f32>(u32(value.bits) << 16));
  else if constexpr (same_type<From, tf32>) return convert<To>(same_bits<f32>(value.bits));
  else if constexpr (same_type<To, f16>) return {u16(floats_to_halves(value, 0))};
  else if constexpr (same_type<To, bf16>) return {u16(floats_to_bfloats(value, 0))};
  else if constexpr (same_type<To, tf32>) return {round_low_bits<13>(value)};
  else if constexpr (is_integer<To> && !is_integer<From>) return round_and_saturate<To>(value);
  else if constexpr (is_integer<To>) return saturate<To>(value);
  else return To(value);
}

// For an operand of a sum. Integers wrap around here, as the sum itself does.
template <class To, class From>
PG_DEVICE To widen(From value) {
  if constexpr (same_type<To, u32> || same_type<To, u64> || same_type<To, s32> ||
                same_type<To, s64>) {
    return To(value);
  } else {
    return convert<To>(value);
  }
}

template <class To, int N, class From>
PG_DEVICE Pack<To, N> convert_all(const From* values) {
  Pack<To, N> result = {};
  if constexpr (N % 2 == 0 && (same_type<To, f16> || same_type<To, bf16>)) {
    PG_UNROLL for (int i = 0; i < N; i += 2) {
      result.words[i / 2] = same_type<To, f16> ? floats_to_halves(values[i], values[i + 1])
                                               : floats_to_bfloats(values[i], values[i + 1]);
    }
  } else {
    PG_UNROLL for (int i = 0; i < N; ++i) result.put(i, convert<To>(values[i]));
  }
  return result;
}

// Integers wrap around, as they do in the matrix instructions.
PG_DEVICE s32 multiply_add(s32 a, s32 b, s32 c) { return s32(u32(a) * u32(b) + u32(c)); }
PG_DEVICE s64 multiply_add(s64 a, s64 b, s64 c) { return s64(u64(a) * u64(b) + u64(c)); }
template <class T> PG_DEVICE T multiply_add(T a, T b, T c) { return a * b + c; }

PG_DEVICE HalfPair multiply_add(HalfPair a, HalfPair b, HalfPair c) {
  return {multiply_add_halves(a.bits, b.bits, c.bits)};
}
PG_DEVICE f16 multiply_add(f16 a, f16 b, f16 c) {
  return {u16(multiply_add_halves(a.bits, b.bits, c.bits))};
}

template <class T>
PG_DEVICE T one() {
  if constexpr (same_type<T, HalfPair>) return {0x3c003c00};
  else return convert<T>(1);
}

template <class T> PG_DEVICE T add(T a, T b) { return multiply_add(a, one<T>(), b); }
template <class T> PG_DEVICE Complex<T> add(Complex<T> a, Complex<T> b) {
  return {add(a.real, b.real), add(a.imaginary, b.imaginary)};
}
template <class T> PG_DEVICE Pair<T> add(Pair<T> a, Pair<T> b) {
  return {add(a.first, b.first), add(a.second, b.second)};
}
template <class T> PG_DEVICE Pair<T> multiply_add(T a, Pair<T> b, Pair<T> c) {
  return {multiply_add(a, b.first, c.first), multiply_add(a, b.second, c.second)};
}

template <class T>
PG_DEVICE T negate(T x) {
  if constexpr (same_type<T, HalfPair>) return {x.bits ^ 0x80008000};
  else if constexpr (same_type<T, f16>) return {u16(x.bits ^ 0x8000)};
  else if constexpr (is_integer<T>) return T(0 - u64(x));
  else return -x;
}

template <class T>
PG_DEVICE Complex<T> multiply_add(Complex<T> a, Complex<T> b, Complex<T> c) {
  return {multiply_add(negate(a.imaginary), b.imaginary, multiply_add(a.real, b.real, c.real)),
          multiply_add(a.imaginary, b.real, multiply_add(a.real, b.imaginary, c.imaginary))};
}

template <class T> PG_DEVICE T sum_at(const T* sums, int i) { return sums[i]; }
PG_DEVICE f16 sum_at(const HalfPair* sums, int i) { return {u16(sums[i / 2].bits >> i % 2 * 16)}; }

template <class T> PG_DEVICE T conjugate(T x) { return x; }
template <class T>
PG_DEVICE Complex<T> conjugate(Complex<T> x) {
  return {x.real, negate(x.imaginary)};
}

template <class T> PG_DEVICE bool is_zero(T x) { return x == 0; }
template <class T> PG_DEVICE bool is_zero(Complex<T> x) { return x.real == 0 && x.imaginary == 0; }
