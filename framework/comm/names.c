#include "comm/names.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/array.h"
#include "base/text.h"

#define NAME_IN(names, index) ((index) < WEFT_LENGTH(names) ? (names)[index] : "unknown")

const char *weft_collective_name(unsigned collective)
{
    static const char *const names[WEFT_NUM_COLLECTIVES] = {
        "all_reduce", "all_gather",  "reduce_scatter",  "all_to_all", "all_to_allv",
        "broadcast",  "reduce",      "gather",          "scatter",    "barrier",
        "send_recv",  "all_gatherv", "reduce_scatterv", "gatherv",    "scatterv",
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
    static const char *const names[] = { "sum",  "prod", "max",  "min",  "avg", "pre_mul_sum",
                                         "band", "bor",  "bxor", "land", "lor", "lxor" };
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

void weft_record_text(const struct weft_record *record, char text[WEFT_CALL_TEXT_BYTES])
{
    unsigned collective = record->collective;

    snprintf(text, WEFT_CALL_TEXT_BYTES, "%s", weft_collective_name(collective));
    if (collective == WEFT_BARRIER || collective >= WEFT_NUM_COLLECTIVES)
        return;
    weft_append(text, WEFT_CALL_TEXT_BYTES, "(");
    if (!weft_collective_is_uneven(collective))
        weft_append(text, WEFT_CALL_TEXT_BYTES, "count %" PRIu64 ", ", record->count);
    weft_append(text, WEFT_CALL_TEXT_BYTES, "%s", weft_type_name(record->type));
    if (weft_collective_reduces(collective))
        weft_append(text, WEFT_CALL_TEXT_BYTES, ", %s", weft_op_name(record->op));
    if (weft_collective_has_root(collective))
        weft_append(text, WEFT_CALL_TEXT_BYTES, ", root %d", record->root);
    weft_append(text, WEFT_CALL_TEXT_BYTES, ")");
}

void weft_numbered_record_text(const struct weft_record *record, char text[WEFT_CALL_TEXT_BYTES])
{
    weft_record_text(record, text);
    weft_append(text, WEFT_CALL_TEXT_BYTES, ", collective number %" PRIu64, record->sequence);
}
