// A depthwise convolution, or one of small groups. A thread computes one strip. B's inner batches are
// the groups. Each has a column for each output, and for each tap a row for each of `depth` channels.

// The Spread of a thread's sums. The result has a row for each pixel.
struct Strip {
  static constexpr int COUNT = PIXELS * RUN;
  static constexpr bool ALONG_ROW = true;
  static PG_CONSTEXPR int row(int i) { return i / RUN; }
  static PG_CONSTEXPR int column(int i) { return i % RUN; }
};

// What all pixels share, as they do a bias, is read once. LLVM does not merge guarded loads.
struct StripSite : Site<Strip> {
  template <class Compute, class T, int WIDTH, Repeats REPEATS, class AnyMatrix>
  PG_DEVICE auto read(const AnyMatrix& matrix, bool is_wanted = true) const {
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
using Weights = Values<Run<Product::Weight, RUN>, TAPS * CHANNELS>;

// Neighbouring threads take neighbouring parts of the result. A strip ends with the image's row.
PG_DEVICE StripSite locate_strip(const Arguments& args) {
  const u64 index = (args.first_work + block_index()) * Product::THREADS + thread_index();
  const u64 strips = args.tiles_m, runs = args.tiles_n;
  const u64 fast = BY_ROWS ? runs : strips, slow = BY_ROWS ? strips : runs;
  const u64 line = index / fast, batch = line / slow;
  const u32 along = index - line * fast, across = line - batch * slow;
  const StripStart start = start_of(BY_ROWS ? across : along, args.patches);
  return {{{s64(batch), 0, start.row, (BY_ROWS ? along : across) * RUN}, start.pixels, RUN}};
}

// Leaves `address` at the next taps' weights, for the same channels.
PG_DEVICE Weights load_weights(const Matrix& b, const char*& address, u32 depth) {
  Weights weights;
  PG_UNROLL for (int tap = 0; tap < TAPS; ++tap, address += depth * b.strides.row) {
    PG_UNROLL for (int channel = 0; channel < CHANNELS; ++channel) {
      weights[tap * CHANNELS + channel].load(address + channel * b.strides.row, b.to_second);
    }
  }
  return weights;
}

// One input channel at a time, so that the others stay packed, in fewer registers.
PG_DEVICE void add_taps(Sums& sums, const Inputs& inputs, const Weights& weights) {
  PG_UNROLL for (int channel = 0; channel < INPUT_RUN; ++channel) {
    Product::Sum values[SPAN];
    PG_UNROLL for (int i = 0; i < SPAN; ++i) values[i] = inputs[i].get<Product::Sum>(channel);
    PG_UNROLL for (int tap = 0; tap < TAPS; ++tap) {
      PG_UNROLL for (int output = 0; output < RUN; ++output) {
        if (!IN_ONE_GROUP && output != channel) continue;
        const auto weight = weights[tap * CHANNELS + channel % CHANNELS].get<Product::Total>(output);
        PG_UNROLL for (int pixel = 0; pixel < PIXELS; ++pixel) {
          auto& sum = sums[pixel * RUN + output];
          sum = multiply_add(values[under(pixel, tap)], weight, sum);
        }
      }
    }
  }
}

PG_KERNEL(Product::THREADS) void portable_gemm(const Arguments args) {
  const StripSite site = locate_strip(args);
  const Place& place = site.first;
  wait_for_earlier_kernels();
  if (place.outer_batch >= args.outer_batches) return;

  const ImagePatches& patches = args.patches;
  const Pixel corner = patches.corner(place.row);
  const u32 taps = IN_ONE_GROUP ? patches.all_taps() : args.k;
  const u32 depth = IN_ONE_GROUP ? u32(args.k) / taps : 1;
  const u32 group = group_of(place.column, patches);
  const u32 in_group = IN_ONE_GROUP ? place.column - group * patches.channels.value : 0;

  Sums sums = {};
  PG_ROLLED for (u32 channel = 0; channel < depth; channel += CHANNELS) {
    const char* images = args.a.at({place.outer_batch, 0, 0, group * depth + channel});
    const char* image = images + (patches.to_origin() + patches.offset(corner));
    const char* filter = args.b.at({0, group, channel, 0}) + in_group * sizeof(Product::Element);
    PG_ROLLED for (u32 tap = 0; tap < taps; tap += TAPS) {
      // The weights go first, since LLVM waits for all loads in the branch of the last input.
      const Weights weights = load_weights(args.b, filter, depth);
      add_taps(sums, load_inputs(patches, image, corner, patches.to_tap(tap)), weights);
    }
  }
  // The whole strip at once, so that the epilogue's loads are all under way together.
  const Epilogue epilogue{args};
  epilogue.write(site, epilogue.compute(site, sums));
}
