/*
 * What reductions must give, in plain scalar arithmetic that shares nothing with the components.
 * An element is the low bytes of a uint64_t.
 */
#ifndef WEFT_REFERENCE_NUMBERS_H
#define WEFT_REFERENCE_NUMBERS_H

#include <stdbool.h>
#include <weft/weft.h>

/* Stands for any operator from weft_red_op_create_pre_mul_sum(). */
#define NUMBER_MUL_SUM WEFT_NUM_OPS

/** Whether fp8 is as gfx942 has it: one more in the bias, no infinity, and NaN in place of -0. */
extern _Atomic bool number_fp8_is_fnuz;

static inline bool number_is_float(weft_datatype type)
{
    return type >= WEFT_FLOAT16;
}

/** The significant bits of a float type, with the one that is not stored. */
int number_precision(weft_datatype type);

/** What an average of floats multiplies each input by. */
double number_reciprocal(weft_datatype type, int nranks);

/** Rounds to the nearest, ties to even. fp8 saturates. */
uint64_t number_encode(weft_datatype type, double value);
double number_decode(weft_datatype type, uint64_t bits);

/** A reduction in rank order. Start from all zero but the first three members. */
struct number_fold {
    weft_datatype type;
    weft_red_op op;
    int nranks;

    bool started;
    uint64_t integer;
    double real;
};

void number_fold_add(struct number_fold *fold, uint64_t input, uint64_t scalar);
uint64_t number_fold_result(const struct number_fold *fold);

#endif
