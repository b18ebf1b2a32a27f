/* What the host hands to the kernel. It is compiled for both, so it has only plain types. */
#ifndef PUSH_H
#define PUSH_H

#include <weft/kernel.h>

#define PUSH_MAX_RANKS 8
#define PUSH_MAX_BYTES 4096 /* from one rank */

/**
 * Each rank has one on its GPU, which the others write to. Calls use the two banks in turn: a rank
 * that is in call n + 2 has heard n + 1 from all, so all have finished with n.
 */
struct push_inbox {
    _Alignas(16) uint64_t calls; /* counted on the GPU, so that graphs can be replayed */
    struct push_message {
        _Alignas(16) uint64_t signature[2];
        uint64_t lines[PUSH_MAX_BYTES / 4];
    } banks[2][PUSH_MAX_RANKS];
};

struct push_arguments {
    const char *send;
    char *recv;
    uint32_t bytes, rank, nranks, signature, sequence;
    struct push_inbox *inboxes[PUSH_MAX_RANKS];
    struct weft_kernel_report *reports; /* by peer */
    struct weft_watchdog watchdog;
};

#endif
