// The kinds of argument that a kernel's signature is made of, besides addresses and sizes.

// A number, or the address of one in device memory.
struct Scalar {
  const char* address;
  Pack<u64, 1> value[2];

  template <class T>
  PG_DEVICE T get() const {
    if (address) return load_global<T, 1>(address).get(0);
    Pack<T, 1> number;
    PG_UNROLL for (int w = 0; w < number.WORDS; ++w) number.words[w] = value[w / 2].words[w % 2];
    return number.get(0);
  }
};

struct Place {
  s64 outer_batch, inner_batch, row, column;
};

// A batch of matrices. Distances are in bytes, and may be negative, or zero for a broadcast.
struct Matrix {
  char* address;  // Null if there is none.
  s64 to_second;  // From the real plane to the imaginary one, or from one of a pair to the other.
  Place strides;

  PG_DEVICE char* at(const Place& place) const {
    return address + (place.outer_batch * strides.outer_batch + place.row * strides.row +
                      place.inner_batch * strides.inner_batch + place.column * strides.column);
  }

  // How many row strides lead that many rows down. They differ in a SpacedMatrix.
  PG_DEVICE int rows_down(s64 /*from*/, int rows) const { return rows; }
};

// Where an element of an operand is. If it is not valid, zero is taken and memory is not touched.
struct Source {
  const char* address;
  bool valid;
};

// An interleaved axis is contiguous only within each GROUP of elements. Its stride is the distance
// between groups divided by GROUP, and this is what must then be added to the offset.
template <int GROUP, class T>
PG_DEVICE s64 interleaving(s64 coordinate, s64 stride) {
  return u32(coordinate) % GROUP * (s64(sizeof(T)) - stride);
}

// How much of a tile lies before the edge, which is `left` elements from its start.
PG_DEVICE int within(s64 left, int tile) { return int(larger<s64>(0, smaller<s64>(left, tile))); }
