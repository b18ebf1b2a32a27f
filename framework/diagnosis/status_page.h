/*
 * What a rank shows to `weft status`. It is a memory file that the reader opens through /proc, so
 * the kernel decides who may look, and a process that is stopped or stuck can still be read.
 */
#ifndef WEFT_DIAGNOSIS_STATUS_PAGE_H
#define WEFT_DIAGNOSIS_STATUS_PAGE_H

#include "comm/comm.h"
#include "diagnosis/history.h"

#define WEFT_STATUS_PAGE_NAME "weft-status"
#define WEFT_STATUS_PAGE_MAGIC 0x3173757461747377U

/* Each member has one writer at a time. A reader may catch a text half written. */
struct weft_status_page {
    uint64_t magic;
    int32_t rank, nranks;
    char name[64];
    _Atomic uint32_t is_ready;
    _Atomic uint64_t running; /* the collective that is known to be unfinished, or 0 */
    char waiting[WEFT_MESSAGE_BYTES], failure[WEFT_MESSAGE_BYTES];
    struct weft_history history;
    struct weft_paths paths;
    struct weft_peer_counters peers[];
};

/** Needs the communicator's name, rank and count. */
weft_status weft_status_page_open(struct weft_comm *comm);

/** Show the peers, once creation has ended. */
void weft_status_page_ready(const struct weft_comm *comm);

void weft_status_page_close(struct weft_comm *comm);

static inline size_t weft_status_page_bytes(int nranks)
{
    return sizeof(struct weft_status_page) + (size_t)nranks * sizeof(struct weft_peer_counters);
}

#endif
