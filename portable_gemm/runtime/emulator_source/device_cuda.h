// CUDA's keywords, and the wrappers that kernels_cuda/ writes in PTX.

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)

struct PgIndex { unsigned x; };
#define threadIdx PgIndex{pg_emu_thread()}
#define blockIdx PgIndex{pg_emu_block()}
#define gridDim PgIndex{pg_emu_blocks()}

#define PG_EMULATE_WARPGROUP(name, ...) pg_emu_multiply_async(PG_INSTRUCTION(name), __VA_ARGS__)
#define PG_EMULATE_LOAD(name, ...) pg_emu_load_fragment(PG_INSTRUCTION(name), __VA_ARGS__)
#define PG_EMULATE_STORE(name, ...) pg_emu_store_fragment(PG_INSTRUCTION(name), __VA_ARGS__)

inline void __syncthreads() { pg_emu_block_barrier(); }
inline void __threadfence() { pg_emu_device_fence(); }
inline unsigned atomicAdd(unsigned* counter, unsigned step) { return (*counter += step) - step; }
inline unsigned __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __shfl_sync(unsigned, unsigned value, int lane) {
  return pg_emu_shuffle(value, lane);
}

inline unsigned shared_address(int offset) { return offset; }
inline float power_of_two(float x) { return __builtin_exp2f(x); }
inline float square_root(float x) { return __builtin_sqrtf(x); }
inline double square_root(double x) { return __builtin_sqrt(x); }
inline float reciprocal(float x) { return 1 / x; }

inline unsigned floats_to_bfloats(float low, float high) {
  return pg_emu_float_to_bfloat(low) | unsigned(pg_emu_float_to_bfloat(high)) << 16;
}

template <int BYTES, bool IS_READ_AGAIN>
void copy_async(int offset, const char* source, bool valid) {
  pg_emu_copy_async(offset, source, BYTES, valid);
}
inline void commit_copies() { pg_emu_commit_copies(); }
template <int PENDING> void wait_for_copies() { pg_emu_wait_for_copies(PENDING); }

template <bool TRANSPOSE, int COUNT>
void load_matrices(unsigned (&to)[COUNT], int offset) {
  pg_emu_load_matrices(to, COUNT, TRANSPOSE, offset);
}
inline void store_matrices(int offset, const unsigned* from) {
  pg_emu_store_matrices(from, 4, offset);
}

inline bool elect_one() { return pg_emu_thread() % 32 == 0; }
inline void warp_barrier() { pg_emu_wave_barrier(); }
inline void cluster_barrier() { pg_emu_cluster_barrier(); }
inline void init_barrier(int barrier, int arrivals) { pg_emu_init_barrier(barrier, arrivals); }
inline void wait_for_phase(int barrier, unsigned parity) { pg_emu_wait_for_phase(barrier, parity); }
inline void arrive(int barrier) { pg_emu_arrive(barrier, -1, 0); }
inline void arrive_in_block(int barrier, unsigned rank) { pg_emu_arrive(barrier, rank, 0); }
inline void arrive_and_expect(int barrier, int bytes) { pg_emu_arrive(barrier, -1, bytes); }

template <class Map, class Box>
void load_box(int offset, const Map& map, Box box, int barrier) {
  pg_emu_load_box(offset, &map, &box.inner, barrier, 0);
}
template <class Map, class Box>
void multicast_box(int offset, const Map& map, Box box, int barrier, unsigned short ranks) {
  pg_emu_load_box(offset, &map, &box.inner, barrier, ranks);
}
template <class Map, class Pixel>
void load_patches(int offset, const Map& map, int channel, Pixel corner, Pixel way, int barrier) {
  const int axes = sizeof(way.along) / sizeof(int);
  pg_emu_load_patches(offset, &map, axes, channel, reinterpret_cast<int*>(&corner),
                      reinterpret_cast<int*>(&way), barrier);
}
template <class Map, class Box>
void store_box(const Map& map, Box box, int offset) { pg_emu_store_box(&map, &box.inner, offset); }
template <int PENDING> void wait_for_stores() { pg_emu_wait_for_stores(PENDING); }

inline void fence_for_tma() { pg_emu_proxy_fence(); }
inline void begin_multiplies() { pg_emu_begin_multiplies(); }
inline void commit_multiplies() { pg_emu_commit_multiplies(); }
template <int PENDING> void wait_for_multiplies() { pg_emu_wait_for_multiplies(PENDING); }

// These only steer the compiler or the hardware's own buffers, which the emulator does not model.
inline long long as_one(long long value) { return value; }
template <int COUNT> void give_up_registers() {}
template <int COUNT> void take_registers() {}
template <class Map> void prefetch_tensor_map(const Map&) {}
inline void prefetch(const char*) {}
inline void prefetch_to_l2(const char*) {}
template <class T> void pin(T&) {}
