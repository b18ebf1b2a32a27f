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
#define WEFT_MINOR 2
#define WEFT_PATCH 0
#define WEFT_VERSION_CODE (WEFT_MAJOR * 10000 + WEFT_MINOR * 100 + WEFT_PATCH)
#define WEFT_QUOTE(text) #text
#define WEFT_DOTTED(x, y, z) WEFT_QUOTE(x) "." WEFT_QUOTE(y) "." WEFT_QUOTE(z)
#define WEFT_VERSION WEFT_DOTTED(WEFT_MAJOR, WEFT_MINOR, WEFT_PATCH)

#define WEFT_EXPORT __attribute__((visibility("default")))

typedef enum {
    WEFT_OK = 0,               /* success */
    WEFT_DEVICE_ERROR = 1,     /* the GPU or its driver has failed */
    WEFT_SYSTEM_ERROR = 2,     /* a system call has failed, or memory is short */
    WEFT_INTERNAL_ERROR = 3,   /* a fault in Weft or in a component */
    WEFT_INVALID_ARGUMENT = 4, /* the call is refused, and the communicator can go on */
    WEFT_INVALID_USAGE = 5,    /* a wrong setting, or ranks that disagree */
    WEFT_REMOTE_ERROR = 6,     /* another rank has failed, or cannot be reached */
    WEFT_IN_PROGRESS = 7,      /* not an error: the work has not ended yet */
    WEFT_TIMEOUT = 8,          /* a wait has passed its deadline */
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

    /* On a GPU, they stand in for the accelerator's settings of these names where those are 0. */
    int min_blocks, max_blocks;
} weft_config;

#define WEFT_CONFIG_INITIALIZER                                                                    \
    {                                                                                              \
        sizeof(weft_config), NULL, NULL, WEFT_DEVICE_CURRENT, 1, 0, 0                              \
    }

/* Versions and errors */

/** Give the library's version, as WEFT_VERSION_CODE does for the headers. */
WEFT_EXPORT weft_status weft_get_version(int *version);

/** Give a few words for a status. weft_get_last_error() says more. */
WEFT_EXPORT const char *weft_get_error_string(weft_status status);

/**
 * Give the cause and remedy of a failure. It is that of @p comm, or, if that is NULL or has not
 * failed, of this thread's last failed call. The text is valid until this thread's next call.
 */
WEFT_EXPORT const char *weft_get_last_error(weft_comm *comm);

/**
 * Give the error that any thread logged last, or "". The text is valid until this thread calls it
 * again.
 */
WEFT_EXPORT const char *weft_get_latest_error(void);

/**
 * Turn a call down, in a layer over Weft. It logs @p text, makes it the last error, fails the
 * thread's open group, and returns @p status.
 */
WEFT_EXPORT weft_status weft_refuse_call(weft_status status, const char *text);

/* Communicators */

/**
 * Open a rendezvous, at which the ranks of one communicator meet. Hand @p id to all of them. This
 * process must live until they have joined.
 */
WEFT_EXPORT weft_status weft_get_unique_id(weft_unique_id *id);

/**
 * Open a rendezvous for ranks that have settings of their own. @p settings is as in weft_config,
 * and chooses the interfaces. Otherwise as weft_get_unique_id().
 */
WEFT_EXPORT weft_status weft_get_unique_id_with(weft_unique_id *id, const char *settings);

/**
 * Derive an id without exchanging it. All ranks pass the same @p host, @p port and @p secret. Rank
 * 0, which must run on @p host, opens the rendezvous when it makes its communicator.
 */
WEFT_EXPORT weft_status weft_get_unique_id_at(weft_unique_id *id, const char *host, int port,
                                              const char *secret);

/**
 * Join a communicator of @p nranks as number @p rank. It is on the thread's GPU if there is one,
 * and else on the host. The call returns when all ranks have joined, so a thread that makes several
 * ranks must use a group.
 */
WEFT_EXPORT weft_status weft_comm_init_rank(weft_comm **comm, int nranks, weft_unique_id id,
                                            int rank);

/**
 * Join a communicator with a name, settings or a device of its own. Start @p config as
 * WEFT_CONFIG_INITIALIZER, or pass NULL. Otherwise as weft_comm_init_rank().
 */
