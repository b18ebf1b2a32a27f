/* Arithmetic on rows, with the bits that the GPUs' kernels give. */
#ifndef WEFT_MOE_CPU_ARITHMETIC_H
#define WEFT_MOE_CPU_ARITHMETIC_H

#include "coll_moe/wire.h"

struct moe_terms {
    uint32_t count;
    const char *rows[WEFT_MOE_MAX_TOP_K];
    float weights[WEFT_MOE_MAX_TOP_K];
};

static inline void moe_add_term(struct moe_terms *terms, const char *row, float weight)
{
    terms->rows[terms->count] = row;
    terms->weights[terms->count++] = weight;
}

/** to = 0 + the first row times its weight + the second ..., in fp32, rounded once. */
void moe_sum_terms(const struct moe_shape *shape, char *to, const struct moe_terms *terms);

/** Turn a row of the exchange's type into fp8 and its scales. */
void moe_quantize(const struct moe_shape *shape, uint8_t *to, float *scales, const char *from);

#endif
