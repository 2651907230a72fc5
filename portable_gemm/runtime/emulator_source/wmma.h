// wmma's loads and stores, which move a whole tile between shared memory and a warp's registers.

// Calls move(i, shared, bit) for each of this lane's elements, with the byte and the bit at which it
// lies in shared memory.
template <class Move>
static void walk_fragment(const std::vector<int>& places, int columns, Type type, bool by_rows,
                          int offset, int stride, bool writes, Move move) {
  const int bits = bits_of(type), count = places.size() / 32, alignment = count * bits / 8;
  if (offset % alignment || stride * bits / 8 % std::max(alignment, 16))
    fail("wmma's rows must be aligned to a lane's %d bytes, and 16 apart", alignment);
  self().offset = offset;
  wave_collective([](Fiber* lanes) {
    for (int lane = 1; lane < 32; ++lane) {
      if (lanes[lane].offset != lanes[0].offset) fail("wmma's lanes must all give one address");
    }
  });
  for (int i = 0; i < count; ++i) {
    const int place = places[self().lane * count + i], row = place / columns, column = place % columns;
    const int bit = (by_rows ? row * stride + column : column * stride + row) * bits;
    const SharedAccess access = {offset + bit / 8, (bits + 7) / 8};
    check_shared(access.offset, access.bytes, access.bytes);
    if (writes) note_shared_write(self(), access);
    move(i, pg_emu_shared() + access.offset, bit % 8);
  }
}

static const Instruction& known(const void* instruction) {
  if (!instruction) fail("no such instruction");
  return *static_cast<const Instruction*>(instruction);
}

void pg_emu_load_fragment(const void* instruction, char operand, void* to, int offset, int stride) {
  const Instruction& op = known(instruction);
  const bool is_b = operand == 'b';
  const int bits = bits_of(op.a_type);
  walk_fragment(is_b ? op.b_places : op.a_places, is_b ? op.n : op.k, op.a_type,
                op.layouts[is_b] == "row", offset, stride, false, [&](int i, char* shared, int bit) {
    char* held = static_cast<char*>(to) + i * bits / 8;
    const int own_bit = i * bits % 8;
    if (bits >= 8) memcpy(held, shared, bits / 8);
    else *held = (own_bit ? *held : 0) | (*shared >> bit & (1 << bits) - 1) << own_bit;
  });
}

void pg_emu_store_fragment(const void* instruction, bool by_rows, const void* from, int offset,
                           int stride) {
  const Instruction& op = known(instruction);
  const int bytes = bits_of(op.sum_type) / 8;
  walk_fragment(op.sum_places, op.n, op.sum_type, by_rows, offset, stride, true,
                [&](int i, char* shared, int) {
    memcpy(shared, static_cast<const char*>(from) + i * bytes, bytes);
  });
}
