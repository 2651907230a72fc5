// What all of attention's kernels know of a query, and of its results.

using Weights = Exponent<Attention::Element>;

struct Span {
  int first, end;

  PG_DEVICE Span cut_to(int length) const { return {first, smaller(end, first + length)}; }
  PG_DEVICE Span times(int factor) const { return {first * factor, end * factor}; }
  PG_DEVICE bool holds(Span other) const { return first <= other.first && other.end <= end; }
  PG_DEVICE Span common(Span other) const {
    return {larger(first, other.first), smaller(end, other.end)};
  }
  PG_DEVICE Span joined(Span other) const {
    return {smaller(first, other.first), larger(end, other.end)};
  }
};

constexpr int FAR = 1 << 30;  // Past any query or key.

// For a band of queries: the mask hides every key outside `shown`, and changes no score within
// `clear`. For a band of keys, the two are spans of queries.
struct Outline {
  Span shown, clear;
};

// Scaling can wait for the exponent, which multiplies anyway, unless something else comes between.
PG_DEVICE Weights weights_for(const Arguments& args) {
  return {Attention::SCALES_EARLY ? 1 : args.scale};
}

template <class To, class Stored>
PG_DEVICE To value_at(const Matrix& matrix, const Place& place) {
  return convert<To>(load_global<Stored, 1>(matrix.at(place)).get(0));
}

// The heads that share a head of keys make one matrix of queries, whose rows take those heads in
// turn. So even one query for each head fills a tile's rows, and the keys are loaded only once.
PG_DEVICE Place query_in_row(const Arguments& args, u32 batch, u32 key_head, u32 row,
                             int column = 0) {
  const u32 head = key_head * args.group.value + args.group.take_remainder(row);
  return {batch, head, row, column};
}

PG_DEVICE Pack<f32, 2> both(f32 first, f32 second) {
  return {{same_bits<u32>(first), same_bits<u32>(second)}};
}

// A row's ends are its top score and the total of its weights. Under a mask of f32's least number,
// their log-sum would lose the total, so the gradients get both.
PG_DEVICE void store_ends(const Arguments& args, const Place& query, f32 top, f32 total) {
  total *= 1.f / (1 << Weights::HEADROOM);
  if (args.ends.address) store_global(args.ends.at(query), both(top, total));
  if (!args.log_sums.address) return;
  store_global(args.log_sums.at(query), pack_of(top * weights_for(args).unit + logarithm(total)));
}

// Where the keys are split, each part's results are a batch of their own.
PG_DEVICE Place in_part(const Arguments& args, Place place, u32 part) {
  place.outer_batch = place.outer_batch * args.parts.value + part;
  return place;
}
