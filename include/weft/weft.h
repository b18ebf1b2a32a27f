/*
 * Weft's application interface. Calls, argument order and enumeration values follow NCCL's.
 *
 * Threading: one thread at a time per communicator. weft_comm_abort(),
 * weft_comm_get_async_error() and the queries may be called from any thread. On the host, so may
 * the calls that move data; they then take effect in the order in which they were made.
 */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_MAJOR 0
#define WEFT_MINOR 1
#define WEFT_PATCH 0
#define WEFT_VERSION_CODE (WEFT_MAJOR * 10000 + WEFT_MINOR * 100 + WEFT_PATCH)

#define WEFT_EXPORT __attribute__((visibility("default")))

typedef enum {
    WEFT_OK = 0,
    WEFT_DEVICE_ERROR = 1,
    WEFT_SYSTEM_ERROR = 2,
    WEFT_INTERNAL_ERROR = 3,
    WEFT_INVALID_ARGUMENT = 4,
    WEFT_INVALID_USAGE = 5,
    WEFT_REMOTE_ERROR = 6,
    WEFT_IN_PROGRESS = 7,
    WEFT_TIMEOUT = 8,
} weft_status;

typedef enum {
    WEFT_INT8 = 0,
    WEFT_UINT8 = 1,
    WEFT_INT32 = 2,
    WEFT_UINT32 = 3,
    WEFT_INT64 = 4,
    WEFT_UINT64 = 5,
    WEFT_FLOAT16 = 6,
    WEFT_FLOAT32 = 7,
    WEFT_FLOAT64 = 8,
    WEFT_BFLOAT16 = 9,
    WEFT_FLOAT8_E4M3 = 10,
    WEFT_FLOAT8_E5M2 = 11,
    WEFT_NUM_TYPES = 12,
} weft_datatype;

/** Other values come from weft_red_op_create_pre_mul_sum(). */
typedef enum {
    WEFT_SUM = 0,
    WEFT_PROD = 1,
    WEFT_MAX = 2,
    WEFT_MIN = 3,
    WEFT_AVG = 4,
    WEFT_NUM_OPS = 5, /* of those that NCCL has too */

    /* For integers only. The logical ones take all but 0 as true, and give 0 or 1. */
    WEFT_BAND = 6,
    WEFT_BOR = 7,
    WEFT_BXOR = 8,
    WEFT_LAND = 9,
    WEFT_LOR = 10,
    WEFT_LXOR = 11,

    WEFT_MAX_RED_OP = 0x7fffffff,
} weft_red_op;

/** A bit 1 << op for each bitwise and logical operator. */
#define WEFT_BIT_OPS ((2U << WEFT_LXOR) - (1U << WEFT_BAND))

typedef enum {
    WEFT_SCALAR_DEVICE = 0,         /* read when the operation runs */
    WEFT_SCALAR_HOST_IMMEDIATE = 1, /* read when the operator is made */
} weft_scalar_residence;

#define WEFT_UNIQUE_ID_BYTES 128

/** Names a rendezvous and holds its secret. Hand it to the job's ranks and to nobody else. */
typedef struct {
    char internal[WEFT_UNIQUE_ID_BYTES];
} weft_unique_id;

typedef struct weft_comm weft_comm;

typedef struct weft_window weft_window;

typedef struct weft_request weft_request;

/**
 * On the host: from weft_stream_create(), or NULL to run a call to its end on the caller's thread.
 * On a GPU: a cudaStream_t or hipStream_t, where NULL is the null stream.
 */
typedef void *weft_stream;

enum {
    WEFT_DEVICE_CURRENT = -1, /* the calling thread's GPU if it has one, else the host */
    WEFT_DEVICE_HOST = -2,
    WEFT_DEVICE_DEFAULT = -3, /* as NCCL: that GPU, else GPU 0 if there is one, else the host */
};

#define WEFT_SPLIT_NOCOLOR (-1)
#define WEFT_SHRINK_ABORT 1
#define WEFT_WINDOW_SYMMETRIC 1

typedef struct {
    size_t size;          /* sizeof(weft_config): later versions append fields */
    const char *name;     /* shown in messages; may be NULL */
    const char *settings; /* JSON as in a configuration file; wins over all else; may be NULL */
    int device;           /* a GPU's ordinal, or WEFT_DEVICE_* */
    int blocking;         /* 0: calls may return WEFT_IN_PROGRESS; poll the asynchronous error */
} weft_config;

#define WEFT_CONFIG_INITIALIZER                                                                    \
    {                                                                                              \
        sizeof(weft_config), NULL, NULL, WEFT_DEVICE_CURRENT, 1                                    \
    }