WEFT_EXPORT weft_status weft_comm_init_rank_config(weft_comm **comm, int nranks, weft_unique_id id,
                                                   int rank, const weft_config *config);

/**
 * Join a communicator for which several ids were made. Every rank passes the same @p nids ids. One
 * serves all ranks, so the rest are closed.
 */
WEFT_EXPORT weft_status weft_comm_init_rank_scalable(weft_comm **comm, int nranks, int rank,
                                                     int nids, const weft_unique_id ids[],
                                                     const weft_config *config);

/**
 * Make all ranks of a communicator in this process. Rank i is on @p devices[i], or on GPU i if that
 * is NULL.
 */
WEFT_EXPORT weft_status weft_comm_init_all(weft_comm *comms[], int nranks, const int devices[]);

/**
 * Divide a communicator into smaller ones. All ranks call. Those of one @p color form a
 * communicator, ordered by @p key and then by rank; WEFT_SPLIT_NOCOLOR gives NULL. A NULL @p config
 * inherits.
 */
WEFT_EXPORT weft_status weft_comm_split(weft_comm *comm, int color, int key, weft_comm **part,
                                        const weft_config *config);

/**
 * Make a communicator without the @p count ranks in @p excluded. Only the ranks that stay call,
 * with the same list, and keep their order. @p comm may have failed. With WEFT_SHRINK_ABORT in
 * @p flags, its running work is failed and not waited for.
 */
WEFT_EXPORT weft_status weft_comm_shrink(weft_comm *comm, const int excluded[], int count,
                                         weft_comm **rest, const weft_config *config, int flags);

/** Finish a communicator's queued work, and take no more. */
WEFT_EXPORT weft_status weft_comm_finalize(weft_comm *comm);

/** Fail running and queued work, but keep @p comm for a split, a shrink or its destruction. */
WEFT_EXPORT weft_status weft_comm_revoke(weft_comm *comm);

/**
 * Finish queued work and free @p comm. It does not wait for other ranks to do so, but sits out a
 * network outage, for at most wait.host_timeout, so that its last messages arrive. Accepts NULL.
 */
WEFT_EXPORT weft_status weft_comm_destroy(weft_comm *comm);

/** Fail running and queued work and free @p comm. Accepts NULL. */
WEFT_EXPORT weft_status weft_comm_abort(weft_comm *comm);

/** Give the number of ranks in a communicator. */
WEFT_EXPORT weft_status weft_comm_count(const weft_comm *comm, int *count);

/** Give this rank's number in a communicator. */
WEFT_EXPORT weft_status weft_comm_user_rank(const weft_comm *comm, int *rank);

/** Give the ordinal of a communicator's GPU, or WEFT_DEVICE_HOST. */
WEFT_EXPORT weft_status weft_comm_device(const weft_comm *comm, int *device);

/**
 * Tell whether a communicator has failed. *error is WEFT_IN_PROGRESS while a non-blocking call is.
 * On a GPU, ask after waiting for the stream.
 */
WEFT_EXPORT weft_status weft_comm_get_async_error(weft_comm *comm, weft_status *error);

/**
 * Replace wait.timeout for this rank of @p comm, also for calls that are waiting; 0 waits for ever.
 * Any thread may call it. A communicator that is made from @p comm starts from the setting.
 */
WEFT_EXPORT weft_status weft_comm_set_timeout(weft_comm *comm, double seconds);

/**
 * Tell what a WEFT_DEVICE_* means for this thread now. *resolved is a GPU's ordinal, or
 * WEFT_DEVICE_HOST.
 */
WEFT_EXPORT weft_status weft_resolve_device(int device, int *resolved);

/* Memory, streams and operators */

/**
 * Allocate memory that the ranks of this host can read with no staging or system call. It is on
 * WEFT_DEVICE_CURRENT. On a GPU it is virtual memory where the driver has that, and ranks in other
 * processes read it so once it is registered, captured or in a window.
 */
WEFT_EXPORT weft_status weft_mem_alloc(void **pointer, size_t bytes);

/** Allocate as weft_mem_alloc() does, on a given device. */
WEFT_EXPORT weft_status weft_mem_alloc_on(void **pointer, size_t bytes, int device);

