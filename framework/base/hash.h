/* Hashes that tell values apart between ranks. They do not resist an adversary. */
#ifndef WEFT_BASE_HASH_H
#define WEFT_BASE_HASH_H

#include <stdint.h>

static inline uint64_t weft_hash_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 32);
}

static inline uint64_t weft_hash_text(const char *text)
{
    uint64_t hash = 1;
    for (; *text; text++)
        hash = weft_hash_mix(hash, (unsigned char)*text);
    return hash;
}

#endif
