/* What a call is given, and what it must leave. Collectives are those of tools/reference. */
#ifndef WEFT_PROGRAMS_REFERENCE_H
#define WEFT_PROGRAMS_REFERENCE_H

#include "programs/program.h"

#define POISON 0xa5

/** What a receive has said of its message. */
struct receipt {
    int source;
    size_t count;
};

/** A call's buffers lie in one block, with guard bytes around them. */
size_t block_bytes(const struct program *program, const struct call *call);

/** The call's trial, with its buffers in @p block. Each @p round of a graph has other values. */
struct trial trial_in_block(const struct program *program, const struct call *call, char *block,
                            int round);

void fill_block(const struct program *program, const struct call *call, char *block, int round);

/** NULL, or what is wrong. The block of a wait holds a copy of its stretch of the window. */
const char *check_block(const struct program *program, const struct call *call, char *block,
                        int round, struct receipt receipt);

/** The elements that @p member sends to the fan-in that @p receive is part of. */
size_t fan_in_count(const struct call *receive, int member);

#endif
