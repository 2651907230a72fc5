// Checks that what must come first does. The host's memory is always in order, so a missing fence
// changes no result here, and has to be found by keeping books.

void pg_emu_wait_for_earlier_kernels() { self().has_waited_for_earlier_kernels = true; }

static void check_earlier_kernels_ended() {
  if (machine->launch.overlaps_earlier_kernels && !self().has_waited_for_earlier_kernels)
    fail("touched global memory before waiting for earlier kernels");
}

// TMA sees a thread's writes to shared memory only after that thread's proxy fence.

void pg_emu_proxy_fence() { self().unfenced_shared = {}; }

static void note_shared_write(Fiber& writer, SharedAccess at) {
  writer.unfenced_shared.include(at);
  for (const auto& [offset, bytes] : writer.block->being_stored) {
    if (SharedRange{offset, offset + bytes}.meets(at))
      fail("wrote at shared offset %d, which a store is still reading", at.offset);
  }
}

static void check_fenced_for_tma(const Fiber& writer, SharedAccess at) {
  if (writer.unfenced_shared.meets(at))
    fail("TMA uses shared offset %d, which thread %u wrote with no fence", at.offset, writer.thread);
}

// Blocks run in order here and in any order on a card, so no two may write the same byte.

static void check_sole_writer(const void* address, int64_t bytes) {
  constexpr int PAGE = GlobalOrder::PAGE;
  const unsigned own = self().block->index + 1;
  for (uint64_t at = reinterpret_cast<uint64_t>(address), end = at + bytes; at < end;) {
    auto& page = machine->order.writers[at / PAGE];
    do {
      unsigned& writer = page[at % PAGE];
      if (writer && writer != own) fail("wrote at %p, as block %u did", address, writer - 1);
      writer = own;
    } while (++at < end && at % PAGE);
  }
}

// One block's write reaches another only by this chain: the writer fences, its block adds to a
// counter, the reader's block adds to a counter, and the reader fences.

static void note_global_access(const void* address, bool writes) {
  Fiber& fiber = self();
  auto& written = machine->order.writes;
  if (writes) {
    written[address] = {fiber.block->index, 0};
    fiber.unfenced_writes.push_back(address);
    return;
  }
  const auto found = written.find(address);
  if (found == written.end() || found->second.block == fiber.block->index) return;
  const auto [block, published_at] = found->second;
  if (!published_at) fail("read what block %u wrote, and did not fence before it counted", block);
  if (fiber.acquired_at < published_at) fail("read what block %u wrote, with no fence", block);
}

void pg_emu_device_fence() {
  Fiber& fiber = self();
  for (const void* address : fiber.unfenced_writes) fiber.block->fenced_writes.push_back(address);
  fiber.unfenced_writes.clear();
  fiber.acquired_at = fiber.block->counted_at;
}

static void note_count() {
  Block& block = *self().block;
  block.counted_at = ++machine->order.time;
  for (const void* address : block.fenced_writes) {
    machine->order.writes[address].published_at = block.counted_at;
  }
  block.fenced_writes.clear();
}
