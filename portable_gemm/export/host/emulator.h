// Launching on the emulator. Its memory is the host's, and its work is done when a call returns.

inline int clear(uintptr_t address, size_t bytes, void*) {
  std::memset(reinterpret_cast<void*>(address), 0, bytes);
  return PORTABLE_GEMM_OK;
}

template <class Program>
int start(typename Program::Arguments& arguments, s64 blocks, void*) {
  constexpr Grid GRID = Program::GRID;
  constexpr int PROCESSORS = 4;
  constexpr s64 CLUSTERS = std::max(1, PROCESSORS * GRID.resident_blocks / GRID.cluster_blocks);
  const auto kernel = [](const void* bytes) {
    Program::entry()(*static_cast<const typename Program::Arguments*>(bytes));
  };
  if (GRID.resident_blocks) blocks = std::min(blocks, CLUSTERS * GRID.cluster_blocks);
  return pg_emu_start(kernel, &arguments, blocks, GRID.cluster_blocks, GRID.threads, GRID.wave_size,
                      GRID.shared_bytes, GRID.is_dependent);
}

inline int encode_map(void* map, const TensorLayout& x) {
  pg_emu_encode_map(map, x.address, x.extents, x.strides, x.box_rows, x.rounds_to_tf32);
  return PORTABLE_GEMM_OK;
}
