// A convolution in which each output channel reads one input channel, so that matrix units have
// nothing to share. What can be shared is in a thread's registers: it computes a strip of PIXELS
// neighbours in a row of the image, for a run of RUN channels, and takes TAPS neighbours in a row
// of the filter at a time. B has a row of channels for each tap.

constexpr int RUN = Product::RUN, PIXELS = Product::PIXELS, TAPS = Product::TAPS;
constexpr bool BY_ROWS = Product::RESULT_ROW_MAJOR;

// Which of the pixels that a step reads lies under this tap, for this pixel of the strip.
PG_CONSTEXPR int under(int pixel, int tap) {
  return pixel * Product::STRIDE + tap * Product::DILATION;
}

constexpr int SPAN = under(PIXELS - 1, TAPS - 1) + 1;

// The Spread of a thread's sums. The result has a row for each pixel.
struct Strip {
  static constexpr int COUNT = PIXELS * RUN;
  static constexpr bool ALONG_ROW = true;
  static PG_CONSTEXPR int row(int i) { return i / RUN; }
  static PG_CONSTEXPR int column(int i) { return i % RUN; }
};

// What all pixels share, as they do a bias, is read once. LLVM does not merge guarded loads.
struct StripSite : Site<Strip> {
  template <class Compute, class T, int WIDTH, Repeats REPEATS>
  PG_DEVICE auto read(const Matrix& matrix, bool is_wanted = true) const {
    if constexpr (REPEATS == A_ROW) {
      const Site<OneRun<RUN, true>> pixel = {first, 1, RUN};
      const auto shared = pixel.read<Compute, T, WIDTH, A_ROW>(matrix, is_wanted);
      Values<Compute, COUNT> values;
      PG_UNROLL for (int i = 0; i < COUNT; ++i) values[i] = shared[Strip::column(i)];
      return values;
    } else {
      return Site::read<Compute, T, WIDTH, REPEATS>(matrix, is_wanted);
    }
  }
};

using Sums = Values<Product::Total, Strip::COUNT>;
using Inputs = Values<Run<Product::Element, RUN>, SPAN>;
using Weights = Values<Run<Product::Weight, RUN>, TAPS>;

// The first pixel of a strip. Its y counts on through the images that share the result's matrix.
// With channels last, strips follow each other downwards: a block's threads then read the same
// rows of the image, and find them in the nearest cache.
PG_DEVICE Pixel start_of(u32 strip, const Patches& patches) {
  const u32 in_row = (patches.output_width.value + PIXELS - 1) / PIXELS;
  const u32 height = BY_ROWS ? patches.output_height.value : 1;
  const u32 down = BY_ROWS ? patches.output_height.take_remainder(strip) : 0;
  return {0, s32(strip / in_row * height + down), s32(strip % in_row * PIXELS)};
}

// Neighbouring threads take neighbouring parts of the result. A strip ends with the image's row.
PG_DEVICE StripSite locate_strip(const Arguments& args) {
  const u64 index = (args.first_work + block_index()) * Product::THREADS + thread_index();
  const u64 strips = args.tiles_m, runs = args.tiles_n;
  const u64 fast = BY_ROWS ? runs : strips, slow = BY_ROWS ? strips : runs;
  const u64 line = index / fast, batch = line / slow;
  const u32 along = index - line * fast, across = line - batch * slow;
  const Pixel start = start_of(BY_ROWS ? across : along, args.patches);
  const s32 width = args.patches.output_width.value;
  const Place first = {s64(batch), 0, start.y * width + start.x, (BY_ROWS ? along : across) * RUN};
  // The compiler drops the tests of the first pixel only if it sees that there always is one.
  return {{first, larger(1, width - start.x), RUN}};
}

// Padding gives zeros. The compiler drops the pixels that a stride or a dilation passes over.
PG_DEVICE Inputs load_inputs(const Patches& patches, const char* image, Pixel corner, Pixel way) {
  const auto inside = patches.in_image<SPAN>(corner, way);
  const char* address = image + patches.offset(way);
  Inputs inputs = {};
  PG_UNROLL for (int i = 0; i < SPAN; ++i, address += patches.x_stride) {
    if (inside >> i & 1) inputs[i].load(address, 0);
  }
  return inputs;
}

// Leaves `address` at the next step's weights.
PG_DEVICE Weights load_weights(const Matrix& b, const char*& address) {
  Weights weights;
  PG_UNROLL for (int tap = 0; tap < TAPS; ++tap, address += b.strides.row) {
    weights[tap].load(address, b.to_second);
  }
  return weights;
}

// One channel at a time, so that the others stay packed, in fewer registers.
PG_DEVICE void add_taps(Sums& sums, const Inputs& inputs, const Weights& weights) {
  PG_UNROLL for (int channel = 0; channel < RUN; ++channel) {
    Product::Sum values[SPAN];
    PG_UNROLL for (int i = 0; i < SPAN; ++i) values[i] = inputs[i].get<Product::Sum>(channel);
    PG_UNROLL for (int tap = 0; tap < TAPS; ++tap) {
      const auto weight = weights[tap].get<Product::Total>(channel);
      PG_UNROLL for (int pixel = 0; pixel < PIXELS; ++pixel) {
        auto& sum = sums[pixel * RUN + channel];
        sum = multiply_add(values[under(pixel, tap)], weight, sum);
      }
    }
  }
}

PG_KERNEL(Product::THREADS) void portable_gemm(const Arguments args) {
  const StripSite site = locate_strip(args);
  const Place& place = site.first;
  wait_for_earlier_kernels();
  if (place.outer_batch >= args.outer_batches) return;

  const Patches& patches = args.patches;
  const Pixel corner = patches.corner(place.row);
  u32 channel = place.column;
  if constexpr (RUN == 1) patches.channels.take_remainder(channel);
  const char* image = args.a.at({place.outer_batch, 0, 0, channel}) + patches.offset(corner);
  const char* filter = args.b.address + place.column * sizeof(Product::Element);

  Sums sums = {};
  PG_ROLLED for (u32 tap = 0; tap < u32(args.k); tap += TAPS) {
    // The weights go first, since LLVM waits for all loads in the branch of the last input.
    const Weights weights = load_weights(args.b, filter);
    add_taps(sums, load_inputs(patches, image, corner, patches.to_tap(tap)), weights);
  }
  // The whole strip at once, so that the epilogue's loads are all under way together.
  const Epilogue epilogue{args};
  epilogue.write(site, epilogue.compute(site, sums));
}
