// Goes in front of a kernel's source, in either language, to build it for the host.

// Kernels reuse the same names, and the loader would otherwise let them share static variables.
#pragma GCC visibility push(hidden)

#define PG_EMULATOR 1
#define PG_UNROLL
#define PG_UNROLL_BY(count)
#define PG_ROLLED
#define PG_WATCH_GLOBAL(address, bytes, writes) pg_emu_watch_global(address, bytes, writes)
#define PG_WATCH_SHARED(offset, bytes, writes) pg_emu_watch_shared(offset, bytes, writes)
#define PG_WATCH_COUNTER(address) pg_emu_watch_counter(address)
#define PG_WATCH_MAIN_LOOP(inside) pg_emu_watch_main_loop(inside)

#define PG_INSTRUCTION(name) \
  [] { static const void* found = pg_emu_find_instruction(name); return found; }()
#define PG_EMULATE(name, d, a, b) pg_emu_multiply(PG_INSTRUCTION(name), d, a, b)

inline void wait_for_earlier_kernels() { pg_emu_wait_for_earlier_kernels(); }
inline char* shared_base() { return pg_emu_shared(); }
inline float half_to_float(unsigned short bits) { return pg_emu_half_to_float(bits); }

inline unsigned multiply_add_halves(unsigned a, unsigned b, unsigned c) {
  return pg_emu_multiply_add_halves(a, b, c);
}

inline unsigned floats_to_halves(float low, float high) {
  return pg_emu_float_to_half(low) | unsigned(pg_emu_float_to_half(high)) << 16;
}

#define PG_EMU_ENTRY(kernel)                                                              \
  extern "C" __attribute__((visibility("default"))) void pg_emu_entry(const void* bytes) { \
    pg_emu_call(kernel, bytes);                                                           \
  }

// Calls a kernel with the bytes that a launch passed, which need not be aligned.
template <class Arguments>
void pg_emu_call(void (*kernel)(Arguments), const void* bytes) {
  Arguments arguments;
  __builtin_memcpy(&arguments, bytes, sizeof arguments);
  kernel(arguments);
}
