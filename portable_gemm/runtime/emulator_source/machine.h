// The machine's state, and the scheduler that runs one cluster of blocks on one host thread.
//
// A wave runs for as long as any of its lanes can, and only then does the next get a turn. That is
// as far apart as waves may legally drift, so a missing barrier gives a wrong result every time.

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <unordered_map>

constexpr int WARPGROUP = 128;
constexpr unsigned char POISON = 0xff;  // A NaN in every float type.

struct Region { uint64_t start, end, writable; };

// runtime/emulator.py mirrors this.
struct Launch {
  void (*kernel)(const void* arguments);
  const void* arguments;
  const Region* regions;
  int64_t region_count, blocks, cluster_blocks, threads, wave_size, shared_bytes;
  int64_t overlaps_earlier_kernels, reverse_waves, count_conflicts, check_fences;
  int64_t main_loop_accesses, bank_conflicts;  // Results.
  char error[256];
};

struct Meeting { unsigned arrived = 0, round = 0; };
struct SharedAccess { int offset, bytes; };

struct SharedRange {
  int start = INT32_MAX, end = 0;

  bool meets(SharedAccess at) const { return start < at.offset + at.bytes && at.offset < end; }
  void include(SharedAccess at) {
    start = std::min(start, at.offset);
    end = std::max(end, at.offset + at.bytes);
  }
};

// Work that the hardware does in the background. It is done as late as the kernel allows, so that
// a missing wait shows.
template <class Task>
struct Backlog {
  std::deque<std::pair<int, Task>> tasks;
  int groups = 0;

  void add(const Task& task) { tasks.emplace_back(groups, task); }

  template <class Run>
  void finish_all_but(int pending, Run run) {
    for (; !tasks.empty() && tasks.front().first < groups - pending; tasks.pop_front()) {
      run(tasks.front().second);
    }
  }
};

struct Instruction;
struct TensorMap {
  char* base;
  int64_t extents[5], strides[5];
  int box_rows, rounds_to_tf32;
  struct { int16_t lower, upper, step; } sweeps[3];  // For im2col mode, from the width on.
};
struct AsyncCopy { int offset, bytes; const void* source; };
struct BoxCopy { TensorMap map; int box[5], offset, to_tap[3]; };
struct AsyncMultiply {
  const Instruction* instruction;
  void* sums;
  uint64_t a, b;
  bool accumulate, a_transposed, b_transposed;
};

struct Fiber;
struct PhaseBarrier {
  Fiber *initialiser = nullptr, *waiter = nullptr;
  int arrivals = 0, pending = 0, bytes = 0;
  unsigned phase = 0, events = 0;  // An event is a new phase, or a new load to wait for.
  std::vector<BoxCopy> loads;      // Those that have yet to land.
};

// Where a write to global memory stands. Times count the launch's additions to counters.
struct GlobalWrite { unsigned block, published_at; };  // 0 while other blocks may not see it.

struct Block {
  unsigned index = 0, running = 0;
  std::vector<std::max_align_t> memory;
  Meeting barrier, waves[64], warpgroups[8];
  std::map<int, PhaseBarrier> phase_barriers;
  std::map<int, int> being_stored;  // The offsets and sizes of what TMA is still reading.
  std::vector<const void*> fenced_writes;
  unsigned counted_at = 0;

  char* shared() { return reinterpret_cast<char*>(memory.data()); }
};

struct Fiber {
  Context context;
  const unsigned* waits_on = nullptr;  // It may run once this differs from `seen`.
  unsigned seen = 0, thread = 0, lane = 0;
  Block* block = nullptr;
  Meeting* wave = nullptr;
  // What it brings to a collective.
  void* out = nullptr;
  const void *in_a = nullptr, *in_b = nullptr;
  int offset = 0;

  bool has_waited_for_earlier_kernels = false, has_fenced_sums = false;
  SharedRange unfenced_shared;  // What it wrote since its last fence for TMA.
  std::vector<const void*> unfenced_writes;
  unsigned acquired_at = 0;

  bool in_main_loop = false;
  std::vector<SharedAccess> accesses;
  Backlog<AsyncCopy> copies;
  Backlog<BoxCopy> stores;
  Backlog<AsyncMultiply> multiplies;

  bool can_run() const { return !waits_on || *waits_on != seen; }

  void start_afresh() {
    waits_on = nullptr;
    has_waited_for_earlier_kernels = has_fenced_sums = false;
    unfenced_shared = {};
    unfenced_writes.clear();
    acquired_at = 0;
  }
};

// What outlasts a cluster.
struct GlobalOrder {
  static constexpr int PAGE = 256;
  // For each byte of a page: 1 more than the block that wrote it, or 0.
  std::unordered_map<uint64_t, std::array<unsigned, PAGE>> writers;
  std::unordered_map<const void*, GlobalWrite> writes;
  unsigned time = 0;
};

struct Machine {
  Launch& launch;
  GlobalOrder& order;
  std::vector<Block> blocks;
  std::vector<Fiber> fibers;
  Fiber* current = nullptr;
  Meeting cluster_barrier;
  Context host;
};

static thread_local Machine* machine;

static Fiber& self() { return *machine->current; }

// Ends the launch. The fiber is never resumed.
[[noreturn]] static void fail(const char* format, ...) {
  char* error = machine->launch.error;
  const int used = snprintf(error, 64, "block %u, thread %u: ", self().block->index, self().thread);
  va_list values;
  va_start(values, format);
  vsnprintf(error + used, sizeof machine->launch.error - used, format, values);
  va_end(values);
  switch_context(&self().context, &machine->host);
  __builtin_unreachable();
}

