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
  // A place in a batch of images, or the way from one place to another. Places count from where the
  // padding starts, since an unsigned number takes half the instructions to multiply by a step.
  struct Pixel { u32 image, along[AXES]; };
  static constexpr int X = AXES - 1;

  s64 image_step;
  Slide slides[AXES];
  Divisor channels;  // Of one tap. In the depthwise kernels: the outputs of a group.
  u32 unused;

  // At least 1, as every Divisor is.
  PG_DEVICE u32 all_taps() const {
    u32 count = 1;
    PG_UNROLL for (int i = 0; i < AXES; ++i) count *= slides[i].taps.value;
    return count;
  }

  PG_DEVICE Pixel corner(u32 row) const {
    Pixel at;
    PG_UNROLL for (int i = X; i >= 0; --i) {
      at.along[i] = slides[i].outputs.take_remainder(row) * slides[i].stride;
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

  // From the first image to where its padding starts.
  PG_DEVICE s64 to_origin() const {
    s64 total = 0;
    PG_UNROLL for (int i = 0; i < AXES; ++i) total -= slides[i].padding * slides[i].step;
    return total;
  }

  // What lies outside the image is padding. Only the first `axes` are tested.
  PG_DEVICE bool in_image(Pixel corner, Pixel way, int axes = AXES) const {
    bool inside = true;
    PG_UNROLL for (int i = 0; i < axes; ++i) {
      inside &= corner.along[i] + (way.along[i] - slides[i].padding) < u32(slides[i].size);
    }
    return inside;
  }

  // The same for COUNT pixels from there along the row, with a bit for each.
  template <int COUNT>
  PG_DEVICE auto each_in_image(Pixel corner, Pixel way) const {
    static_assert(COUNT < 64);
    constexpr typename UnsignedOf<COUNT < 32 ? 4 : 8>::Type ONE = 1;
    const s32 start = corner.along[X] + way.along[X] - slides[X].padding;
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
  s64 to_batch;
  const Patches& patches;
  u32 m, m_end, k, k_end;

  // What lies past the end of m is never stored, so it repeats the last that exists.
  PG_DEVICE Source at(int /*member*/, int outer, int inner) const {
    const u32 row = Op::K_MAJOR ? smaller(m + outer, m_end - 1) : k + outer;
    u32 tap = Op::K_MAJOR ? k + inner : smaller(m + inner, m_end - Op::ALIGNMENT);
    const u32 channel = patches.channels.take_remainder(tap);
    const auto corner = patches.corner(row), way = patches.to_tap(tap);
    const s64 to_corner = patches.offset(corner);
    const s64 to_tap = patches.offset(way) + channel * sizeof(typename Op::Stored);
    const s64 of_m = as_one(to_batch + patches.to_origin() + (Op::K_MAJOR ? to_corner : to_tap));
    const s64 of_k = as_one(Op::K_MAJOR ? to_tap : to_corner);
    // With &&, compilers branch, or keep each answer in a register.
    const bool is_in_k = k + (Op::K_MAJOR ? inner : outer) < k_end;
    return {images + of_m + of_k, bool(is_in_k & patches.in_image(corner, way))};
  }

  PG_DEVICE void move_by(int outer, int inner) {
    m += Op::K_MAJOR ? outer : inner;
    k += Op::K_MAJOR ? inner : outer;
  }

  PG_DEVICE void next_tile() { k += Op::K_MAJOR ? Op::INNER : Op::OUTER; }
};
