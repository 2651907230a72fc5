// Element types, packs of elements, and access to memory.

#ifndef PG_EMULATOR  // The emulator keeps loops rolled, and checks each access through the hooks.
#define PG_UNROLL _Pragma("unroll")
#define PG_PRAGMA(text) _Pragma(#text)
#define PG_UNROLL_BY(count) PG_PRAGMA(unroll count)
#define PG_ROLLED PG_UNROLL_BY(1)
#define PG_WATCH_GLOBAL(address, bytes, writes)
#define PG_WATCH_SHARED(offset, bytes, writes)
#define PG_WATCH_COUNTER(address)
#define PG_WATCH_MAIN_LOOP(inside)
#endif

#if !PG_DEPENDENT_LAUNCH && !defined(PG_EMULATOR)
PG_DEVICE void wait_for_earlier_kernels() {}
#endif

using s8 = signed char;
using u8 = unsigned char;
using s16 = short;
using u16 = unsigned short;
using s32 = int;
using u32 = unsigned;
using s64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct tf32 { u32 bits; };  // An f32 whose low 13 bits are clear.
struct HalfPair { u32 bits; };  // Two f16 sums in one register.
// One element of a packed type is a byte of values that are neighbours along k, lowest bits first.
struct s4 { u8 bits; };
struct u4 { u8 bits; };
struct b1 { u8 bits; };
template <class T> struct Complex { using Part = T; T real, imaginary; };
template <class T> struct Pair { using Part = T; T first, second; };  // Of two products.

template <class T, int N>
struct Values {
  T each[N];

  PG_DEVICE T& operator[](int i) { return each[i]; }
  PG_DEVICE const T& operator[](int i) const { return each[i]; }
};

template <class T> constexpr bool is_complex = false;
template <class T> constexpr bool is_complex<Complex<T>> = true;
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
template <> struct UnsignedOf<8> { using Type = u64; };

// N elements held in 32-bit words, as they lie in registers and in memory.
template <class T, int N>
struct Pack {
  static constexpr int BYTES = N * sizeof(T);
  static constexpr int WORDS = (BYTES + 3) / 4;
  static constexpr u32 PER_WORD = larger<u32>(1, 4 / sizeof(T));
  using Bits = typename UnsignedOf<sizeof(T)>::Type;

  alignas(BYTES % 16 == 0 ? 16 : BYTES % 8 == 0 ? 8 : 4) u32 words[WORDS];

  static PG_CONSTEXPR u32 word(u32 i) { return i * sizeof(T) / 4; }
  static PG_CONSTEXPR u32 shift(u32 i) { return i * sizeof(T) % 4 * 8; }

  PG_DEVICE T get(u32 i) const {
    if constexpr (sizeof(T) > 4) return same_bits<T>(part<1>(i));
    else return same_bits<T>(Bits(words[word(i)] >> shift(i)));
  }

  // Element i must still be zero.
  PG_DEVICE void put(u32 i, T value) {
    if constexpr (sizeof(T) > 4) put(i, same_bits<Pack<T, 1>>(value));
    else words[word(i)] |= u32(same_bits<Bits>(value)) << shift(i);
  }

  // Elements first to first + COUNT must still be zero.
  template <int COUNT>
  PG_DEVICE void put(u32 first, const Pack<T, COUNT>& part) {
    if constexpr (Pack<T, COUNT>::BYTES < 4) {
      words[word(first)] |= part.words[0] << shift(first);
    } else {
      PG_UNROLL for (int w = 0; w < part.WORDS; ++w) words[word(first) + w] = part.words[w];
    }
  }

  // `first` must start a word.
  template <int COUNT>
  PG_DEVICE Pack<T, COUNT> part(u32 first) const {
    Pack<T, COUNT> result;
    PG_UNROLL for (int w = 0; w < result.WORDS; ++w) result.words[w] = words[word(first) + w];
    return result;
  }
};

template <class T>
PG_DEVICE Pack<T, 1> pack_of(T value) {
  Pack<T, 1> pack = {};
  pack.put(0, value);
  return pack;
}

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
  PG_WATCH_SHARED(offset, N * sizeof(T), false);
  return read_pack<T, N>(shared_base() + offset);
}

template <class T, int N>
PG_DEVICE void store_shared(int offset, const Pack<T, N>& pack) {
  PG_WATCH_SHARED(offset, N * sizeof(T), true);
  write_pack(shared_base() + offset, pack);
}
