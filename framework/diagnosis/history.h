/* A rank's last few collective calls, which its control thread shows to ranks that ask. */
#ifndef WEFT_DIAGNOSIS_HISTORY_H
#define WEFT_DIAGNOSIS_HISTORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "comm/record.h"

#define WEFT_RECORD_WORDS 3

/* Calls are kept as they are queued, and a GPU's queue is deep. */
#define WEFT_HISTORY_LENGTH 2048

/*
 * One writer. Word 0 of a slot is its record's sequence, and is 0 while the rest is rewritten, so a
 * reader that sees the same sequence before and after has a whole record.
 */
struct weft_history {
    _Atomic uint64_t latest;
    _Atomic uint64_t slots[WEFT_HISTORY_LENGTH][WEFT_RECORD_WORDS];
};

static inline void weft_history_add(struct weft_history *history, const struct weft_record *record)
{
    _Atomic uint64_t *slot = history->slots[record->sequence % WEFT_HISTORY_LENGTH];

    atomic_store_explicit(&slot[0], 0, memory_order_relaxed);
    atomic_store_explicit(&slot[2], weft_record_shape(record), memory_order_release);
    atomic_store_explicit(&slot[1], record->count, memory_order_release);
    atomic_store_explicit(&slot[0], record->sequence, memory_order_release);
    atomic_store_explicit(&history->latest, record->sequence, memory_order_release);
    /* A store that missed the cache would hold back the call's flag, which comes after it. */
    __builtin_prefetch(history->slots[(record->sequence + 3) % WEFT_HISTORY_LENGTH], 1);
}

/** False if the call has not been made yet, or is no longer kept. */
static inline bool weft_history_find(const struct weft_history *history, uint64_t sequence,
                                     struct weft_record *record)
{
    const _Atomic uint64_t *slot = history->slots[sequence % WEFT_HISTORY_LENGTH];
    uint64_t words[WEFT_RECORD_WORDS];

    for (size_t i = 0; i < WEFT_RECORD_WORDS; i++)
        words[i] = atomic_load_explicit(&slot[i], memory_order_acquire);
    *record = (struct weft_record){ .sequence = words[0],
                                    .count = words[1],
                                    .root = (int32_t)(words[2] >> 32),
                                    .collective = (uint8_t)(words[2] >> 24),
                                    .type = (uint8_t)(words[2] >> 16),
                                    .op = (uint8_t)(words[2] >> 8),
                                    .choice = (uint8_t)words[2] };
    return sequence && words[0] == sequence && slot[0] == sequence;
}

/** For the call that a kernel names. If it is no longer kept, @p record has only its number. */
static inline void weft_history_find_by_low_bits(const struct weft_history *history,
                                                 uint32_t low_bits, struct weft_record *record)
{
    uint64_t latest = history->latest;
    uint64_t sequence = latest - (uint32_t)(latest - low_bits);

    if (!weft_history_find(history, sequence, record))
        *record = (struct weft_record){ .sequence = sequence, .collective = UINT8_MAX };
}

/* The answer to a WEFT_TAG_RECORD question, which is a sequence number. */
struct weft_history_answer {
    uint64_t asked, latest;
    struct weft_record record; /* sequence 0 if there is none */
};

#endif