/** Free memory from weft_mem_alloc() or weft_mem_alloc_on(). */
WEFT_EXPORT weft_status weft_mem_free(void *pointer);

/**
 * Let NICs, and on GPUs the host's other processes, use a buffer where it lies. It is a promise
 * that the buffer stays allocated until it is deregistered. *handle may be NULL.
 */
WEFT_EXPORT weft_status weft_comm_register(weft_comm *comm, void *buffer, size_t bytes,
                                           void **handle);

/** Take back what weft_comm_register() has promised. Accepts a NULL @p handle. */
WEFT_EXPORT weft_status weft_comm_deregister(weft_comm *comm, void *handle);

/**
 * Make a buffer a window, which peers reach directly, with no staging. All ranks call, each with a
 * buffer of its own. @p flags is 0 or WEFT_WINDOW_SYMMETRIC.
 */
WEFT_EXPORT weft_status weft_comm_window_register(weft_comm *comm, void *buffer, size_t bytes,
                                                  weft_window **window, int flags);

/** Close a window. No call that uses it may be running. */
WEFT_EXPORT weft_status weft_comm_window_deregister(weft_comm *comm, weft_window *window);

/** Make a host stream, which runs its calls in order on a thread of its own. */
WEFT_EXPORT weft_status weft_stream_create(weft_stream *stream);

/** Wait for a host stream's calls. It returns the first error since the last synchronization. */
WEFT_EXPORT weft_status weft_stream_synchronize(weft_stream stream);

/**
 * Tell whether a host stream's calls have ended. It returns WEFT_IN_PROGRESS while some remain, and
 * otherwise what weft_stream_synchronize() does.
 */
WEFT_EXPORT weft_status weft_stream_query(weft_stream stream);

/** Wait for a host stream's calls, and free it whatever the result. Accepts NULL. */
WEFT_EXPORT weft_status weft_stream_destroy(weft_stream stream);

/**
 * Make an operator that sums each rank's input times that rank's @p scalar. It is for one @p type
 * and one communicator. @p residence says when the scalar is read.
 */
WEFT_EXPORT weft_status weft_red_op_create_pre_mul_sum(weft_red_op *op, void *scalar,
                                                       weft_datatype type,
                                                       weft_scalar_residence residence,
                                                       weft_comm *comm);

/** Free an operator from weft_red_op_create_pre_mul_sum(). */
WEFT_EXPORT weft_status weft_red_op_destroy(weft_red_op op, weft_comm *comm);

/** Give the bytes per element, or 0 if @p type is not a type. */
static inline size_t weft_type_size(weft_datatype type)
{
    static const unsigned char sizes[WEFT_NUM_TYPES] = { 1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1 };
    return (unsigned)type < WEFT_NUM_TYPES ? sizes[type] : 0;
}

/** Tell whether a type is one of floating point. */
static inline int weft_type_is_float(weft_datatype type)
{
    const unsigned floats = 1U << WEFT_FLOAT16 | 1U << WEFT_FLOAT32 | 1U << WEFT_FLOAT64 |
                            1U << WEFT_BFLOAT16 | 1U << WEFT_FLOAT8_E4M3 | 1U << WEFT_FLOAT8_E5M2;
    return (floats >> type & 1) != 0;
}

/*
 * Groups. They are per thread, and nest. The outermost end runs the calls together. After an error
 * inside a group, its end drops the calls and returns that error.
 */

/** Begin to gather this thread's calls, without running them. */
WEFT_EXPORT weft_status weft_group_start(void);

/** Run the calls that were made since weft_group_start(). */
WEFT_EXPORT weft_status weft_group_end(void);

/**
 * Give the calls of this thread's open group a timeout of their own, in place of their
 * communicators'. They must move data on the host. With 0 they wait for ever and without a warning.
 * A tagged receive with 0 that no message has matched also holds nothing up: it fails alone if its
 * peer goes or its communicator is destroyed. Destruction waits 2 s for such a send to move.
 */
WEFT_EXPORT weft_status weft_group_set_timeout(double seconds);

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

/** Tell whether a request has ended. Until it has, the result is WEFT_IN_PROGRESS. */
WEFT_EXPORT weft_status weft_request_test(weft_request **request);

/** Wait until a request has ended. */
WEFT_EXPORT weft_status weft_request_wait(weft_request **request);

