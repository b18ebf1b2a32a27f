/* The instructions of NEON, which every 64-bit Arm CPU has. See isa_portable.h. */
#ifndef WEFT_ACCEL_HOST_ISA_NEON_H
#define WEFT_ACCEL_HOST_ISA_NEON_H

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define HAS_NARROW_MATH
#include "accel_host/vector_types.h"

/* A whole load would read past the end of the elements. */
INLINE uint8x8_t load_four_bytes(const void *from)
{
    uint32_t bytes;

    memcpy(&bytes, from, sizeof(bytes));
    return (uint8x8_t)vdup_n_u32(bytes);
}

INLINE vec load_spread(const void *from, size_t size)
{
    uint16x4_t halves =
        size == 1 ? vget_low_u16(vmovl_u8(load_four_bytes(from))) : (uint16x4_t)vld1_u8(from);

    return (vec)vmovl_u16(halves);
}

INLINE void store_packed(void *to, vec lanes, size_t size)
{
    uint16x4_t halves = vmovn_u32((uint32x4_t)lanes);
    uint32_t bytes = vget_lane_u32((uint32x2_t)vuzp1_u8((uint8x8_t)halves, (uint8x8_t)halves), 0);

    if (size == 2)
        vst1_u8(to, (uint8x8_t)halves);
    else
        memcpy(to, &bytes, sizeof(bytes));
}

INLINE vec_u64 multiply_halves(vec_u64 a, uint64_t b)
{
    return (vec_u64)vmull_n_u32(vmovn_u64((uint64x2_t)a), (uint32_t)b);
}

INLINE half_vec load_sign_extended_bytes(const void *from)
{
    return (half_vec)vget_low_s16(vmovl_s8((int8x8_t)load_four_bytes(from)));
}

INLINE vec widen_fp16(half_vec halves)
{
    return (vec)vcvt_f32_f16((float16x4_t)halves);
}

INLINE half_vec round_to_fp16(vec floats)
{
    return (half_vec)vcvt_f16_f32((float32x4_t)floats);
}

/* As blend(above(a, b), yes, no). */
INLINE vec where_above(vec a, uint32_t b, vec yes, vec no)
{
    return (vec)vbslq_u32((uint32x4_t)above(a, b), (uint32x4_t)yes, (uint32x4_t)no);
}

#define LANEWISE(name, result, lanes, instruction)                                                 \
    INLINE result name(result a, result b)                                                         \
    {                                                                                              \
        return (result)instruction((lanes)a, (lanes)b);                                            \
    }

LANEWISE(min_u32, vec, uint32x4_t, vminq_u32)
LANEWISE(max_u32, vec, uint32x4_t, vmaxq_u32)
LANEWISE(min_u8, vec_i8, uint8x16_t, vminq_u8)
LANEWISE(min_i8, vec_i8, int8x16_t, vminq_s8)
LANEWISE(max_i8, vec_i8, int8x16_t, vmaxq_s8)
LANEWISE(saturating_add_u8, vec_i8, uint8x16_t, vqaddq_u8)
LANEWISE(saturating_add_i8, vec_i8, int8x16_t, vqaddq_s8)
LANEWISE(saturating_sub_u8, vec_i8, uint8x16_t, vqsubq_u8)
LANEWISE(saturating_sub_i8, vec_i8, int8x16_t, vqsubq_s8)
LANEWISE(mean_rounded_up_u8, vec_i8, uint8x16_t, vrhaddq_u8)

/* By the low four bits of each index. A negative one gives 0. */
INLINE vec_i8 look_up(const int8_t table[16], vec_i8 indexes)
{
    return (vec_i8)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)((vec_u8)indexes & 0x8f));
}

INLINE bool any_above(vec_i8 bytes, int8_t limit)
{
    return vmaxvq_s8((int8x16_t)bytes) > limit;
}

#endif
