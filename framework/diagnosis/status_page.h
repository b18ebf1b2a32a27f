/*
 * What a rank shows to `weft status`. It is a memory file that the reader opens through /proc, so
 * the kernel decides who may look, and a process that is stopped or stuck can still be read. With
 * log.recorder, a copy of it in that directory outlives the process.
 */
#ifndef WEFT_DIAGNOSIS_STATUS_PAGE_H
#define WEFT_DIAGNOSIS_STATUS_PAGE_H

#include "base/clock.h"
#include "comm/comm.h"
#include "comm/names.h"
#include "diagnosis/history.h"

#define WEFT_STATUS_PAGE_NAME "weft-status"
#define WEFT_TABLE_FILE_NAME "weft-ranks" /* a job's number, and then its table of members */
#define WEFT_RECORD_SUFFIX ".weftrec"
#define WEFT_STATUS_PAGE_MAGIC 0x6365722d74666577U /* "weft-rec" */
#define WEFT_STATUS_PAGE_VERSION 2                 /* any change of the layout raises it */

#define WEFT_CALL_KINDS 32 /* the collectives, and last these two */
#define WEFT_KIND_RECV 30
#define WEFT_KIND_SEND 31
#define WEFT_LATENCY_BUCKETS 14 /* up to 1 us, 4 us, 16 us and so on; the last has no bound */
#define WEFT_TIMED_CALLS 64
#define WEFT_MAX_PATHS 256

/** Written once, as the page is made. */
struct weft_page_header {
    uint64_t magic;
    uint32_t version, on_gpu;
    int32_t rank, nranks, pid;
    char host[WEFT_HOST_BYTES];
    char name[64];
    double created_at; /* all times are seconds of the time of day */
    uint64_t checksum; /* of the above */
};

struct weft_call_counters {
    _Atomic uint64_t calls, bytes;
    _Atomic uint64_t nanoseconds, latencies[WEFT_LATENCY_BUCKETS];
};

struct weft_stamp {
    _Atomic uint64_t sequence;
    _Atomic double start, end; /* the end is 0 while it runs */
};

/** What this rank sends to one peer through one NIC. */
struct weft_path_counters {
    int32_t peer;
    uint32_t is_down;
    char device[32], peer_device[32];
    uint64_t bytes, retransmits, failovers;
    double mbit, weight;
};

enum weft_page_state {
    WEFT_PAGE_JOINING,
    WEFT_PAGE_READY,
    WEFT_PAGE_DESTROYED,
    WEFT_PAGE_ABORTED,
};

enum {
    WEFT_FAILED_AT_ONCE = 1,
    WEFT_FAILED_WAITING, /* for long enough to have said so */
};

/* Each member has one writer at a time. A reader may catch a text half written. */
struct weft_status_page {
    struct weft_page_header header;
    _Atomic uint64_t job; /* the same on all ranks of a communicator; 0 until they have met */
    _Atomic uint32_t state;
    _Atomic int32_t first_failed; /* or -1 */
    _Atomic double alive_at;

    _Alignas(64) _Atomic uint64_t running; /* the collective that is known to be unfinished, or 0 */
    uint64_t stamp_from; /* the next collective to get the time of day; UINT64_MAX for none */
    _Atomic double stamped_at;
    char job_id[40]; /* written once, in the rest of this cache line; version 1 has zeros here */

    /* The latest stall. It lasts while `waiting` has a text, and stays if the call failed in it. */
    _Alignas(64) _Atomic double stalled_since;
    _Atomic int32_t awaited;     /* or -1 */
    _Atomic uint32_t blocked_in; /* WEFT_KIND_SEND or _RECV if the caller can do nothing else */
    _Atomic uint32_t failed_in_stall; /* 0 or a WEFT_FAILED_* */
    char stalled_call[WEFT_CALL_TEXT_BYTES];
    char waiting[WEFT_MESSAGE_BYTES], failure[WEFT_MESSAGE_BYTES];

    _Alignas(64) struct weft_call_counters counters[WEFT_CALL_KINDS];
    struct weft_stamp stamps[WEFT_TIMED_CALLS]; /* by sequence */
    struct weft_history history;
    struct weft_messages messages;
    uint32_t path_count;
    struct weft_path_counters paths[WEFT_MAX_PATHS];
    uint64_t end_magic;
    struct weft_peer_counters peers[]; /* and after them, the components' counters */
};

/** Needs the communicator's name, rank and count. */
weft_status weft_status_page_open(struct weft_comm *comm);

/** Show the peers, once creation has ended. */
void weft_status_page_ready(struct weft_comm *comm);

/** Bring in what other parts keep: failures, links and counters. One caller at a time. */
void weft_status_page_refresh(const struct weft_comm *comm);

void weft_status_page_close(struct weft_comm *comm);

uint64_t weft_page_checksum(const struct weft_page_header *header);

/** The call that has begun and not ended, as far as the page knows. False if there is none. */
bool weft_page_unfinished_call(const struct weft_status_page *page, char text[WEFT_CALL_TEXT_BYTES],
                               double *since);

/** Any thread may ask. */
static inline bool weft_page_is_waiting(const struct weft_status_page *page)
{
    return __atomic_load_n(page->waiting, __ATOMIC_RELAXED);
}

static inline void weft_page_set_waiting(struct weft_status_page *page, const char *text)
{
    memcpy(page->waiting + 1, text + 1, strlen(text));
    __atomic_store_n(page->waiting, *text, __ATOMIC_RELAXED);
}

/** Version 1 of the page ends here. */
static inline size_t weft_page_counters_offset(int nranks)
{
    return offsetof(struct weft_status_page, peers) +
           (size_t)nranks * sizeof(struct weft_peer_counters);
}

static inline size_t weft_status_page_bytes(int nranks)
{
    return weft_page_counters_offset(nranks) +
           WEFT_MAX_COUNTERS * sizeof(struct weft_named_counter);
}

/** WEFT_MAX_COUNTERS of them; those not in use have no name. */
static inline struct weft_named_counter *weft_page_counters(const struct weft_status_page *page)
{
    return (struct weft_named_counter *)(page->peers + page->header.nranks);
}

/** To within a few milliseconds, and cheaply. */
static inline double weft_time_of_day(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/** For a counter with one writer at a time, which needs no locked instruction. */
static inline void weft_count(_Atomic uint64_t *counter, uint64_t more)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + more,
                          memory_order_relaxed);
}

#endif
