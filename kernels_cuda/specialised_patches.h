// Loads a convolution's patches through TMA's im2col mode. One load takes 128 bytes of channels at
// one tap, for a run of output pixels, which may go on into further rows and images.

#ifndef PG_EMULATOR

// `corner` is the first output pixel's, and `way` leads from a corner to the tap.
template <class Pixel>
PG_DEVICE void load_patches(int offset, const TensorMap& map, s32 channel, Pixel corner, Pixel way,
                            int barrier) {
  if constexpr (sizeof(way.along) == 2 * sizeof(s32)) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
        :: "r"(shared_address(offset)), "l"(&map), "r"(shared_address(barrier)), "r"(channel),
           "r"(corner.along[1]), "r"(corner.along[0]), "r"(corner.image),
           "h"(u16(way.along[1])), "h"(u16(way.along[0]))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};"
        :: "r"(shared_address(offset)), "l"(&map), "r"(shared_address(barrier)), "r"(channel),
           "r"(corner.along[2]), "r"(corner.along[1]), "r"(corner.along[0]), "r"(corner.image),
           "h"(u16(way.along[2])), "h"(u16(way.along[1])), "h"(u16(way.along[0]))
        : "memory");
  }
}

#endif  // PG_EMULATOR

// In a TileLoader's place. No other block shares its tile. Pixels past the last image give zeros.
template <class P, class Op, class Patches>
struct PatchLoader {
  static constexpr int PANEL = 128 / sizeof(typename Op::Element), PANELS = Op::INNER / PANEL;

  const TensorMap& map;
  const Patches& patches;
  u32 m;
  int panels, bytes;

  PG_DEVICE PatchLoader(const TensorMap& map, const Patches& patches, s64 m, s64 m_end)
      : map(map), patches(patches), m(m) {
    panels = Op::K_MAJOR ? m < m_end : within(m_end - m, Op::INNER) / PANEL;
    bytes = panels * Op::OUTER * 128;
  }

  PG_DEVICE void load(u32 k, int stage) const {
    auto corner = patches.corner(Op::K_MAJOR ? m : k);
    // TMA's coordinates are signed, and count from the image's own first pixel.
    PG_UNROLL for (int i = 0; i <= Patches::X; ++i) corner.along[i] -= patches.slides[i].padding;
    PG_UNROLL for (int i = 0; i < PANELS; ++i) {
      if (i >= panels) break;
      u32 tap = Op::K_MAJOR ? k : m + i * PANEL;
      const u32 channel = patches.channels.take_remainder(tap);
      load_patches(stage * P::STAGE_BYTES + Op::start(0) + i * Op::OUTER * 128, map, channel, corner,
                   patches.to_tap(tap), Barriers<P>::full(stage));
    }
  }
};
