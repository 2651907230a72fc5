// Element types, packs of elements, conversions, and access to memory.

#ifndef PG_EMULATOR  // The emulator keeps loops rolled, and checks each access through the hooks.
#define PG_UNROLL _Pragma("unroll")
#define PG_ROLLED _Pragma("unroll 1")
#define PG_WATCH_GLOBAL(address, bytes, writes)
#define PG_WATCH_SHARED(offset, bytes)
#define PG_WATCH_MAIN_LOOP(inside)
#endif

using s8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using s32 = int;
using u32 = unsigned;
using s64 = long long;
using u64 = unsigned long long;
using f32 = float;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct tf32 { u32 bits; };  // An f32 whose low 13 bits are clear.

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;

template <class T> PG_CONSTEXPR T smaller(T a, T b) { return a < b ? a : b; }
template <class T> PG_CONSTEXPR T larger(T a, T b) { return a > b ? a : b; }

template <class To, class From>
PG_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  union { From from; To to; } both = {from};
  return both.to;
}

template <int BYTES> struct UnsignedOf { using Type = u32; };
template <> struct UnsignedOf<1> { using Type = u8; };
template <> struct UnsignedOf<2> { using Type = u16; };

// N elements held in 32-bit words, as they lie in registers and in memory.
template <class T, int N>
struct Pack {
  static constexpr int BYTES = N * sizeof(T);
  static constexpr int WORDS = (BYTES + 3) / 4;
  static constexpr u32 PER_WORD = 4 / sizeof(T);
  using Bits = typename UnsignedOf<sizeof(T)>::Type;

  alignas(BYTES % 16 == 0 ? 16 : BYTES % 8 == 0 ? 8 : 4) u32 words[WORDS];

  PG_DEVICE T get(u32 i) const {
    return same_bits<T>(Bits(words[i / PER_WORD] >> i % PER_WORD * 8 * sizeof(T)));
  }

  // Element i must still be zero.
  PG_DEVICE void put(u32 i, T value) {
    words[i / PER_WORD] |= u32(same_bits<Bits>(value)) << i % PER_WORD * 8 * sizeof(T);
  }

  // Elements first to first + COUNT must still be zero.
  template <int COUNT>
  PG_DEVICE void put(u32 first, const Pack<T, COUNT>& part) {
    if constexpr (Pack<T, COUNT>::BYTES < 4) {
      words[first / PER_WORD] |= part.words[0] << first % PER_WORD * 8 * sizeof(T);
    } else {
      PG_UNROLL for (int w = 0; w < part.WORDS; ++w) words[first / PER_WORD + w] = part.words[w];
    }
  }

  // `first` must start a word.
  template <int COUNT>
  PG_DEVICE Pack<T, COUNT> part(u32 first) const {
    Pack<T, COUNT> result;
    PG_UNROLL for (int w = 0; w < result.WORDS; ++w) result.words[w] = words[first / PER_WORD + w];
    return result;
  }
};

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

// Floats round to nearest even, and integers saturate.
template <class To, class From>
PG_DEVICE To convert(From value) {
  if constexpr (same_type<To, From>) return value;
  else if constexpr (same_type<From, f16>) return convert<To>(half_to_float(value.bits));
  else if constexpr (same_type<From, bf16>) return convert<To>(same_bits<f32>(u32(value.bits) << 16));
  else if constexpr (same_type<From, tf32>) return convert<To>(same_bits<f32>(value.bits));
  else if constexpr (same_type<To, f16>) return {u16(floats_to_halves(value, 0))};
  else if constexpr (same_type<To, bf16>) return {u16(floats_to_bfloats(value, 0))};
  else if constexpr (same_type<To, tf32>) return {round_low_bits<13>(value)};
  else if constexpr (same_type<To, s8>) return To(larger<s32>(-128, smaller<s32>(value, 127)));
  else if constexpr (same_type<To, u8>) return To(larger<s32>(0, smaller<s32>(value, 255)));
  else return To(value);
}

template <class To, class From, int N>
PG_DEVICE Pack<To, N> convert_all(const From (&values)[N]) {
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
PG_DEVICE f32 multiply_add(f32 a, f32 b, f32 c) { return a * b + c; }

// Each of these is one access of at most 16 bytes, aligned to its size.
template <class T, int N>
PG_DEVICE Pack<T, N> read_pack(const char* address) {
  using Narrow = typename UnsignedOf<N * sizeof(T)>::Type;
  if constexpr (N * sizeof(T) < 4) return {{*reinterpret_cast<const Narrow*>(address)}};
  else return *reinterpret_cast<const Pack<T, N>*>(address);
}

template <class T, int N>
PG_DEVICE void write_pack(char* address, const Pack<T, N>& pack) {
  using Narrow = typename UnsignedOf<N * sizeof(T)>::Type;
  if constexpr (N * sizeof(T) < 4) *reinterpret_cast<Narrow*>(address) = Narrow(pack.words[0]);
  else *reinterpret_cast<Pack<T, N>*>(address) = pack;
}

template <class T, int N>
PG_DEVICE Pack<T, N> load_global(const char* address) {
  PG_WATCH_GLOBAL(address, N * sizeof(T), false);
  return read_pack<T, N>(address);
}

template <class T, int N>
PG_DEVICE void store_global(char* address, const Pack<T, N>& pack) {
  PG_WATCH_GLOBAL(address, N * sizeof(T), true);
  write_pack(address, pack);
}

template <class T, int N>
PG_DEVICE Pack<T, N> load_shared(int offset) {
  PG_WATCH_SHARED(offset, N * sizeof(T));
  return read_pack<T, N>(shared_base() + offset);
}

template <class T, int N>
PG_DEVICE void store_shared(int offset, const Pack<T, N>& pack) {
  PG_WATCH_SHARED(offset, N * sizeof(T));
  write_pack(shared_base() + offset, pack);
}