/**
 * Wait at most @p seconds for a request. If the result is WEFT_IN_PROGRESS,
 * weft_get_last_error(NULL) says what it waits for.
 */
WEFT_EXPORT weft_status weft_request_wait_for(weft_request **request, double seconds);

/**
 * Give a request a timeout that counts from now, or with 0 none, and have it warn when it stalls.
 * It is for one that was submitted to wait for ever, and that somebody now waits for. Accepts NULL.
 */
WEFT_EXPORT weft_status weft_request_set_timeout(weft_request *request, double seconds);

/** After a failure, weft_get_last_error(NULL) has its text. It may make any call. */
typedef void weft_callback(void *argument, weft_status status);

/**
 * Have @p callback called once when a request has ended, and give the request up. That is at once
 * if it has, and otherwise on Weft's thread, where the communicator's other callbacks wait for it
 * to return.
 */
WEFT_EXPORT weft_status weft_request_notify(weft_request **request, weft_callback *callback,
                                            void *argument);

/** Returns other than 0 if it did some work, which keeps the waiting thread from sleeping. */
typedef int weft_wait_hook(void *argument);

/**
 * Have @p hook called again and again while the application waits in Weft. That is in a call or a
 * request of @p comm, a communicator on the host that no thread is in. NULL removes the hook.
 */
WEFT_EXPORT weft_status weft_comm_set_wait_hook(weft_comm *comm, weft_wait_hook *hook,
                                                void *argument);

/*
 * Collectives. All ranks make the same calls, in the same order. Counts are in elements. Buffers
 * need no alignment.
 */

/**
 * Combine all ranks' inputs element by element, and give every rank the result. Both buffers hold
 * @p count. In place when send == recv.
 */
WEFT_EXPORT weft_status weft_all_reduce(const void *send, void *recv, size_t count,
                                        weft_datatype type, weft_red_op op, weft_comm *comm,
                                        weft_stream stream);

/**
 * Combine all ranks' inputs element by element, and give @p root the result. Only the root needs
 * @p recv. In place when send == recv.
 */
WEFT_EXPORT weft_status weft_reduce(const void *send, void *recv, size_t count, weft_datatype type,
                                    weft_red_op op, int root, weft_comm *comm, weft_stream stream);

/**
 * Combine all ranks' inputs, and give rank i block i of the result. @p recv holds @p count, and
 * @p send that for each rank. In place when recv == send + rank * count.
 */
WEFT_EXPORT weft_status weft_reduce_scatter(const void *send, void *recv, size_t count,
                                            weft_datatype type, weft_red_op op, weft_comm *comm,
                                            weft_stream stream);

/**
 * Copy the input of @p root to every rank. Only the root needs @p send. In place when send == recv.
 */
WEFT_EXPORT weft_status weft_broadcast(const void *send, void *recv, size_t count,
                                       weft_datatype type, int root, weft_comm *comm,
                                       weft_stream stream);

/**
 * Give every rank all ranks' inputs, in the order of the ranks. @p send holds @p count, and @p recv
 * that for each rank. In place when send == recv + rank * count.
 */
WEFT_EXPORT weft_status weft_all_gather(const void *send, void *recv, size_t count,
                                        weft_datatype type, weft_comm *comm, weft_stream stream);

/**
 * Give @p root all ranks' inputs, in the order of the ranks. As weft_all_gather(), but only the
 * root needs @p recv.
 */
WEFT_EXPORT weft_status weft_gather(const void *send, void *recv, size_t count, weft_datatype type,
                                    int root, weft_comm *comm, weft_stream stream);

/**
 * Give rank i block i of the input of @p root. Each block holds @p count. Only the root needs
 * @p send. In place when recv == send + root * count.
 */
WEFT_EXPORT weft_status weft_scatter(const void *send, void *recv, size_t count, weft_datatype type,
                                     int root, weft_comm *comm, weft_stream stream);

/**
 * Send a block of its own to each rank, and receive one from each. Block j of rank i's input
 * becomes block i of rank j's output, and holds @p count. In place when send == recv.
 */
WEFT_EXPORT weft_status weft_all_to_all(const void *send, void *recv, size_t count,
                                        weft_datatype type, weft_comm *comm, weft_stream stream);

