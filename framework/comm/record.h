/* What ranks compare of a collective call. */
#ifndef WEFT_COMM_RECORD_H
#define WEFT_COMM_RECORD_H

#include <weft/op.h>

/* In place of a choice. Ranks may differ in a proposal, so nobody compares its record. */
#define WEFT_PROPOSED UINT8_MAX

struct weft_record {
    uint64_t sequence; /* from 1 */
    uint64_t count;
    int32_t root;
    uint8_t collective, type, op;
    uint8_t choice; /* which of the collective's offers */
};

/** Without its number and choice. */
static inline struct weft_record weft_record_of(const struct weft_call *call)
{
    return (struct weft_record){ .count = call->count,
                                 .root = call->root,
                                 .collective = (uint8_t)call->collective,
                                 .type = (uint8_t)call->type,
                                 .op = (uint8_t)call->op };
}

/* By arithmetic: loading a word that was just stored in pieces would stall a short call. */
static inline uint64_t weft_record_shape(const struct weft_record *record)
{
    return (uint64_t)(uint32_t)record->root << 32 | (uint32_t)record->collective << 24 |
           (uint32_t)record->type << 16 | (uint32_t)record->op << 8 | record->choice;
}

/* The three products do not wait for each other. */
static inline uint32_t weft_record_signature(const struct weft_record *record)
{
    uint64_t sum = record->sequence * 0x9e3779b97f4a7c15U + record->count * 0xc2b2ae3d27d4eb4fU +
                   weft_record_shape(record) * 0xd6e8feb86659fd93U;
    return (uint32_t)(sum ^ sum >> 32);
}

#endif
