# AMD RDNA 3.5 (Ryzen AI Max), which has gfx1100's instructions. Nothing here has run on the card.
format: 1
extends: gfx1100
name: gfx1151
architecture: gfx1151
relatives: [gfx1150, gfx1152, gfx1153]
# As published for the Radeon 8060S.
processors: 20
clock: 2900
bandwidth: 256
l2_bytes: 2097152
