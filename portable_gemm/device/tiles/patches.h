// A convolution's matrix of patches is never stored. Its row for an output pixel is the patch of the
// image under the filter, tap by tap, with each tap's channels together.

#define PG_CONVOLUTION

// How the filter moves along one axis of the image.
struct Slide {
  s64 step;  // In bytes, from pixel to pixel.
  s32 size, stride, padding, dilation;
  Divisor outputs, taps;
};

// The last axis runs along a row of the image.
template <int AXES>
struct Patches {
  // A place in a batch of images, or the way from one place to another.
  struct Pixel { s32 image, along[AXES]; };
  static constexpr int X = AXES - 1;

  s64 image_step;
  Slide slides[AXES];
  Divisor channels;  // Of one tap. In the depthwise kernels: outputs for each input channel.
  u32 unused;

  PG_DEVICE Pixel corner(u32 row) const {
    Pixel at;
    PG_UNROLL for (int i = X; i >= 0; --i) {
      at.along[i] = slides[i].outputs.take_remainder(row) * slides[i].stride - slides[i].padding;
    }
    at.image = row;
    return at;
  }

  PG_DEVICE Pixel to_tap(u32 tap) const {
    Pixel way = {};
    PG_UNROLL for (int i = X; i >= 0; --i) {
      way.along[i] = (i == 0 ? tap : slides[i].taps.take_remainder(tap)) * slides[i].dilation;
    }
    return way;
  }

  PG_DEVICE s64 offset(Pixel at) const {
    s64 total = at.image * image_step;
    PG_UNROLL for (int i = 0; i < AXES; ++i) total += at.along[i] * slides[i].step;
    return total;
  }

  // What lies outside the image is padding. Only the first `axes` are tested.
  PG_DEVICE bool in_image(Pixel corner, Pixel way, int axes = AXES) const {
    bool inside = true;
    PG_UNROLL for (int i = 0; i < axes; ++i) {
      inside &= u32(corner.along[i]) + way.along[i] < u32(slides[i].size);
    }
    return inside;
  }

  // The same for COUNT pixels from there along the row, with a bit for each.
  template <int COUNT>
  PG_DEVICE auto each_in_image(Pixel corner, Pixel way) const {
    static_assert(COUNT < 64);
    constexpr typename UnsignedOf<COUNT < 32 ? 4 : 8>::Type ONE = 1;
    const s32 start = corner.along[X] + way.along[X];
    const int first = smaller(larger(-start, 0), COUNT);
    const int end = smaller(larger(slides[X].size - start, 0), COUNT);
    return in_image(corner, way, X) ? (ONE << end) - (ONE << first) : 0;
  }
};

// A Copier's reader. k runs along the patches, or for a filter's gradient from pixel to pixel. What
// depends on m alone is the same for every tile of k, so the compiler takes it out of the main loop.
template <class Op, class Patches>
struct PatchReader {
  const char* images;
  const Patches& patches;
  u32 m, m_end, k, k_end;

  // What lies past the end of m is never stored, so it repeats the last that exists.
  PG_DEVICE Source at(int /*member*/, int outer, int inner) const {
    const u32 row = Op::K_MAJOR ? smaller(m + outer, m_end - 1) : k + outer;
    u32 tap = Op::K_MAJOR ? k + inner : smaller(m + inner, m_end - Op::ALIGNMENT);
    const u32 channel = patches.channels.take_remainder(tap);
    const auto corner = patches.corner(row), way = patches.to_tap(tap);
    return {images + patches.offset(corner) +
                (patches.offset(way) + channel * sizeof(typename Op::Stored)),
            k + (Op::K_MAJOR ? inner : outer) < k_end && patches.in_image(corner, way)};
  }

  PG_DEVICE void move_by(int outer, int inner) {
    m += Op::K_MAJOR ? outer : inner;
    k += Op::K_MAJOR ? inner : outer;
  }

  PG_DEVICE void next_tile() { k += Op::K_MAJOR ? Op::INNER : Op::OUTER; }
};
