// What the gradients need of each query. They lie in the order of a Head's rows, and are followed
// by a tile's worth of zeros, so that reading them needs no test.
struct RowFacts {
  f32 top, log_share;  // The second is that of the top score in the row's total, to base two.
  f32 shift;  // The mean of G V' under the row's weights, less the gradient of its log-sum.
  f32 unused;

  static PG_DEVICE char* place(const Arguments& args, u32 batch, u32 key_head, u32 row) {
    return args.facts.at({batch, key_head}) + u64(row) * sizeof(RowFacts);
  }

  static PG_DEVICE RowFacts load(const Arguments& args, u32 batch, u32 key_head, u32 row) {
    return same_bits<RowFacts>(load_global<f32, 4>(place(args, batch, key_head, row)));
  }

  PG_DEVICE f32 weight(f32 score, const Weights& weights) const {
    return power_of_two((score - top) * (weights.unit * LOG2_E) + log_share);
  }
};
