// What the depthwise kernels share. Each output channel reads one input channel, or a small group's,
// so matrix units have little to share. What can be shared is in a thread's registers: it takes a
// strip of PIXELS neighbours in a row of the output, for a run of RUN channels, and TAPS neighbours in
// a row of the filter at a time.

constexpr int RUN = Product::RUN, PIXELS = Product::PIXELS, TAPS = Product::TAPS;
// Either each output of a run is a group with one input channel, or the run lies within one group.
// Then all its outputs read the same input channels, of which a step takes CHANNELS.
constexpr bool IN_ONE_GROUP = Product::IN_ONE_GROUP;
constexpr int CHANNELS = Product::CHANNELS, INPUT_RUN = IN_ONE_GROUP ? CHANNELS : RUN;
constexpr bool BY_ROWS = Product::RESULT_ROW_MAJOR;

using ImagePatches = decltype(Arguments::patches);
using Pixel = ImagePatches::Pixel;
constexpr int X = ImagePatches::X;

// Which of the pixels that a step reads lies under this tap, for this pixel of the strip.
PG_CONSTEXPR int under(int pixel, int tap) {
  return pixel * Product::STRIDE + tap * Product::DILATION;
}

constexpr int SPAN = under(PIXELS - 1, TAPS - 1) + 1;
using Inputs = Values<Run<Product::Element, INPUT_RUN>, SPAN>;

// Its first pixel's number, and how many more the output's row has from there.
struct StripStart { s32 row, pixels; };

// With channels last, strips follow each other downwards: a block's threads then read the same
// rows of the image, and find them in the nearest cache.
PG_DEVICE StripStart start_of(u32 strip, const ImagePatches& patches) {
  const u32 width = patches.slides[X].outputs.value, in_row = (width + PIXELS - 1) / PIXELS;
  const Divisor& height = patches.slides[X - 1].outputs;
  const u32 down = BY_ROWS ? height.take_remainder(strip) : 0;
  const u32 y = strip / in_row * (BY_ROWS ? height.value : 1) + down, x = strip % in_row * PIXELS;
  // The compiler drops the tests of the first pixel only if it sees that there always is one.
  return {s32(y * width + x), larger(1, s32(width - x))};
}

PG_DEVICE u32 group_of(u32 output, const ImagePatches& patches) {
  if constexpr (IN_ONE_GROUP) patches.channels.take_remainder(output);
  return output;
}

// Padding gives zeros. The compiler drops the pixels that a stride or a dilation passes over.
PG_DEVICE Inputs load_inputs(const ImagePatches& patches, const char* at_corner, Pixel corner,
                             Pixel way) {
  const auto inside = patches.each_in_image<SPAN>(corner, way);
  const char* address = at_corner + patches.offset(way);
  Inputs inputs = {};
  PG_UNROLL for (int i = 0; i < SPAN; ++i, address += patches.slides[X].step) {
    if (inside >> i & 1) inputs[i].load(address, 0);
  }
  return inputs;
}
