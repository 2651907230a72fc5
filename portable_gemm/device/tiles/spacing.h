// A strided transposed convolution is computed in phases, each of which has every so-manyth pixel
// along each axis. The epilogue's matrices have a row for every pixel, so a phase's lie apart there.

struct Spacing {
  struct { u32 step; Divisor size; } axes[3];
  u32 image_step, unused;  // Steps are in rows, of which there are under 2^31.

  PG_DEVICE u32 spread(u32 row) const {
    u32 total = 0;
    PG_UNROLL for (int i = 2; i >= 0; --i) total += axes[i].size.take_remainder(row) * axes[i].step;
    return total + row * image_step;
  }
};

// Stands in for a Matrix in the epilogue.
struct SpacedMatrix : Matrix {
  const Spacing& spacing;

  PG_DEVICE char* at(Place place) const {
    place.row = spacing.spread(place.row);
    return Matrix::at(place);
  }

  PG_DEVICE int rows_down(s64 from, int rows) const {
    return rows == 0 ? 0 : spacing.spread(from + rows) - spacing.spread(from);
  }
};
