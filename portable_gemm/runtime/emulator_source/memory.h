// Checks on memory accesses, bank conflicts, asynchronous copies, and matrix loads and stores.

static void check_global(const void* address, int64_t bytes, int alignment, bool writes) {
  const Launch& launch = machine->launch;
  const uint64_t start = reinterpret_cast<uint64_t>(address);
  const char* kind = writes ? "write" : "read";
  check_earlier_kernels_ended();
  if (start & (alignment - 1)) fail("misaligned %s of %d bytes at %p", kind, int(bytes), address);
  for (const Region* r = launch.regions; r < launch.regions + launch.region_count; ++r) {
    if (r->start <= start && start + bytes <= r->end && (r->writable || !writes)) return;
  }
  fail("%s of %d bytes at %p, outside the memory that it may %s", kind, int(bytes), address, kind);
}

static void check_shared(int offset, int bytes, int alignment) {
  if (offset & (alignment - 1))
    fail("misaligned access of %d bytes at shared offset %d", bytes, offset);
  if (offset < 0 || offset + bytes > machine->launch.shared_bytes) {
    fail("access at shared offset %d, outside the block's %d bytes", offset,
         int(machine->launch.shared_bytes));
  }
}

void pg_emu_watch_global(const void* address, int bytes, bool writes) {
  check_global(address, bytes, bytes, writes);
  if (writes) check_sole_writer(address, bytes);
  if (machine->launch.check_fences) note_global_access(address, writes);
}

void pg_emu_watch_counter(const void* address) {
  check_global(address, 4, 4, true);
  note_count();
}

// No bytes means that this lane takes no part in an access that its wave makes.
void pg_emu_watch_shared(int offset, int bytes, bool writes) {
  if (bytes) check_shared(offset, bytes, bytes);
  if (writes) note_shared_write(self(), {offset, bytes});
  if (self().in_main_loop) self().accesses.push_back({offset, bytes});
}

// The model: 32 banks of 4 bytes serve a wave 128 bytes at a time, in lane order. Lanes that want
// the same word share it. A conflict is each further pass that one such group needs.
static int conflicts_in_group(const Fiber* lanes, int count, size_t index) {
  constexpr int BANKS = 32;
  std::vector<int> words;
  for (const Fiber* lane = lanes; lane < lanes + count; ++lane) {
    if (index >= lane->accesses.size()) continue;
    const SharedAccess access = lane->accesses[index];
    for (int byte = 0; byte < access.bytes; byte += 4) words.push_back((access.offset + byte) / 4);
  }
  std::sort(words.begin(), words.end());
  words.erase(std::unique(words.begin(), words.end()), words.end());
  int in_bank[BANKS] = {}, passes = 1;
  for (int word : words) passes = std::max(passes, ++in_bank[word % BANKS]);
  return passes - 1;
}

// Each lane's nth access is taken to be the same instruction, as it is while a wave does not
// diverge.
static void count_conflicts(Fiber* lanes) {
  Launch& launch = machine->launch;
  for (size_t index = 0; index < lanes->accesses.size(); ++index) {
    const int group = 128 / std::max(lanes->accesses[index].bytes, 4);
    for (int first = 0; first < launch.wave_size; first += group) {
      launch.bank_conflicts += conflicts_in_group(lanes + first, group, index);
    }
    ++launch.main_loop_accesses;
  }
  for (int lane = 0; lane < launch.wave_size; ++lane) lanes[lane].accesses.clear();
}

void pg_emu_watch_main_loop(bool inside) {
  if (!machine->launch.count_conflicts) return;
  self().in_main_loop = inside;
  if (!inside) wave_collective(count_conflicts);
}

void pg_emu_copy_async(int offset, const void* source, int bytes, bool valid) {
  pg_emu_watch_shared(offset, bytes, true);
  if (valid) check_global(source, bytes, bytes, false);
  memset(pg_emu_shared() + offset, POISON, bytes);  // From now on, the old content may be gone.
  self().copies.add({offset, bytes, valid ? source : nullptr});
}

void pg_emu_commit_copies() { ++self().copies.groups; }

void pg_emu_wait_for_copies(int pending) {
  char* shared = pg_emu_shared();
  self().copies.finish_all_but(pending, [&](const AsyncCopy& copy) {
    if (copy.source) memcpy(shared + copy.offset, copy.source, copy.bytes);
    else memset(shared + copy.offset, 0, copy.bytes);
  });
}

// For each of `count` 8x8 matrices of 16-bit elements, lane 8 * i + r names row r of matrix i, and
// lane l holds row l / 4 at columns 2 * (l % 4) and the next. `move` gets both ends of each
// element.
template <class Move>
static void move_matrices(void* registers, int count, bool transpose, int offset, Move move) {
  pg_emu_watch_shared(offset, int(self().lane) < 8 * count ? 16 : 0, false);
  self().out = registers;
  self().offset = offset;
  wave_collective([&](Fiber* lanes) {
    char* shared = pg_emu_shared();
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 2 * count; ++i) {
        int row = lane / 4, column = lane % 4 * 2 + i % 2;
        if (transpose) std::swap(row, column);
        move(static_cast<uint16_t*>(lanes[lane].out)[i],
             reinterpret_cast<uint16_t*>(shared + lanes[i / 2 * 8 + row].offset)[column]);
      }
    }
  });
}

void pg_emu_load_matrices(unsigned* to, int count, bool transpose, int offset) {
  move_matrices(to, count, transpose, offset,
                [](uint16_t& held, uint16_t& stored) { held = stored; });
}

void pg_emu_store_matrices(const unsigned* from, int count, int offset) {
  move_matrices(const_cast<unsigned*>(from), count, false, offset,
                [](uint16_t& held, uint16_t& stored) { stored = held; });
  note_shared_write(self(), {offset, 16});  // It writes only once the whole warp is there.
}