/**
 * Exchange blocks of different sizes between all ranks. The four arrays give each block's count and
 * where it starts. They have an entry per rank, in elements, and may be reused once the call
 * returns. In place when send == recv and the send and receive layouts are the same.
 */
WEFT_EXPORT weft_status weft_all_to_allv(const void *send, const size_t send_counts[],
                                         const size_t send_displs[], void *recv,
                                         const size_t recv_counts[], const size_t recv_displs[],
                                         weft_datatype type, weft_comm *comm, weft_stream stream);

/** Wait until all ranks have made this call. */
WEFT_EXPORT weft_status weft_barrier(weft_comm *comm, weft_stream stream);

/*
 * Uneven collectives. @p counts and @p displs have an entry per rank, in elements, and may be
 * reused once the call returns. A NULL @p displs lays the blocks end to end. In place when this
 * rank's smaller buffer is its own block of the larger one.
 */

/**
 * Give every rank all ranks' inputs, which differ in size. All ranks pass the same @p counts, and
 * each sends its own.
 */
WEFT_EXPORT weft_status weft_all_gatherv(const void *send, void *recv, const size_t counts[],
                                         const size_t displs[], weft_datatype type, weft_comm *comm,
                                         weft_stream stream);

/**
 * Combine all ranks' inputs, and give each rank a block of its own size. All ranks pass the same
 * @p counts, and each receives its own.
 */
WEFT_EXPORT weft_status weft_reduce_scatterv(const void *send, const size_t counts[],
                                             const size_t displs[], void *recv, weft_datatype type,
                                             weft_red_op op, weft_comm *comm, weft_stream stream);

/**
 * Give @p root all ranks' inputs, which differ in size. Each rank sends @p count. Only the root
 * needs @p recv, @p counts and @p displs.
 */
WEFT_EXPORT weft_status weft_gatherv(const void *send, size_t count, void *recv,
                                     const size_t counts[], const size_t displs[],
                                     weft_datatype type, int root, weft_comm *comm,
                                     weft_stream stream);

/**
 * Give each rank a block of its own size from the input of @p root. Each rank receives @p count.
 * Only the root needs @p send, @p counts and @p displs.
 */
WEFT_EXPORT weft_status weft_scatterv(const void *send, const size_t counts[],
                                      const size_t displs[], void *recv, size_t count,
                                      weft_datatype type, int root, weft_comm *comm,
                                      weft_stream stream);

/*
 * Sends and receives. They match in order per peer, and must agree on count and type. A send may
 * wait for its receive, so put exchanges in a group or, on the host, in requests or on separate
 * streams. A send to oneself must be in one group with its receive.
 */

/** Send @p count elements to @p peer, which must call weft_recv(). */
WEFT_EXPORT weft_status weft_send(const void *send, size_t count, weft_datatype type, int peer,
                                  weft_comm *comm, weft_stream stream);

/** Receive @p count elements from @p peer, which must call weft_send(). */
WEFT_EXPORT weft_status weft_recv(void *recv, size_t count, weft_datatype type, int peer,
                                  weft_comm *comm, weft_stream stream);

/*
 * Tagged messages. They go between different ranks on the host, as on the NULL stream. A send
 * matches the earliest receive that has its tag, and its rank or WEFT_ANY_PEER as the peer. The two
 * must agree on count and type.
 */

#define WEFT_ANY_PEER (-1)

/** Send a message that is matched by its @p tag. */
WEFT_EXPORT weft_status weft_send_tagged(const void *send, size_t count, weft_datatype type,
                                         int peer, uint64_t tag, weft_comm *comm);

/**
 * Receive a message that has @p tag, from @p peer or from WEFT_ANY_PEER. *source, unless it is
 * NULL, has the sender once the receive has ended.
 */
WEFT_EXPORT weft_status weft_recv_tagged(void *recv, size_t count, weft_datatype type, int peer,
                                         uint64_t tag, int *source, weft_comm *comm);

/** Likewise for a message of at most @p count elements. *received gets its count. */
WEFT_EXPORT weft_status weft_recv_tagged_up_to(void *recv, size_t count, weft_datatype type,
                                               int peer, uint64_t tag, int *source,
                                               size_t *received, weft_comm *comm);

#ifdef __cplusplus
}
#endif

#endif
