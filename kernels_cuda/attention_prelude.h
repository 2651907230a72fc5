// CUDA's words for what attention needs.

// One instruction, which passes over a NaN.
PG_DEVICE f32 greater_number(f32 x, f32 y) {
#ifdef PG_EMULATOR
  return __builtin_fmaxf(x, y);
#else
  return fmaxf(x, y);
#endif
}
