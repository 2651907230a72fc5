// A convolution's A is never stored. Its row for an output pixel is the patch of the image under
// the filter, tap by tap, with each tap's channels together.

#define PG_CONVOLUTION

// Divides numbers below 2^31 by multiplying. The host works out the factor.
struct Divisor {
  u32 value, factor, shift;

  // Leaves the quotient in `number`.
  PG_DEVICE u32 take_remainder(u32& number) const {
    const u32 whole = number;
    number = u64(whole) * factor >> shift;
    return whole - number * value;
  }
};

// How the filter moves along one axis of the image.
struct Slide { s32 size, stride, padding, dilation; };

// A place in a batch of images, or the way from one place to another.
struct Pixel { s32 image, y, x; };

struct Patches {
  s64 image_stride, y_stride, x_stride;  // In bytes.
  Slide y, x;
  Divisor output_height, output_width, filter_width;
  Divisor channels;  // Of one tap. In the depthwise kernel: outputs for each input channel.

  PG_DEVICE Pixel corner(u32 row) const {
    const s32 across = output_width.take_remainder(row), down = output_height.take_remainder(row);
    return {s32(row), down * y.stride - y.padding, across * x.stride - x.padding};
  }

  PG_DEVICE Pixel to_tap(u32 tap) const {
    const u32 across = filter_width.take_remainder(tap);
    return {0, s32(tap * y.dilation), s32(across * x.dilation)};
  }

  PG_DEVICE s64 offset(Pixel at) const {
    return at.image * image_stride + at.y * y_stride + at.x * x_stride;
  }

  // What lies outside the image is padding.
  PG_DEVICE bool in_image(Pixel corner, Pixel way) const {
    return u32(corner.y) + way.y < u32(y.size) && u32(corner.x) + way.x < u32(x.size);
  }

  // The same for COUNT pixels from there along the row, with a bit for each.
  template <int COUNT>
  PG_DEVICE auto in_image(Pixel corner, Pixel way) const {
    static_assert(COUNT < 64);
    constexpr typename UnsignedOf<COUNT < 32 ? 4 : 8>::Type ONE = 1;
    const s32 start = corner.x + way.x;
    const int first = smaller(larger(-start, 0), COUNT);
    const int end = smaller(larger(x.size - start, 0), COUNT);
    return u32(corner.y) + way.y < u32(y.size) ? (ONE << end) - (ONE << first) : 0;
  }
};

// A Copier's reader. What depends on the row alone is the same for every tile of k, so the compiler
// takes it out of the main loop.
template <class Op>
struct PatchReader {
  const char* images;
  const Patches& patches;
  u32 first_row, rows, k, k_end;

  PG_DEVICE Source at(int /*member*/, int outer, int inner) const {
    u32 tap = k + inner;
    const u32 channel = patches.channels.take_remainder(tap);
    const Pixel corner = patches.corner(smaller(first_row + outer, rows - 1));
    const Pixel way = patches.to_tap(tap);
    return {images + patches.offset(corner) +
                (patches.offset(way) + channel * sizeof(typename Op::Stored)),
            k + inner < k_end && patches.in_image(corner, way)};
  }

  PG_DEVICE void move_by(int outer, int inner) { first_row += outer, k += inner; }
  PG_DEVICE void next_tile() { k += Op::INNER; }
};