WEFT_EXPORT weft_status weft_get_version(int *version);
WEFT_EXPORT const char *weft_get_error_string(weft_status status);

/**
 * Cause and remedy of the failure of @p comm, or, if it is NULL or has not failed, of this
 * thread's last failed call. Valid until this thread's next call.
 */
WEFT_EXPORT const char *weft_get_last_error(weft_comm *comm);

/** The error that any thread logged last, or "". Valid until this thread calls it again. */
WEFT_EXPORT const char *weft_get_latest_error(void);

/**
 * For a layer over Weft that turns a call down: log @p text, make it the last error, and fail the
 * thread's open group. Returns @p status.
 */
WEFT_EXPORT weft_status weft_refuse_call(weft_status status, const char *text);

/* Communicators */

/** Open a rendezvous for one communicator. This process must live until all ranks have joined. */
WEFT_EXPORT weft_status weft_get_unique_id(weft_unique_id *id);

/**
 * Derive an id without exchanging it: all ranks pass the same @p host, @p port and @p secret.
 * Rank 0, which must run on @p host, opens the rendezvous when it makes its communicator.
 */
WEFT_EXPORT weft_status weft_get_unique_id_at(weft_unique_id *id, const char *host, int port,
                                              const char *secret);

/** Returns when all ranks have joined. A thread that makes several ranks must use a group. */
WEFT_EXPORT weft_status weft_comm_init_rank(weft_comm **comm, int nranks, weft_unique_id id,
                                            int rank);
WEFT_EXPORT weft_status weft_comm_init_rank_config(weft_comm **comm, int nranks, weft_unique_id id,
                                                   int rank, const weft_config *config);

/** Every rank passes the same @p nids ids. One serves all ranks, so the rest are closed. */
WEFT_EXPORT weft_status weft_comm_init_rank_scalable(weft_comm **comm, int nranks, int rank,
                                                     int nids, const weft_unique_id ids[],
                                                     const weft_config *config);

/** Make all ranks in this process, rank i on devices[i]. NULL @p devices means GPU i. */
WEFT_EXPORT weft_status weft_comm_init_all(weft_comm *comms[], int nranks, const int devices[]);

/**
 * All ranks call. Those of one @p color form a communicator, ordered by @p key and then by rank;
 * WEFT_SPLIT_NOCOLOR gives NULL. A NULL @p config inherits.
 */
WEFT_EXPORT weft_status weft_comm_split(weft_comm *comm, int color, int key, weft_comm **part,
                                        const weft_config *config);

/** Only the ranks that stay call, and keep their order. @p comm may have failed. */
WEFT_EXPORT weft_status weft_comm_shrink(weft_comm *comm, const int excluded[], int count,
                                         weft_comm **rest, const weft_config *config, int flags);

/** Finish queued work and take no more. */
WEFT_EXPORT weft_status weft_comm_finalize(weft_comm *comm);

/** Fail running and queued work, but keep @p comm for a split, a shrink or its destruction. */
WEFT_EXPORT weft_status weft_comm_revoke(weft_comm *comm);

/** Finish queued work and free @p comm, without waiting for other ranks. Accepts NULL. */
WEFT_EXPORT weft_status weft_comm_destroy(weft_comm *comm);

/** Fail running and queued work and free @p comm. Accepts NULL. */
WEFT_EXPORT weft_status weft_comm_abort(weft_comm *comm);

WEFT_EXPORT weft_status weft_comm_count(const weft_comm *comm, int *count);
WEFT_EXPORT weft_status weft_comm_user_rank(const weft_comm *comm, int *rank);

/** The GPU's ordinal, or WEFT_DEVICE_HOST. */
WEFT_EXPORT weft_status weft_comm_device(const weft_comm *comm, int *device);

/** WEFT_IN_PROGRESS while a non-blocking call is. On a GPU, ask after waiting for the stream. */
WEFT_EXPORT weft_status weft_comm_get_async_error(weft_comm *comm, weft_status *error);

/** What a WEFT_DEVICE_* means for this thread now: an ordinal, or WEFT_DEVICE_HOST. */
WEFT_EXPORT weft_status weft_resolve_device(int device, int *resolved);

/* Memory, streams and operators */

/**
 * Memory of WEFT_DEVICE_CURRENT, or of @p device, that the ranks of this host can read with no
 * staging or system call. On a GPU, ranks in other processes do so once it is in a window.
 */
WEFT_EXPORT weft_status weft_mem_alloc(void **pointer, size_t bytes);
WEFT_EXPORT weft_status weft_mem_alloc_on(void **pointer, size_t bytes, int device);
WEFT_EXPORT weft_status weft_mem_free(void *pointer);

