# Hygon BW1000, which has gfx928's instructions and layouts. Nothing here has run on the card.
format: 1
extends: gfx928
name: gfx936
architecture: gfx936
