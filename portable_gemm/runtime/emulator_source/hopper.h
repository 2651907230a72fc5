// Hopper's barriers, copy engine and wgmma. Only the 128-byte swizzle is modelled.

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

static void update(PhaseBarrier& barrier, int arrivals, int bytes) {
  barrier.pending -= arrivals;
  barrier.bytes += bytes;
  if (barrier.pending < 0) fail("too many arrivals in one phase of a barrier");
  if (barrier.pending == 0 && barrier.bytes == 0) {
    barrier.pending = barrier.arrivals;
    ++barrier.phase;
  }
}

void pg_emu_init_barrier(int barrier, int arrivals) {
  check_shared(barrier, 8, 8);
  self().block->phase_barriers[barrier] = {0, arrivals, arrivals, 0};
}

void pg_emu_arrive(int barrier, int rank, int expected_bytes) {
  update(phase_barrier(block_of(rank), barrier), 1, expected_bytes);
}

void pg_emu_wait_for_phase(int barrier, unsigned parity) {
  const PhaseBarrier& state = phase_barrier(*self().block, barrier);
  while (state.phase % 2 == parity) wait_for_change(state.phase);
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
  for (int row = 0; row < map.box_rows && box[1] + row < map.extents[1] && row_bytes > 0; ++row) {
    char* start = corner + row * map.strides[1];
    check_global(start, row_bytes, 16, writes);
    for (int byte = 0; byte < row_bytes; byte += 16) {
      move(start + byte, swizzled(offset + row * ROW_BYTES + byte),
           std::min<int>(16, row_bytes - byte));
    }
  }
}

// A load lands at once, the worst moment for a kernel that releases a stage too early.
static void deliver_box(Block& block, int offset, const TensorMap& map, const int* box,
                        int barrier) {
  const int bytes = map.box_rows * ROW_BYTES;
  check_shared(offset, bytes, 8 * ROW_BYTES);
  memset(block.shared() + offset, 0, bytes);
  walk_box(map, box, offset, false,
           [&](char* from, int to, int n) { memcpy(block.shared() + to, from, n); });
  for (int at = offset; map.rounds_to_tf32 && at < offset + bytes; at += 4) {
    float& value = *reinterpret_cast<float*>(block.shared() + at);
    value = round_to_tf32(value);
  }
  update(phase_barrier(block, barrier), 0, -bytes);
}

void pg_emu_load_box(int offset, const void* map, const int* box, int barrier, unsigned ranks) {
  const TensorMap& tensor = *static_cast<const TensorMap*>(map);
  if (!ranks) deliver_box(*self().block, offset, tensor, box, barrier);
  for (int rank = 0; ranks >> rank; ++rank) {
    if (ranks >> rank & 1) deliver_box(block_of(rank), offset, tensor, box, barrier);
  }
}

void pg_emu_store_box(const void* map, const int* box, int offset) {
  self().stores.add(
      {*static_cast<const TensorMap*>(map), {box[0], box[1], box[2], box[3]}, offset});
  ++self().stores.groups;
}

void pg_emu_wait_for_stores(int pending) {
  const char* shared = pg_emu_shared();
  self().stores.finish_all_but(pending, [&](const BoxStore& store) {
    walk_box(store.map, store.box, store.offset, true,
             [&](char* to, int from, int n) { memcpy(to, shared + from, n); });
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

template <class Value>
static void multiply_shared(const AsyncMultiply& task, Fiber* lanes) {
  const Instruction& op = *task.instruction;
  const auto a = read_operand<Value>(task.a, task.a_transposed, op.a_type, op.m, op.k, op.k, 1);
  const auto b = read_operand<Value>(task.b, task.b_transposed, op.b_type, op.n, op.k, 1, op.n);
  std::vector<Value> d(op.m * op.n);
  if (!task.accumulate) {
    for (int lane = 0; lane < WARPGROUP; ++lane) {
      memset(lanes[lane].out, 0, op.n / 2 * sizeof(Value));
    }
  }
  add_product(op, a.data(), b.data(), lanes, d.data());
}

void pg_emu_multiply_async(const void* instruction, void* sums, unsigned long long a,
                           unsigned long long b, bool accumulate, bool a_transposed,
                           bool b_transposed) {
  const Instruction* op = static_cast<const Instruction*>(instruction);
  if (!op || op->lanes != WARPGROUP) fail("no such warpgroup instruction");
  self().multiplies.add({op, sums, a, b, accumulate, a_transposed, b_transposed});
}

void pg_emu_commit_multiplies() { ++self().multiplies.groups; }

void pg_emu_wait_for_multiplies(int pending) {
  Fiber& fiber = self();
  fiber.multiplies.finish_all_but(pending, [&](const AsyncMultiply& task) {
    fiber.out = task.sums;
    collective(fiber.block->warpgroups[fiber.thread / WARPGROUP], WARPGROUP, [&] {
      Fiber* lanes = &fiber - fiber.thread % WARPGROUP;
      if (task.instruction->sum_type == Type::S32) multiply_shared<uint32_t>(task, lanes);
      else multiply_shared<float>(task, lanes);
    });
  });
}
