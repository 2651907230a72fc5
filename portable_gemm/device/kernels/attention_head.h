// One head of keys, its queries, and which of them a block has.

struct Span {
  int first, end;

  PG_DEVICE Span cut_to(int length) const { return {first, smaller(end, first + length)}; }
};

struct Head {
  const Arguments& args;
  u32 batch, key_head, tile, part;
  int rows, length;

  PG_DEVICE Head(const Arguments& args) : args(args), batch(args.first_work + block_index()) {
    part = args.parts.take_remainder(batch);
    tile = args.tiles.take_remainder(batch);
    key_head = args.key_heads.take_remainder(batch);
    rows = args.queries * args.group.value;
    length = args.keys;
    if (args.lengths.address) {
      length = within(value_at<s64, Attention::Length>(args.lengths, {batch}), args.keys);
    }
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

  // Under a causal mask the last queries have the most work, so they start first.
  PG_DEVICE Span own_queries() const {
    return Span{int(args.tiles.value - 1 - tile) * Scores::TILE_M, rows}.cut_to(Scores::TILE_M);
  }

  // The block's part of those that any of the queries sees. Parts are cut here, on the device, so
  // that they stay even as a cache grows.
  PG_DEVICE Span keys_of(Span queries) const {
    const int first = larger(0, first_key(queries.first)), end = last_key(queries.end - 1) + 1;
    constexpr int KEYS = Scores::TILE_N;
    u32 tiles = (larger(0, end - first) + KEYS - 1) / KEYS + args.parts.value - 1;
    args.parts.take_remainder(tiles);
    return Span{int(first + part * tiles * KEYS), end}.cut_to(tiles * KEYS);
  }

  // The queries that see any of the keys.
  PG_DEVICE Span queries_of(Span keys) const {
    if (keys.first >= length) return {};
    if (!args.is_causal) return {0, rows};
    const int ahead = length - args.queries, group = args.group.value;
    return {within(keys.first - ahead, args.queries) * group,
            within(keys.end - 1 - ahead + args.window, args.queries) * group};
  }

  // For any matrix that has a row for each query.
  template <class Op>
  PG_DEVICE auto query_copier(const Matrix& matrix, Span queries, int width) const {
    const auto find = [this, &matrix](int row, int down, bool valid) PG_INLINED {
      return Source{matrix.at(query(row + down)), valid};
    };
    return row_copier<Op, Scores::THREADS>(find, queries.first, queries.end, width);
  }

  // For keys or values. Those past the end are never read, since they may be NaN.
  template <class Op>
  PG_DEVICE auto cache_copier(const Matrix& cache, Span keys, int width) const {
    const auto find = [this, &cache](u32 key, int down, bool valid) PG_INLINED {
      if (Attention::IS_PAGED) return in_pages(cache, key + down, valid);
      const char* first = cache.address + as_one(cache.at({batch, key_head, key}) - cache.address);
      return Source{first + down * cache.strides.row, valid};
    };
    return row_copier<Op, Scores::THREADS>(find, keys.first, smaller(keys.end, length), width);
  }

  // A page that the cache does not have holds zeros.
  PG_DEVICE Source in_pages(const Matrix& cache, u32 key, bool valid) const {
    const u32 row = args.page_length.take_remainder(key);
    const Place entry = {batch, 0, 0, key};
    const u64 page = valid ? value_at<s64, Attention::Page>(args.block_table, entry) : -1;
    return {cache.at({page < args.pages ? u32(page) : 0, key_head, row}), page < args.pages};
  }

  // A scaled score as a share of the softcap, once that has been applied.
  PG_DEVICE f32 squashed(f32 score) const {
    return hyperbolic_tangent(score * args.scale * reciprocal(args.softcap));
  }

  // Scaled, capped and masked.
  PG_DEVICE f32 adjusted(f32 score, int row, int key) const {
    score = Attention::IS_CAPPED ? args.softcap * squashed(score) : score * args.scale;
    if (!Attention::IS_MASKED) return score;
    // What lies past an edge is hidden later. Reading the last element instead spares a branch.
    const Place place = query(smaller(row, rows - 1), smaller(key, length - 1));
    const f32 mask = value_at<f32, Attention::Mask>(args.mask, place);
    if (same_type<Attention::Mask, u8>) return mask ? score : minus_infinity();
    return score + mask;
  }
};
