// A place in the ring of stages that a main loop keeps in shared memory.

template <int STAGES>
struct Ring {
  int stage = 0;
  u32 lap = 0;  // Only its parity matters.

  PG_DEVICE void advance() {
    if (++stage == STAGES) {
      stage = 0;
      lap ^= 1;
    }
  }

  PG_DEVICE void skip(u32 steps) {
    lap ^= (stage + steps) / STAGES % 2;
    stage = (stage + steps) % STAGES;
  }
};
