/* A rank's last few collective calls, which its control thread shows to ranks that ask. */
#ifndef WEFT_DIAGNOSIS_HISTORY_H
#define WEFT_DIAGNOSIS_HISTORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "comm/record.h"

#define WEFT_RECORD_WORDS 4

/* Calls are kept as they are queued, and a GPU's queue is deep. */
#define WEFT_HISTORY_LENGTH 2048

/*
 * One writer. Word 0 of a slot is its record's sequence, and is 0 while the rest is rewritten, so a
 * reader that sees the same sequence before and after has a whole record. The last word is the
 * digest: the sum of the signatures of all calls so far that were not empty.
 */
struct weft_history {
    _Atomic uint64_t latest;
    uint64_t digest;
    _Alignas(32) _Atomic uint64_t slots[WEFT_HISTORY_LENGTH][WEFT_RECORD_WORDS];
};

static inline void weft_history_add(struct weft_history *history, const struct weft_record *record,
                                    uint32_t signature)
{
    _Atomic uint64_t *slot = history->slots[record->sequence % WEFT_HISTORY_LENGTH];

    atomic_store_explicit(&slot[0], 0, memory_order_relaxed);
    atomic_store_explicit(&slot[2], weft_record_shape(record), memory_order_release);
    atomic_store_explicit(&slot[3], history->digest += signature, memory_order_release);
    atomic_store_explicit(&slot[1], record->count, memory_order_release);
    atomic_store_explicit(&slot[0], record->sequence, memory_order_release);
    atomic_store_explicit(&history->latest, record->sequence, memory_order_release);
    /* A store that missed the cache would hold back the call's flag, which comes after it. */
    __builtin_prefetch(history->slots[(record->sequence + 3) % WEFT_HISTORY_LENGTH], 1);
}

/** False if the call has not been made yet, or is no longer kept. */
static inline bool weft_history_read(const struct weft_history *history, uint64_t sequence,
                                     struct weft_record *record, uint64_t *digest)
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
    *digest = words[3];
    return sequence && words[0] == sequence && slot[0] == sequence;
}

static inline bool weft_history_find(const struct weft_history *history, uint64_t sequence,
                                     struct weft_record *record)
{
    return weft_history_read(history, sequence, record, &(uint64_t){ 0 });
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

#define WEFT_MESSAGES_KEPT 1024

enum weft_message_kind {
    WEFT_MESSAGE_RECV,
    WEFT_MESSAGE_SEND,
    WEFT_MESSAGE_BLOCKS, /* an uneven call's counts for one peer */
};

/** What two ranks must agree on between themselves. */
struct weft_message {
    uint64_t number;    /* among those of its kind with the peer; for blocks, the collective's */
    uint64_t counts[2]; /* by whether it sends. A send's or receive's other one is the number of
                           collectives before it. */
    int32_t peer;
    uint16_t kind, type;
};

/* One writer. A reader trusts an entry only if it is still among the kept ones afterwards. */
struct weft_messages {
    _Atomic uint64_t written;
    _Alignas(32) _Atomic uint64_t slots[WEFT_MESSAGES_KEPT][4];
};

static inline void weft_messages_add(struct weft_messages *messages, struct weft_message message)
{
    uint64_t index = atomic_load_explicit(&messages->written, memory_order_relaxed);
    _Atomic uint64_t *slot = messages->slots[index % WEFT_MESSAGES_KEPT];

    atomic_store_explicit(&slot[0], message.number, memory_order_release);
    atomic_store_explicit(&slot[1], message.counts[0], memory_order_release);
    atomic_store_explicit(&slot[2], message.counts[1], memory_order_release);
    atomic_store_explicit(
        &slot[3], (uint64_t)message.peer << 32 | (uint32_t)message.kind << 16 | message.type,
        memory_order_release);
    atomic_store_explicit(&messages->written, index + 1, memory_order_release);
}

/** Entry @p index, counted from 0. False if it is not kept. */
static inline bool weft_messages_read(const struct weft_messages *messages, uint64_t index,
                                      struct weft_message *message)
{
    const _Atomic uint64_t *slot = messages->slots[index % WEFT_MESSAGES_KEPT];
    uint64_t shape = slot[3];

    *message = (struct weft_message){ slot[0],
                                      { slot[1], slot[2] },
                                      (int32_t)(shape >> 32),
                                      (uint16_t)(shape >> 16),
                                      (uint16_t)shape };
    return messages->written - index - 1 < WEFT_MESSAGES_KEPT - 1;
}

#endif
