/* The words that failures are reported in. */
#ifndef WEFT_CONFORMANCE_NAMES_H
#define WEFT_CONFORMANCE_NAMES_H

#include <weft/weft.h>

static inline const char *type_word(weft_datatype type)
{
    static const char *const words[WEFT_NUM_TYPES] = { "int8",     "uint8",       "int32",
                                                       "uint32",   "int64",       "uint64",
                                                       "float16",  "float32",     "float64",
                                                       "bfloat16", "float8_e4m3", "float8_e5m2" };
    return words[type];
}

static inline const char *op_word(weft_red_op op)
{
    static const char *const words[WEFT_LXOR + 1] = { "sum",  "prod",        "max",  "min",
                                                      "avg",  "pre_mul_sum", "band", "bor",
                                                      "bxor", "land",        "lor",  "lxor" };
    return words[op];
}

#endif
