// The operand types of the AMDGPU matrix builtins.

// The source only passes 16-bit floats along, so any type of that size will do.
#ifndef __FLT16_MAX__
#define _Float16 unsigned short
#endif
#define __bf16 unsigned short

#define PG_VECTOR(name, Element, count) \
  using pg_##name##x##count = Element __attribute__((vector_size(count * sizeof(Element))));

PG_VECTOR(f16, _Float16, 2) PG_VECTOR(f16, _Float16, 4) PG_VECTOR(f16, _Float16, 8)
PG_VECTOR(f16, _Float16, 16) PG_VECTOR(bf16, __bf16, 8)
PG_VECTOR(s16, short, 2) PG_VECTOR(s16, short, 4) PG_VECTOR(s16, short, 8) PG_VECTOR(s16, short, 16)
PG_VECTOR(u16, unsigned short, 2)
PG_VECTOR(s32, int, 2) PG_VECTOR(s32, int, 4) PG_VECTOR(s32, int, 8) PG_VECTOR(s32, int, 16)
PG_VECTOR(f32, float, 2) PG_VECTOR(f32, float, 4) PG_VECTOR(f32, float, 8) PG_VECTOR(f32, float, 16)
PG_VECTOR(f64, double, 4)
