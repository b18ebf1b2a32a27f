/*
 * Calls that wait for other ranks outside the data path, such as creation. Alone and blocking, a
 * job runs on the caller's thread. In a group, or on a non-blocking communicator, it gets its
 * own.
 */
#ifndef WEFT_API_ASYNC_JOB_H
#define WEFT_API_ASYNC_JOB_H

#include <weft/extension.h>

#include "api/handle.h"

struct weft_async_job {
    struct weft_async_job *next;
    weft_status (*run)(struct weft_async_job *job);
    struct weft_comm *comm; /* that it works on, or NULL */
    struct weft_comm *made; /* that it creates, or NULL */
    struct weft_comm **result;
    const char *call; /* the public one, if it waits for other ranks of `comm` */
    bool *excluded;   /* a shrink's, by rank; it is freed with the job */
    bool blocking;
    enum {
        WEFT_LEAVES_AS_IS,
        WEFT_LEAVES_SUSPENDED,
        WEFT_LEAVES_RESUMED
    } leaves;               /* `comm` */
    size_t calls_before[2]; /* in its group, that move data; by whether they do so on the host */

    weft_turn *turn; /* until it has been called, which happens even if the job is dropped */
    void *turn_argument;

    union {
        struct {
            weft_unique_id id;
            int rank, nranks;
            bool has_id; /* a member of a communicator that grows need not */
        } init;
        int *old_ranks;
        struct {
            int color, key;
        } split;
        struct {
            void *buffer;
            size_t bytes;
            struct weft_window **result;
        } window;
        struct {
            struct weft_moe_config config;
            struct weft_moe *moe, **result;
        } exchange;
    };

    struct weft_async_job *follower; /* the next on the same communicator */
    bool follows;
    pthread_t thread;
    bool has_thread;
    weft_status status;
    char error[WEFT_MESSAGE_BYTES];
};

/**
 * A job like @p wanted, counted on its communicators, which must then be run or dropped. It makes
 * a communicator with @p config unless that is NULL. NULL if memory is short.
 */
struct weft_async_job *weft_async_job_new(const struct weft_async_job *wanted,
                                          const weft_config *config);

/** Run and free a list. The first error, or WEFT_IN_PROGRESS if some go on in the background. */
weft_status weft_async_jobs_run(struct weft_async_job *jobs);

/** Free a list without running it. */
void weft_async_jobs_drop(struct weft_async_job *jobs);

#endif
