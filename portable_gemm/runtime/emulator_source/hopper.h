// Hopper's barriers, TMA and wgmma. Only the 128-byte swizzle is modelled.

constexpr int ROW_BYTES = 128;

static int swizzled(int offset) { return offset ^ (offset >> 7 & 7) << 4; }

static Block& block_of(int rank) {
  if (rank < 0) return *self().block;
  if (rank >= int(machine->blocks.size())) fail("the cluster has no block of rank %d", rank);
  if (!machine->blocks[rank].running)
    fail("reached into the block of rank %d after it ended", rank);
  return machine->blocks[rank];
}

static PhaseBarrier& phase_barrier(Block& block, int offset) {
  const auto found = block.phase_barriers.find(offset);
  if (found == block.phase_barriers.end())
    fail("the barrier at offset %d is not initialised", offset);
  return found->second;
}

// Gives whether a new phase began.
static bool update(PhaseBarrier& barrier, int arrivals, int bytes) {
  barrier.pending -= arrivals;
  barrier.bytes += bytes;
  if (barrier.pending < 0) fail("too many arrivals in one phase of a barrier");
  if (barrier.pending || barrier.bytes) return false;
  barrier.pending = barrier.arrivals;
  ++barrier.phase;
  ++barrier.events;
  return true;
}

void pg_emu_init_barrier(int barrier, int arrivals) {
  check_shared(barrier, 8, 8);
  note_shared_write(self(), {barrier, 8});
  self().block->phase_barriers[barrier] = {&self(), nullptr, arrivals, arrivals};
}

// Whoever waited goes first, the worst moment for a kernel that releases a stage too early.
void pg_emu_arrive(int barrier, int rank, int expected_bytes) {
  PhaseBarrier& state = phase_barrier(block_of(rank), barrier);
  if (update(state, 1, expected_bytes) && state.waiter) give_way_to(*state.waiter);
}

// Calls move(in_tensor, shared_offset, bytes) for the part of each 16 bytes of a box that lies
// inside the tensor. strides[0] is the element's size.
template <class Move>
static void walk_box(const TensorMap& map, const int* box, int offset, bool writes, Move move) {
  check_shared(offset, map.box_rows * ROW_BYTES, 8 * ROW_BYTES);
  if (box[2] >= map.extents[2] || box[3] >= map.extents[3]) return;
  int64_t row_bytes = std::min<int64_t>(ROW_BYTES, (map.extents[0] - box[0]) * map.strides[0]);
  if (writes && row_bytes > 0) row_bytes = (row_bytes + 15) / 16 * 16;  // As an H100 does.
  char* corner = map.base;
  for (int axis = 0; axis < 4; ++axis) corner += box[axis] * map.strides[axis];
  const int64_t end = std::min<int64_t>(map.box_rows, map.extents[1] - box[1]);
  for (int row = std::max(0, -box[1]); row < end && row_bytes > 0; ++row) {
    char* start = corner + row * map.strides[1];
    check_global(start, row_bytes, 16, writes);
    if (writes) check_sole_writer(start, row_bytes);
    for (int byte = 0; byte < row_bytes; byte += 16) {
      move(start + byte, swizzled(offset + row * ROW_BYTES + byte),
           std::min<int>(16, row_bytes - byte));
    }
  }
}

static int swept_axes(const TensorMap& map) { return map.sweeps[2].step ? 3 : map.sweeps[0].step ? 2 : 0; }

// The same for im2col mode. From row to row, the filter's corner moves as an odometer does.
template <class Move>
static void walk_patches(BoxCopy load, Move move) {
  const TensorMap& map = load.map;
  const int axes = swept_axes(map);
  for (int row = 0; row < map.box_rows; ++row) {
    char* start = map.base;
    bool inside = true;
    for (int axis = 0; axis < axes + 2; ++axis) {
      const int at = load.box[axis] + (axis > 0 && axis <= axes ? load.to_tap[axis - 1] : 0);
      inside &= at >= 0 && at < map.extents[axis];
      start += at * map.strides[axis];
    }
    if (inside) check_global(start, ROW_BYTES, 16, false);
    for (int byte = 0; inside && byte < ROW_BYTES; byte += 16) {
      move(start + byte, swizzled(load.offset + row * ROW_BYTES + byte), 16);
    }
    int axis = 1;
    for (; axis <= axes; ++axis) {
      const auto& sweep = map.sweeps[axis - 1];
      if ((load.box[axis] += sweep.step) < map.extents[axis] + sweep.upper) break;
      load.box[axis] = sweep.lower;
    }
    if (axis > axes) ++load.box[axis];
  }
}

