// What the kernels round the experts' products share. A choice is one of a token's experts.

constexpr s32 NO_ROW = -1;  // For a choice of an expert that does not exist.

// A run of one token's columns, for a thread.
struct Stretch {
  u32 token, column;

  PG_DEVICE Stretch(const Arguments& args) : token(args.first_work + block_index()) {
    column = (args.pieces.take_remainder(token) * Experts::THREADS + thread_index()) * Experts::RUN;
  }

  PG_DEVICE s32 row(const Arguments& args, u32 slot) const {
    return load_global<s32, 1>(args.rows.at({0, 0, 0, token * args.chosen.value + slot})).get(0);
  }
};
