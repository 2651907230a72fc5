// Writes the bytes that its launch carries to device memory.

PG_KERNEL(sizeof(Message::content) / 8) void portable_gemm(const Message message) {
  wait_for_earlier_kernels();
  const u32 i = thread_index();
  if (i < message.words) store_global(message.address + 8 * i, pack_of(message.content[i]));
}
