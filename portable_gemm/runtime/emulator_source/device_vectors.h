// The operand types of the AMDGPU matrix builtins.

#ifndef __FLT16_MAX__  // The source only passes halves along, so any 16-bit type will do.
#define _Float16 unsigned short
#endif

using pg_f16x4 = _Float16 __attribute__((vector_size(8)));
using pg_s16x4 = short __attribute__((vector_size(8)));
using pg_f32x2 = float __attribute__((vector_size(8)));
using pg_s32x2 = int __attribute__((vector_size(8)));
using pg_f32x4 = float __attribute__((vector_size(16)));
using pg_f64x4 = double __attribute__((vector_size(32)));
using pg_s32x4 = int __attribute__((vector_size(16)));
