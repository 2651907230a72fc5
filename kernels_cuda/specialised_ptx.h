// Hopper's PTX: barriers in shared memory, the tensor memory accelerator (TMA), and wgmma's
// bookkeeping. Barriers and buffers are named by their offset in shared memory.

struct alignas(64) TensorMap { u64 opaque[16]; };

// A box's place in a tensor map's tensor, innermost axis first.
struct Box { s32 inner, outer, inner_batch, outer_batch; };

#ifndef PG_EMULATOR  // The emulator has its own form of every wrapper here.

PG_DEVICE void warp_barrier() { __syncwarp(); }

// True in one lane of a warp. Unlike a test of the lane's number, this tells the compiler that just
// one thread follows, which spares it a loop around each use of TMA.
PG_DEVICE bool elect_one() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(chosen));
  return chosen;
}

// It publishes only newly made barriers. Ordering every earlier access would take far longer.
PG_DEVICE void cluster_barrier() {
  asm volatile("fence.mbarrier_init.release.cluster;"
               "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

template <int COUNT> PG_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT));
}

template <int COUNT> PG_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT));
}

// Makes this thread's ordinary writes to shared memory visible to TMA.
PG_DEVICE void fence_for_tma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

PG_DEVICE void init_barrier(int barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

// Returns once the barrier's phase of this parity is over.
PG_DEVICE void wait_for_phase(int barrier, u32 parity) {
  asm volatile("{ .reg .pred over;\n"
               "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
               "@!over bra again; }"
               :: "r"(shared_address(barrier)), "r"(parity) : "memory");
}

PG_DEVICE void arrive(int barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

PG_DEVICE void arrive_in_block(int barrier, u32 rank) {
  asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
               "mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
               :: "r"(shared_address(barrier)), "r"(rank) : "memory");
}

// Arrives, and keeps the phase open until copies have delivered this many bytes.
PG_DEVICE void arrive_and_expect(int barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(shared_address(barrier)), "r"(bytes) : "memory");
}

PG_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

PG_DEVICE void prefetch_to_l2(const char* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

PG_DEVICE void prefetch(const char* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

PG_DEVICE void load_box(int offset, const TensorMap& map, Box box, int barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6];"
               :: "r"(shared_address(offset)), "l"(&map), "r"(box.inner), "r"(box.outer),
                  "r"(box.inner_batch), "r"(box.outer_batch), "r"(shared_address(barrier))
               : "memory");
}

// The same load, delivered to each block of the cluster whose bit is set in `ranks`.
PG_DEVICE void multicast_box(int offset, const TensorMap& map, Box box, int barrier, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(offset)),
      "l"(&map), "r"(box.inner), "r"(box.outer), "r"(box.inner_batch), "r"(box.outer_batch),
      "r"(shared_address(barrier)), "h"(ranks)
      : "memory");
}

PG_DEVICE void store_box(const TensorMap& map, Box box, int offset) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(box.inner), "r"(box.outer), "r"(box.inner_batch), "r"(box.outer_batch),
      "r"(shared_address(offset))
      : "memory");
}

// Returns once all but this thread's latest PENDING stores have read their shared memory.
template <int PENDING> PG_DEVICE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(PENDING) : "memory");
}

// Stores four matrices of 8 rows by 16 bytes. Lane 8 * i + r gives the place of matrix i's row r.
PG_DEVICE void store_matrices(int offset, const u32* from) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(offset)),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

PG_DEVICE void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
PG_DEVICE void commit_multiplies() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> PG_DEVICE void wait_for_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// wgmma writes its sums later than the compiler thinks. This keeps their uses after the wait.
PG_DEVICE void pin(f32& sum) { asm volatile("" : "+f"(sum) :: "memory"); }
PG_DEVICE void pin(s32& sum) { asm volatile("" : "+r"(sum) :: "memory"); }
PG_DEVICE void pin(u32& word) { asm volatile("" : "+r"(word) :: "memory"); }

#endif  // PG_EMULATOR
