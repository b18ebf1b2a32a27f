#include "comm/names.h"

#include "base/array.h"

#define NAME_IN(names, index) ((index) < WEFT_LENGTH(names) ? (names)[index] : "unknown")

const char *weft_collective_name(unsigned collective)
{
    static const char *const names[WEFT_NUM_COLLECTIVES] = {
        "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "all_to_allv",
        "broadcast",  "reduce",     "gather",         "scatter",    "barrier",
    };
    return NAME_IN(names, collective);
}

const char *weft_type_name(unsigned type)
{
    static const char *const names[WEFT_NUM_TYPES] = {
        "int8",    "uint8",   "int32",   "uint32",   "int64",       "uint64",
        "float16", "float32", "float64", "bfloat16", "float8_e4m3", "float8_e5m2",
    };
    return NAME_IN(names, type);
}

const char *weft_op_name(unsigned op)
{
    static const char *const names[] = { "sum", "prod", "max", "min", "avg", "pre_mul_sum" };
    return NAME_IN(names, op);
}

const char *weft_get_error_string(weft_status status)
{
    static const char *const names[] = {
        "no error",      "device error", "system error", "internal error", "invalid argument",
        "invalid usage", "remote error", "in progress",  "timed out",
    };
    return NAME_IN(names, (unsigned)status);
}
