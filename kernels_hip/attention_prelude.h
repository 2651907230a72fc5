// HIP's words for what attention needs.

// One instruction, which passes over a NaN.
PG_DEVICE f32 greater_number(f32 x, f32 y) { return __builtin_fmaxf(x, y); }