/** A promise that the buffer stays allocated until it is deregistered. *handle may be NULL. */
WEFT_EXPORT weft_status weft_comm_register(weft_comm *comm, void *buffer, size_t bytes,
                                           void **handle);
WEFT_EXPORT weft_status weft_comm_deregister(weft_comm *comm, void *handle);

/** All ranks call. Peers then reach the buffer directly, with no staging. */
WEFT_EXPORT weft_status weft_comm_window_register(weft_comm *comm, void *buffer, size_t bytes,
                                                  weft_window **window, int flags);
WEFT_EXPORT weft_status weft_comm_window_deregister(weft_comm *comm, weft_window *window);

/** A host stream runs its calls in order on a thread of its own. */
WEFT_EXPORT weft_status weft_stream_create(weft_stream *stream);

/** Wait for the stream's calls. Returns the first error since the last synchronization. */
WEFT_EXPORT weft_status weft_stream_synchronize(weft_stream stream);

/** WEFT_IN_PROGRESS while calls remain; otherwise as weft_stream_synchronize(). */
WEFT_EXPORT weft_status weft_stream_query(weft_stream stream);

/** Synchronize, then free the stream whatever the result. Accepts NULL. */
WEFT_EXPORT weft_status weft_stream_destroy(weft_stream stream);

/** An operator that sums each rank's input times that rank's @p scalar, for one type and comm. */
WEFT_EXPORT weft_status weft_red_op_create_pre_mul_sum(weft_red_op *op, void *scalar,
                                                       weft_datatype type,
                                                       weft_scalar_residence residence,
                                                       weft_comm *comm);
WEFT_EXPORT weft_status weft_red_op_destroy(weft_red_op op, weft_comm *comm);

/*
 * Groups are per thread and nest. The outermost end runs the calls together. After an error
 * inside a group, its end drops the calls and returns that error.
 */
WEFT_EXPORT weft_status weft_group_start(void);
WEFT_EXPORT weft_status weft_group_end(void);

/** End a group without running its calls, and give the time predicted for its collectives. */
WEFT_EXPORT weft_status weft_group_estimate(double *seconds);

/*
 * Requests, on the host. One moves on whichever thread tests or waits on its communicator, and
 * otherwise on a thread of Weft's. One thread at a time may use a request. A call that finds it
 * ended frees it, sets *request to NULL and returns its result; a NULL *request has ended well.
 * Free a communicator's requests before the communicator.
 */

/** End the outermost group and start its calls, whose streams must be NULL, without waiting. */
WEFT_EXPORT weft_status weft_group_submit(weft_request **request);

/** WEFT_IN_PROGRESS until the request has ended. */
WEFT_EXPORT weft_status weft_request_test(weft_request **request);
WEFT_EXPORT weft_status weft_request_wait(weft_request **request);

/** After @p seconds, WEFT_IN_PROGRESS; weft_get_last_error(NULL) then says what it waits for. */
WEFT_EXPORT weft_status weft_request_wait_for(weft_request **request, double seconds);

/** After a failure, weft_get_last_error(NULL) has its text. It may make any call. */
typedef void weft_callback(void *argument, weft_status status);

/**
 * Give the request up, and have @p callback called once when it has ended: at once if it has, and
 * otherwise on Weft's thread, where the communicator's other callbacks wait for it to return.
 */
WEFT_EXPORT weft_status weft_request_notify(weft_request **request, weft_callback *callback,
                                            void *argument);

/** Returns other than 0 if it did some work, which keeps the waiting thread from sleeping. */
typedef int weft_wait_hook(void *argument);

/**
 * Have @p hook, or nothing if it is NULL, called again and again while a thread of the application
 * waits for a call or a request of @p comm, a communicator on the host that no thread is in.
 */
WEFT_EXPORT weft_status weft_comm_set_wait_hook(weft_comm *comm, weft_wait_hook *hook,
                                                void *argument);

/* Data. Counts are in elements. Buffers need no alignment. */

/** In place when send == recv. */
WEFT_EXPORT weft_status weft_all_reduce(const void *send, void *recv, size_t count,
                                        weft_datatype type, weft_red_op op, weft_comm *comm,
                                        weft_stream stream);

/** In place when send == recv. Only the root needs @p recv. */
WEFT_EXPORT weft_status weft_reduce(const void *send, void *recv, size_t count, weft_datatype type,
                                    weft_red_op op, int root, weft_comm *comm, weft_stream stream);

/** @p count is what each rank receives. In place when recv == send + rank * count. */
WEFT_EXPORT weft_status weft_reduce_scatter(const void *send, void *recv, size_t count,
                                            weft_datatype type, weft_red_op op, weft_comm *comm,
                                            weft_stream stream);