static BoxCopy box_copy(const void* map, const int* box, int offset) {
  check_earlier_kernels_ended();
  return {*static_cast<const TensorMap*>(map), {box[0], box[1], box[2], box[3]}, offset};
}

// The old content is gone at once, and the new lands only when a thread waits for it.
static void start_load(Block& block, const BoxCopy& load, int barrier) {
  PhaseBarrier& state = phase_barrier(block, barrier);
  check_fenced_for_tma(*state.initialiser, {barrier, 8});
  check_shared(load.offset, load.map.box_rows * ROW_BYTES, 8 * ROW_BYTES);
  memset(block.shared() + load.offset, POISON, load.map.box_rows * ROW_BYTES);
  state.loads.push_back(load);
  ++state.events;
}

static void land(const BoxCopy& load, PhaseBarrier& barrier) {
  char* shared = pg_emu_shared();
  const int bytes = load.map.box_rows * ROW_BYTES;
  memset(shared + load.offset, 0, bytes);
  const auto move = [&](char* from, int to, int n) { memcpy(shared + to, from, n); };
  if (swept_axes(load.map)) walk_patches(load, move);
  else walk_box(load.map, load.box, load.offset, false, move);
  for (int at = 0; load.map.rounds_to_tf32 && at < bytes; at += 4) {
    float& value = *reinterpret_cast<float*>(shared + load.offset + at);
    value = round_to_tf32(value);
  }
  update(barrier, 0, -bytes);
}

void pg_emu_wait_for_phase(int barrier, unsigned parity) {
  PhaseBarrier& state = phase_barrier(*self().block, barrier);
  while (state.phase % 2 == parity) {
    if (state.loads.empty()) {
      state.waiter = &self();
      wait_for_change(state.events);
      if (state.waiter == &self()) state.waiter = nullptr;
    }
    for (const BoxCopy& load : state.loads) land(load, state);
    state.loads.clear();
  }
}

void pg_emu_load_box(int offset, const void* map, const int* box, int barrier, unsigned ranks) {
  const BoxCopy load = box_copy(map, box, offset);
  if (!ranks) start_load(*self().block, load, barrier);
  for (int rank = 0; ranks >> rank; ++rank) {
    if (ranks >> rank & 1) start_load(block_of(rank), load, barrier);
  }
}

void pg_emu_load_patches(int offset, const void* map, int axes, int channel, const int* corner,
                         const int* way, int barrier) {
  check_earlier_kernels_ended();
  BoxCopy load = {*static_cast<const TensorMap*>(map), {channel}, offset};
  if (swept_axes(load.map) != axes) fail("the tensor map is not for im2col over %d axes", axes);
  for (int i = 0; i < axes; ++i) {
    const int at = load.box[i + 1] = corner[axes - i], tap = load.to_tap[i] = way[axes - i];
    if (at < load.map.sweeps[i].lower || at >= load.map.extents[i + 1] + load.map.sweeps[i].upper)
      fail("an im2col load starts outside its bounding box");
    if (tap < 0 || tap >> (axes == 2 ? 8 : 5)) fail("an im2col offset of %d is too large", tap);
  }
  load.box[axes + 1] = corner[0];
  start_load(*self().block, load, barrier);
}

void pg_emu_store_box(const void* map, const int* box, int offset) {
  Fiber& fiber = self();
  const BoxCopy store = box_copy(map, box, offset);
  const int bytes = store.map.box_rows * ROW_BYTES;
  const Fiber* threads = &fiber - fiber.thread;
  for (int i = 0; i < machine->launch.threads; ++i) {
    check_fenced_for_tma(threads[i], {offset, bytes});
  }
  fiber.block->being_stored[offset] = bytes;
  fiber.stores.add(store);
  ++fiber.stores.groups;
}

void pg_emu_wait_for_stores(int pending) {
  const char* shared = pg_emu_shared();
  self().stores.finish_all_but(pending, [&](const BoxCopy& store) {
    walk_box(store.map, store.box, store.offset, true,
             [&](char* to, int from, int n) { memcpy(to, shared + from, n); });
    self().block->being_stored.erase(store.offset);
  });
}

