// The gradient of a depthwise filter. B is that of the output, and D has a row of channels for each
// tap, for each slice of the k strips. A task is the sums of TAPS taps for a run of channels. A block
// has tiles_n tasks, each shared by as many of its threads as there are to spare.

using Sum = Product::Sum;
using Sums = Values<Values<Sum, RUN>, TAPS>;
using Gradients = Values<Run<Product::Weight, RUN>, PIXELS>;

PG_DEVICE Gradients load_gradients(const Matrix& b, StripStart start, u32 column) {
  const char* address = b.at({0, 0, start.row, column});
  Gradients gradients = {};
  PG_UNROLL for (int i = 0; i < PIXELS; ++i, address += b.strides.row) {
    if (i < start.pixels) gradients[i].load(address, 0);
  }
  return gradients;
}

// Pixels past the end of the row are left out: their zeros might meet an infinity in the image.
PG_DEVICE void add_strip(Sums& sums, const Inputs& inputs, const Gradients& gradients, int pixels) {
  PG_UNROLL for (int pixel = 0; pixel < PIXELS; ++pixel) {
    if (pixel >= pixels) break;
    PG_UNROLL for (int channel = 0; channel < RUN; ++channel) {
      const Sum gradient = gradients[pixel].get<Sum>(channel);
      PG_UNROLL for (int tap = 0; tap < TAPS; ++tap) {
        Sum& sum = sums[tap][channel];
        sum = multiply_add(inputs[under(pixel, tap)].get<Sum>(channel), gradient, sum);
      }
    }
  }
}

// Gives each of the first `tasks` threads the total of all who share its task, in a fixed order.
PG_DEVICE Values<Sum, RUN> add_across_block(Values<Sum, RUN> sums, u32 tasks, u32 sharers) {
  const auto place = [](u32 thread, int i) { return (i * Product::THREADS + thread) * sizeof(Sum); };
  block_barrier();
  PG_UNROLL for (int i = 0; i < RUN; ++i) store_shared(place(thread_index(), i), pack_of(sums[i]));
  block_barrier();
  PG_ROLLED for (u32 other = 1; thread_index() < tasks && other < sharers; ++other) {
    PG_UNROLL for (int i = 0; i < RUN; ++i) {
      sums[i] = add(sums[i], load_shared<Sum, 1>(place(thread_index() + other * tasks, i)).get(0));
    }
  }
  return sums;
}

PG_KERNEL(Product::THREADS) void portable_gemm(const Arguments args) {
  const ImagePatches& patches = args.patches;
  const u32 block = args.first_work + block_index(), slice = block / u32(args.tiles_m);
  const u32 tasks = args.tiles_n, sharers = Product::THREADS / tasks, runs = args.n / RUN;
  const u32 task = (block - slice * u32(args.tiles_m)) * tasks + thread_index() % tasks;
  const u32 tap = task / runs * TAPS, column = task % runs * RUN, sharer = thread_index() / tasks;
  const bool is_busy = tap < args.m && sharer < sharers;
  const u32 end = is_busy ? smaller(args.k, (slice + 1) * args.slice_k) : 0;
  const char* images = args.a.at({0, 0, 0, group_of(column, patches)}) + patches.to_origin();
  const Pixel way = patches.to_tap(tap);
  wait_for_earlier_kernels();

  Sums sums = {};
  PG_ROLLED for (u32 strip = slice * args.slice_k + sharer; strip < end; strip += sharers) {
    const StripStart start = start_of(strip, patches);
    const Pixel corner = patches.corner(start.row);
    const Gradients gradients = load_gradients(args.b, start, column);
    add_strip(sums, load_inputs(patches, images + patches.offset(corner), corner, way), gradients,
              start.pixels);
  }
  PG_UNROLL for (int i = 0; i < TAPS; ++i) {
    const auto total = add_across_block(sums[i], tasks, sharers);
    if (is_busy && sharer == 0) finish_run<true>(Epilogue{args}, total, {slice, 0, tap + i, column});
  }
}