/** In place when send == recv. Only the root needs @p send. */
WEFT_EXPORT weft_status weft_broadcast(const void *send, void *recv, size_t count,
                                       weft_datatype type, int root, weft_comm *comm,
                                       weft_stream stream);

/** @p count is what each rank sends. In place when send == recv + rank * count. */
WEFT_EXPORT weft_status weft_all_gather(const void *send, void *recv, size_t count,
                                        weft_datatype type, weft_comm *comm, weft_stream stream);

/** As weft_all_gather(), but only the root receives and needs @p recv. */
WEFT_EXPORT weft_status weft_gather(const void *send, void *recv, size_t count, weft_datatype type,
                                    int root, weft_comm *comm, weft_stream stream);

/** In place when recv == send + root * count. Only the root needs @p send. */
WEFT_EXPORT weft_status weft_scatter(const void *send, void *recv, size_t count, weft_datatype type,
                                     int root, weft_comm *comm, weft_stream stream);

/** @p count is what each rank sends to each rank. In place when send == recv. */
WEFT_EXPORT weft_status weft_all_to_all(const void *send, void *recv, size_t count,
                                        weft_datatype type, weft_comm *comm, weft_stream stream);

/**
 * The four arrays have one entry per rank, in elements, and may be reused once the call returns.
 * In place when send == recv and the send and receive layouts are the same.
 */
WEFT_EXPORT weft_status weft_all_to_allv(const void *send, const size_t send_counts[],
                                         const size_t send_displs[], void *recv,
                                         const size_t recv_counts[], const size_t recv_displs[],
                                         weft_datatype type, weft_comm *comm, weft_stream stream);

/*
 * In these four, @p counts and @p displs have an entry per rank, in elements, and may be reused
 * once the call returns. A NULL @p displs lays the blocks end to end. In place when this rank's
 * smaller buffer is its own block of the larger one.
 */

/** All ranks pass the same @p counts, and each sends its own. */
WEFT_EXPORT weft_status weft_all_gatherv(const void *send, void *recv, const size_t counts[],
                                         const size_t displs[], weft_datatype type, weft_comm *comm,
                                         weft_stream stream);

/** All ranks pass the same @p counts, and each receives its own. */
WEFT_EXPORT weft_status weft_reduce_scatterv(const void *send, const size_t counts[],
                                             const size_t displs[], void *recv, weft_datatype type,
                                             weft_red_op op, weft_comm *comm, weft_stream stream);

/** Each rank sends @p count. Only the root needs @p recv, @p counts and @p displs. */
WEFT_EXPORT weft_status weft_gatherv(const void *send, size_t count, void *recv,
                                     const size_t counts[], const size_t displs[],
                                     weft_datatype type, int root, weft_comm *comm,
                                     weft_stream stream);

/** Each rank receives @p count. Only the root needs @p send, @p counts and @p displs. */
WEFT_EXPORT weft_status weft_scatterv(const void *send, const size_t counts[],
                                      const size_t displs[], void *recv, size_t count,
                                      weft_datatype type, int root, weft_comm *comm,
                                      weft_stream stream);

WEFT_EXPORT weft_status weft_barrier(weft_comm *comm, weft_stream stream);

/**
 * Sends and receives match in order per peer and must agree on count and type. A send may wait
 * for its receive, so put exchanges in a group or, on the host, in requests or on separate streams.
 * A send to oneself must be in one group with its receive.
 */
WEFT_EXPORT weft_status weft_send(const void *send, size_t count, weft_datatype type, int peer,
                                  weft_comm *comm, weft_stream stream);
WEFT_EXPORT weft_status weft_recv(void *recv, size_t count, weft_datatype type, int peer,
                                  weft_comm *comm, weft_stream stream);

#define WEFT_ANY_PEER (-1)

/**
 * On the host, to and from other ranks, as on the NULL stream. A tagged send matches the earliest
 * tagged receive that has its @p tag, and its rank or WEFT_ANY_PEER as @p peer. They must agree on
 * count and type. *source, unless it is NULL, has the sender once the receive has ended.
 */
WEFT_EXPORT weft_status weft_send_tagged(const void *send, size_t count, weft_datatype type,
                                         int peer, uint64_t tag, weft_comm *comm);
WEFT_EXPORT weft_status weft_recv_tagged(void *recv, size_t count, weft_datatype type, int peer,
                                         uint64_t tag, int *source, weft_comm *comm);

/** Bytes per element, or 0 if @p type is not a type. */
static inline size_t weft_type_size(weft_datatype type)
{
    static const unsigned char sizes[WEFT_NUM_TYPES] = { 1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1 };
    return (unsigned)type < WEFT_NUM_TYPES ? sizes[type] : 0;
}

#ifdef __cplusplus
}
#endif

#endif
