// What a kernel built for the host calls in the machine. Shared memory is named by offsets.

extern "C" {

unsigned pg_emu_thread();
unsigned pg_emu_block();
unsigned pg_emu_blocks();
char* pg_emu_shared();

void pg_emu_watch_global(const void* address, int bytes, bool writes);
void pg_emu_watch_shared(int offset, int bytes, bool writes);
void pg_emu_watch_counter(const void* address);
void pg_emu_watch_main_loop(bool inside);
void pg_emu_refuse(const char* reason);

void pg_emu_wait_for_earlier_kernels();
void pg_emu_device_fence();
void pg_emu_proxy_fence();
void pg_emu_wave_barrier();
void pg_emu_block_barrier();
void pg_emu_cluster_barrier();
unsigned pg_emu_shuffle(unsigned value, int from_lane);

float pg_emu_half_to_float(unsigned short bits);
unsigned short pg_emu_float_to_half(float value);
unsigned short pg_emu_float_to_bfloat(float value);
unsigned pg_emu_multiply_add_halves(unsigned a, unsigned b, unsigned c);
float pg_emu_dot_halves(unsigned a, unsigned b, float sum);

// `name` is in PTX's style: a family, a shape such as m16n8k8, and the types of D, A and B.
const void* pg_emu_find_instruction(const char* name);
void pg_emu_multiply(const void* instruction, void* sums, const void* a, const void* b);
// wmma's. `operand` is 'a' or 'b', and a stride counts elements.
void pg_emu_load_fragment(const void* instruction, char operand, void* to, int offset, int stride);
void pg_emu_store_fragment(const void* instruction, bool by_rows, const void* from, int offset,
                           int stride);
void pg_emu_load_matrices(unsigned* to, int count, bool transpose, int offset);
void pg_emu_store_matrices(const unsigned* from, int count, int offset);

void pg_emu_copy_async(int offset, const void* source, int bytes, bool valid);
void pg_emu_commit_copies();
void pg_emu_wait_for_copies(int pending);

void pg_emu_init_barrier(int barrier, int arrivals);
void pg_emu_arrive(int barrier, int rank, int expected_bytes);  // Rank -1 is this block.
void pg_emu_wait_for_phase(int barrier, unsigned parity);
void pg_emu_load_box(int offset, const void* map, const int* box, int barrier, unsigned ranks);
void pg_emu_load_patches(int offset, const void* map, int axes, int channel, const int* corner,
                         const int* way, int barrier);  // Those two start with the image.
void pg_emu_store_box(const void* map, const int* box, int offset);
void pg_emu_wait_for_stores(int pending);
void pg_emu_begin_multiplies();
void pg_emu_multiply_async(const void* instruction, void* sums, unsigned long long a,
                           unsigned long long b, bool accumulate, bool a_transposed,
                           bool b_transposed);
void pg_emu_commit_multiplies();
void pg_emu_wait_for_multiplies(int pending);

}  // extern "C"