static Fiber* next_fiber(Machine& m) {
  const unsigned size = m.launch.wave_size, lane = m.current->lane;
  Fiber *first = m.fibers.data(), *end = first + m.fibers.size(), *wave = m.current - lane;
  for (size_t tried = 0; tried < m.fibers.size(); tried += size) {
    for (unsigned i = 1; i <= size; ++i) {
      Fiber* fiber = wave + ((lane + i) & (size - 1));
      if (fiber->can_run()) return fiber;
    }
    if (m.launch.reverse_waves) wave = (wave == first ? end : wave) - size;
    else wave = wave + size == end ? first : wave + size;
  }
  return nullptr;
}

// Lets other fibers run until `counter` changes. If none can, the host finds out why.
static void wait_for_change(const unsigned& counter) {
  Machine& m = *machine;
  Fiber& fiber = *m.current;
  fiber.waits_on = &counter;
  fiber.seen = counter;
  Fiber* next = next_fiber(m);
  if (next) {
    next->waits_on = nullptr;
    m.current = next;
  }
  switch_context(&fiber.context, next ? &next->context : &m.host);
}

// Gives the turn to a fiber that can run. This one goes on later.
static void give_way_to(Fiber& other) {
  Fiber& fiber = self();
  other.waits_on = nullptr;
  machine->current = &other;
  switch_context(&fiber.context, &other.context);
}

// Waits for `count` fibers; the last to arrive does the work for all.
template <class Work>
static void collective(Meeting& meeting, unsigned count, Work work) {
  if (++meeting.arrived < count) return wait_for_change(meeting.round);
  meeting.arrived = 0;
  work();
  ++meeting.round;
}

// `work` gets the wave's first lane, and the others follow it.
template <class Work>
static void wave_collective(Work work) {
  Fiber& fiber = self();
  collective(*fiber.wave, machine->launch.wave_size, [&] { work(&fiber - fiber.lane); });
}

static void run_fiber() {
  static const unsigned never = 0;
  machine->launch.kernel(machine->launch.arguments);
  if (!self().stores.tasks.empty()) fail("ended while a store was still reading shared memory");
  if (!self().copies.tasks.empty()) fail("ended while a copy was still writing shared memory");
  if (!self().multiplies.tasks.empty()) fail("ended while a wgmma was still in flight");
  if (--self().block->running == 0) {
    for (const auto& [offset, barrier] : self().block->phase_barriers) {
      if (!barrier.loads.empty()) fail("ended while a load was still writing shared memory");
    }
  }
  wait_for_change(never);
}

static void run_cluster(Launch& launch, GlobalOrder& order, unsigned first_block,
                        std::vector<Fiber>& fibers) {
  static thread_local Stacks stacks;
  Machine m = {launch, order, std::vector<Block>(launch.cluster_blocks), std::move(fibers)};
  for (size_t i = 0; i < m.fibers.size(); ++i) {
    Fiber& fiber = m.fibers[i];
    fiber.start_afresh();
    fiber.thread = i % launch.threads;
    fiber.lane = i % launch.wave_size;
    fiber.block = &m.blocks[i / launch.threads];
    fiber.wave = &fiber.block->waves[fiber.thread / launch.wave_size];
    stacks.prepare(i, fiber.context, run_fiber);
  }
  for (Block& block : m.blocks) {
    block.index = first_block++;
    block.running = launch.threads;
    block.memory.resize(launch.shared_bytes / sizeof(std::max_align_t) + 1);
    memset(block.shared(), POISON, launch.shared_bytes);
  }
  machine = &m;
  m.current = launch.reverse_waves ? &m.fibers.back() : &m.fibers.front();
  switch_context(&m.host, &m.current->context);
  for (const Block& block : m.blocks) {
    if (block.running && !launch.error[0]) {
      snprintf(launch.error, sizeof launch.error, "block %u: deadlock, with %u threads waiting",
               block.index, block.running);
    }
  }
  fibers = std::move(m.fibers);
}

// A library in the process may have told the host to flush subnormals, which a card keeps.
struct DefaultArithmetic {
  std::fenv_t hosts;

  DefaultArithmetic() { std::fegetenv(&hosts), std::fesetenv(FE_DFL_ENV); }
  ~DefaultArithmetic() { std::fesetenv(&hosts); }
};

extern "C" void pg_emu_launch(Launch* launch) {
  const DefaultArithmetic arithmetic;
  try {
    std::vector<Fiber> fibers(launch->cluster_blocks * launch->threads);
    GlobalOrder order;
    for (int64_t i = 0; i < launch->blocks && !launch->error[0]; i += launch->cluster_blocks) {
      run_cluster(*launch, order, i, fibers);
    }
  } catch (const std::bad_alloc&) {
    snprintf(launch->error, sizeof launch->error, "the host is out of memory");
  }
}

unsigned pg_emu_thread() { return self().thread; }
unsigned pg_emu_block() { return self().block->index; }
unsigned pg_emu_blocks() { return machine->launch.blocks; }
void pg_emu_refuse(const char* reason) { fail("%s", reason); }
char* pg_emu_shared() { return self().block->shared(); }

void pg_emu_wave_barrier() { wave_collective([](Fiber*) {}); }
void pg_emu_block_barrier() { collective(self().block->barrier, machine->launch.threads, [] {}); }
void pg_emu_cluster_barrier() {
  collective(machine->cluster_barrier, machine->fibers.size(), [] {});
}

unsigned pg_emu_shuffle(unsigned value, int from_lane) {
  struct Exchange { unsigned given, from_lane, taken; } own = {value, unsigned(from_lane)};
  self().out = &own;
  wave_collective([&](Fiber* lanes) {
    const auto of = [&](int lane) { return static_cast<Exchange*>(lanes[lane].out); };
    for (int i = 0; i < machine->launch.wave_size; ++i) of(i)->taken = of(of(i)->from_lane)->given;
  });
  return own.taken;
}
