// What an exported kernel calls in the emulator's machine.

extern "C" {

int pg_emu_start(void (*kernel)(const void*), const void* arguments, int64_t blocks,
                 int cluster_blocks, int threads, int wave_size, int shared_bytes,
                 bool is_dependent);
void pg_emu_encode_map(void* map, uintptr_t address, const uint64_t* extents,
                       const uint64_t* strides, int box_rows, bool rounds_to_tf32);

}  // extern "C"
