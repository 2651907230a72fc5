int pg_emu_start(void (*kernel)(const void*), const void* arguments, int64_t blocks,
                 int cluster_blocks, int threads, int wave_size, int shared_bytes,
                 bool is_dependent) {
  const Region all_memory = {0, UINT64_MAX, true};
  Launch launch = {kernel,  arguments, &all_memory,  1,           blocks, cluster_blocks,
                   threads, wave_size, shared_bytes, is_dependent};
  pg_emu_launch(&launch);
  if (!launch.error[0]) return PORTABLE_GEMM_OK;
  return portable_gemm_fail(PORTABLE_GEMM_RUNTIME_ERROR, "the emulator stopped a kernel: %s",
                            launch.error);
}

void pg_emu_encode_map(void* map, uintptr_t address, const uint64_t* extents,
                       const uint64_t* strides, int box_rows, bool rounds_to_tf32) {
  TensorMap own = {reinterpret_cast<char*>(address), {}, {}, box_rows, rounds_to_tf32};
  std::copy_n(extents, 4, own.extents);
  std::copy_n(strides, 4, own.strides);
  memcpy(map, &own, sizeof own);
}
