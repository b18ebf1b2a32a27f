/* Vectors of VECTOR_BYTES, in the compiler's own notation. */
#ifndef WEFT_ACCEL_HOST_VECTOR_TYPES_H
#define WEFT_ACCEL_HOST_VECTOR_TYPES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define VECTOR __attribute__((vector_size(VECTOR_BYTES)))

typedef uint32_t vec VECTOR; /* also stands for bits of any type */
typedef int8_t vec_i8 VECTOR;
typedef uint8_t vec_u8 VECTOR;
typedef uint16_t vec_u16 VECTOR;
typedef int32_t vec_i32 VECTOR;
typedef int64_t vec_i64 VECTOR;
typedef uint64_t vec_u64 VECTOR;
typedef float vec_f32 VECTOR;
typedef double vec_f64 VECTOR;
typedef uint16_t half_vec __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE vec splat(uint32_t value)
{
    return (vec){ 0 } + value;
}

INLINE vec blend(vec mask, vec yes, vec no)
{
    return (mask & yes) | (~mask & no);
}

/* Signed, which is the only comparison that older instruction sets have. */
INLINE vec above(vec a, uint32_t b)
{
    return (vec)((vec_i32)a > (int32_t)b);
}

INLINE vec load(const void *from)
{
    vec value;
    memcpy(&value, from, sizeof(value));
    return value;
}

#endif