// Reads the `extent` by k operand that a descriptor names; (mn, k) goes to mn * mn_step + k *
// k_step.
template <class Value>
static std::vector<Value> read_operand(uint64_t descriptor, bool transposed, Type type, int extent,
                                       int depth, int mn_step, int k_step) {
  if (descriptor >> 62 != 1) fail("a wgmma descriptor does not ask for the 128-byte swizzle");
  const auto field = [&](int bit) { return int(descriptor >> bit & 0x3fff) * 16; };
  const int start = field(0), leading = field(16), eight_rows = field(32);
  const int size = bits_of(type) / 8, in_chunk = 16 / size;
  const int rows = transposed ? depth : extent, length = transposed ? extent : depth;
  std::vector<Value> values(extent * depth);
  for (int row = 0; row < rows; ++row) {
    for (int first = 0; first < length; first += in_chunk) {
      const int offset = swizzled(start + row / 8 * eight_rows + row % 8 * ROW_BYTES +
                                  first * size / ROW_BYTES * leading + first * size % ROW_BYTES);
      check_shared(offset, 16, 16);
      int places[16];
      for (int i = 0; i < in_chunk; ++i) {
        places[i] = transposed ? (first + i) * mn_step + row * k_step
                               : row * mn_step + (first + i) * k_step;
      }
      decode(type, pg_emu_shared() + offset, in_chunk, places, values.data());
    }
  }
  return values;
}

// In a descriptor's place, each lane gave the address of its registers. They are read only now, so
// they must not have changed since.
template <class Value>
static std::vector<Value> read_registers(const Instruction& op, const Fiber* lanes) {
  std::vector<Value> values(op.m * op.k);
  const int count = values.size() / WARPGROUP;
  for (int lane = 0; lane < WARPGROUP; ++lane) {
    decode(op.a_type, lanes[lane].in_a, count, &op.a_places[lane * count], values.data());
  }
  return values;
}

template <class Value>
static void multiply_shared(const AsyncMultiply& task, Fiber* lanes) {
  const Instruction& op = *task.instruction;
  for (int lane = 0; task.a >> 62 && lane < WARPGROUP; ++lane) {  // It reads as TMA does.
    check_fenced_for_tma(lanes[lane], {int(task.a & 0x3fff) * 16, 16});
  }
  const auto a = task.a >> 62
      ? read_operand<Value>(task.a, task.a_transposed, op.a_type, op.m, op.k, op.k, 1)
      : read_registers<Value>(op, lanes);
  const auto b = read_operand<Value>(task.b, task.b_transposed, op.b_type, op.n, op.k, 1, op.n);
  std::vector<Value> d(op.m * op.n);
  if (!task.accumulate) {
    for (int lane = 0; lane < WARPGROUP; ++lane) {
      memset(lanes[lane].out, 0, op.n / 2 * sizeof(Value));
    }
  }
  add_product(op, a.data(), b.data(), lanes, d.data());
}

void pg_emu_begin_multiplies() { self().has_fenced_sums = true; }

void pg_emu_multiply_async(const void* instruction, void* sums, unsigned long long a,
                           unsigned long long b, bool accumulate, bool a_transposed,
                           bool b_transposed) {
  const Instruction* op = static_cast<const Instruction*>(instruction);
  if (!op || op->lanes != WARPGROUP) fail("no such warpgroup instruction");
  if (!self().has_fenced_sums) fail("a wgmma follows other use of its sums with no fence");
  self().multiplies.add({op, sums, a, b, accumulate, a_transposed, b_transposed});
}

void pg_emu_commit_multiplies() { ++self().multiplies.groups; }

void pg_emu_wait_for_multiplies(int pending) {
  Fiber& fiber = self();
  if (pending == 0) fiber.has_fenced_sums = false;  // Other instructions will now use them.
  fiber.multiplies.finish_all_but(pending, [&](const AsyncMultiply& task) {
    fiber.out = task.sums, fiber.in_a = reinterpret_cast<const void*>(task.a);
    collective(fiber.block->warpgroups[fiber.thread / WARPGROUP], WARPGROUP, [&] {
      Fiber* lanes = &fiber - fiber.thread % WARPGROUP;
      if (task.instruction->sum_type == Type::S32) multiply_shared<uint32_t>(task, lanes);
      else multiply_shared<float>(task, lanes);
    });
  });
}
