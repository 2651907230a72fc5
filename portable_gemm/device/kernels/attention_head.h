// One head of keys, its queries, and which of them a block has.

constexpr bool BY_KEYS = Attention::BY_KEYS;

struct Head {
  const Arguments& args;
  u32 batch, key_head, tile, part;
  int rows, length;
  // The block owns some queries, and walks along the keys that they meet. BY_KEYS, it is the other
  // way round. The mask changes no score in the `clear` part of the walk.
  Span own, met, clear;

  PG_DEVICE Head(const Arguments& args) : args(args), batch(args.first_work + block_index()) {
    part = args.parts.take_remainder(batch);
    tile = args.tiles.take_remainder(batch);
    key_head = args.key_heads.take_remainder(batch);
    rows = args.queries * args.group.value;
    length = args.keys;
    if (args.lengths.address) {
      length = within(value_at<s64, Attention::Length>(args.lengths, {batch}), args.keys);
    }
    // Under a causal mask the last queries have the most work, so they start first.
    const int place = BY_KEYS ? tile : args.tiles.value - 1 - tile;
    own = Span{place * Scores::TILE_M, BY_KEYS ? args.keys : rows}.cut_to(Scores::TILE_M);
    met = BY_KEYS ? queries_of(own) : keys_of(own);
    clear = {};
    if (Attention::IS_MASKED && args.outlines.address) follow_mask();
    if (!BY_KEYS) met = own_part(met);
  }

  PG_DEVICE Place query(u32 row, int column = 0) const {
    return query_in_row(args, batch, key_head, row, column);
  }

  PG_DEVICE int last_key(int row) const {
    return length - 1 - args.is_causal * (args.queries - 1 - int(query(row).row));
  }
  PG_DEVICE int first_key(int row) const { return last_key(row) - args.window + 1; }

  PG_DEVICE bool sees(int row, int key) const { return u32(last_key(row)) - key < args.window; }

  PG_DEVICE bool all_see(Span queries, Span keys) const {
    return keys.first >= first_key(queries.end - 1) && keys.end <= last_key(queries.first) + 1;
  }

  // Whether, but for the mask, each of the block's own meets each of a tile of its walk.
  PG_DEVICE bool all_meet(Span tile) const {
    return BY_KEYS ? tile.end <= met.end && all_see(tile, own) : all_see(own, tile);
  }

  // The keys that any of the queries sees.
  PG_DEVICE Span keys_of(Span queries) const {
    return {larger(0, first_key(queries.first)), last_key(queries.end - 1) + 1};
  }

  // Parts are cut here, on the device, so that they stay even as a cache grows.
  PG_DEVICE Span own_part(Span keys) const {
    constexpr int KEYS = Scores::TILE_N;
    u32 tiles = (larger(0, keys.end - keys.first) + KEYS - 1) / KEYS + args.parts.value - 1;
    args.parts.take_remainder(tiles);
    return Span{int(keys.first + part * tiles * KEYS), keys.end}.cut_to(tiles * KEYS);
  }

  // The queries that see any of the keys.
  PG_DEVICE Span queries_of(Span keys) const {
    if (keys.first >= length) return {};
    if (!args.is_causal) return {0, rows};
    const int ahead = length - args.queries, group = args.group.value;
    return {within(keys.first - ahead, args.queries) * group,
            within(keys.end - 1 - ahead + args.window, args.queries) * group};
  }

  // Joins the outlines of the bands that the block has a part of.
  PG_DEVICE void follow_mask() {
    const int group = args.group.value, heads = args.outlines.strides.inner_batch ? group : 1;
    const int first = BY_KEYS ? own.first : query(own.first).row;
    const int last = BY_KEYS ? own.end - 1 : query(own.end - 1).row;
    Outline all = {{FAR, 0}, {0, FAR}};
    PG_ROLLED for (int head = 0; head < heads; ++head) {
      for (int band = first / Attention::BAND; band <= last / Attention::BAND; ++band) {
        const char* address = args.outlines.at({batch, key_head * group + head, band});
        const Outline one = same_bits<Outline>(load_global<s32, 4>(address));
        all = {all.shown.joined(one.shown), all.clear.common(one.clear)};
      }
    }
    const int rows_of_each = BY_KEYS ? group : 1;
    met = met.common(all.shown.times(rows_of_each));
    clear = all.clear.times(rows_of_each);
  }

  // A scaled score as a share of the softcap, once that has been applied.
  PG_DEVICE f32 squashed(f32 score) const {
    return hyperbolic_tangent(score * args.scale * reciprocal(args.softcap));
  }

  PG_DEVICE f32 scaled(f32 score) const {
    return Attention::IS_CAPPED ? args.softcap * squashed(score) : score * args.scale;
  }

  PG_DEVICE f32 masked(f32 score, int row, int key) const {
    // What lies past an edge is hidden later. Reading the last element instead spares a branch.
    const Place place = query(smaller(row, rows - 1), smaller(key, length - 1));
    const f32 mask = value_at<f32, Attention::Mask>(args.mask, place);
    if (same_type<Attention::Mask, u8>) return mask ? score : minus_infinity();
    return score + mask;
  }
};
