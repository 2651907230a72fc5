// Finds the Outline of one band of a mask's rows, so that attention need not read all of the mask,
// nor multiply what it hides. The band is `queries` high at most, and `keys` wide.

constexpr int THREADS = Attention::THREADS, TOGETHER = 4;

// Of some of the band's columns.
struct Survey {
  Span shown, clear;
  int cleared;

  PG_DEVICE Survey merged(const Survey& other) const {
    return {shown.joined(other.shown), clear.joined(other.clear), cleared + other.cleared};
  }
};

// Of columns that lie THREADS apart. Taking several at once keeps enough loads on their way.
PG_DEVICE Survey survey(const Arguments& args, Place place, int end_row, Survey found) {
  constexpr bool IS_BOOLEAN = same_type<Attention::Mask, u8>;
  u32 shown = 0, changed = 0;  // A bit for each column.
  PG_UNROLL_BY(4) for (s64 row = place.row; row < end_row; ++row) {
    PG_UNROLL for (int i = 0; i < TOGETHER; ++i) {
      const s64 column = smaller<s64>(place.column + i * THREADS, args.keys - 1);
      const Place at = {place.outer_batch, place.inner_batch, row, column};
      const f32 x = value_at<f32, Attention::Mask>(args.mask, at);
      shown |= (x != (IS_BOOLEAN ? 0 : minus_infinity())) << i;
      changed |= (IS_BOOLEAN ? x == 0 : x != 0) << i;
    }
  }
  PG_UNROLL for (int i = 0; i < TOGETHER; ++i) {
    const int column = place.column + i * THREADS;
    const Span own = {column, column + 1}, none = {args.keys, 0};
    const bool is_clear = !(changed >> i & 1);
    if (column >= args.keys) continue;
    found = found.merged({shown >> i & 1 ? own : none, is_clear ? own : none, is_clear});
  }
  return found;
}

// The first thread is left with what all of them found.
PG_DEVICE Survey of_block(Survey found, u32 thread) {
  using Words = Pack<u32, sizeof(Survey) / 4>;
  PG_UNROLL for (int bit = 1; bit < WAVE; bit *= 2) {
    Words words = same_bits<Words>(found);
    PG_UNROLL for (u32& word : words.words) word = shuffle(word, thread % WAVE ^ bit);
    found = found.merged(same_bits<Survey>(words));
  }
  if (thread % WAVE == 0) {
    const Outline spans = {found.shown, found.clear};
    store_shared(thread / WAVE * 32, same_bits<Pack<s32, 4>>(spans));
    store_shared(thread / WAVE * 32 + 16, pack_of(found.cleared));
  }
  block_barrier();
  PG_UNROLL for (int wave = 1; wave < THREADS / WAVE; ++wave) {
    const Outline spans = same_bits<Outline>(load_shared<s32, 4>(wave * 32));
    found = found.merged({spans.shown, spans.clear, load_shared<s32, 1>(wave * 32 + 16).get(0)});
  }
  return found;
}

PG_KERNEL(THREADS) void portable_gemm(const Arguments args) {
  wait_for_earlier_kernels();
  u32 batch = args.first_work + block_index();
  const u32 band = args.tiles.take_remainder(batch), head = args.key_heads.take_remainder(batch);
  const Span rows = Span{int(band) * Attention::BAND, args.queries}.cut_to(Attention::BAND);
  Survey found = {{args.keys, 0}, {args.keys, 0}, 0};
  PG_ROLLED for (int column = thread_index(); column < args.keys; column += TOGETHER * THREADS) {
    found = survey(args, {batch, head, rows.first, column}, rows.end, found);
  }
  found = of_block(found, thread_index());
  if (thread_index()) return;
  const bool has_no_gaps = found.cleared == found.clear.end - found.clear.first;
  const Outline outline = {found.shown, has_no_gaps ? found.clear : Span{}};
  store_global(args.outlines.at({batch, head, band}), same_bits<Pack<s32, 4>>(outline));
}
