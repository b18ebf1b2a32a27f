/* Components of kind "accel" own a kind of memory: they allocate, share, copy and reduce it. */
#ifndef WEFT_ACCEL_H
#define WEFT_ACCEL_H

#include <weft/channel.h>
#include <weft/component.h>
#include <weft/memory.h>
#include <weft/program.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_ACCEL_ABI 2

/** Components see every operator made by weft_red_op_create_pre_mul_sum() as this one. */
#define WEFT_PRE_MUL_SUM WEFT_NUM_OPS

/** Bytes per element of a partial result: floats narrower than fp32 accumulate in fp32. */
static inline size_t weft_partial_size(weft_datatype type)
{
    size_t least = weft_type_is_float(type) ? 4 : 1;

    return weft_type_size(type) < least ? least : weft_type_size(type);
}

struct weft_operand {
    const void *data;
    uint64_t scalar; /* WEFT_PRE_MUL_SUM: its first bytes are an element that scales an input */
    bool partial;    /* an earlier reduction's partial result, not a rank's input */
};

/**
 * to[i] = operands[0][i] op operands[1][i] op ..., from the left. Inputs are widened and scaled
 * first; unless the result is partial, it is then divided (integer average) or rounded.
 * Nothing is aligned. A destination may be an operand of the same element size.
 */
struct weft_reduction {
    weft_datatype type;
    weft_red_op op;
    int nranks; /* the average's divisor */
    int noperands;
    const struct weft_operand *operands;
    size_t count;
    void *to;
    bool partial;
};

/** Describes an allocation to another process. Plain bytes. */
struct weft_shared {
    uint64_t id;      /* never reused by the owner; never 0 */
    uint64_t address; /* in the owner */
    uint64_t bytes;
    uint8_t handle[64];
};

struct weft_accel_properties {
    size_t size; /* set by the caller, who has zeroed the rest */
    const char *arch;
    bool host_memory;

    /* Of a GPU. */
    const char *bus_id; /* as "0000:1a:00.0" */
    int device;         /* its ordinal */
    bool fp8_is_fnuz;

    /* Of a GPU, after meet_peers(). */
    int max_blocks;          /* of a kernel that waits for peers, so that all ranks' fit at once */
    bool shares_device;      /* with all the other ranks */
    uint32_t *abort_flag;    /* pinned; a kernel that waits must watch it, and may set it */
    uint64_t spin_limit;     /* ticks after which such a kernel sets it to 2; 0 is never */
    int program_blocks;      /* as max_blocks, for run_program(); the same on all ranks */
    weft_stream side_stream; /* for a second kernel beside the first; NULL if none would fit */
    bool is_coherent; /* after a fence, peers and NICs see what a running kernel wrote anywhere */

    size_t reserved_bytes; /* of WEFT_SPACE_EXCHANGE, that the context holds now */

    bool orders_net_writes;  /* a kernel sees what a NIC has written with no flush */
    bool query_ends_capture; /* of the stream of the last launch, so query() is only for the end */
    bool flushes_relaxed_writes; /* a flush also covers writes with relaxed PCI ordering */
};

static inline bool weft_accel_is_aborted(const struct weft_accel_properties *properties)
{
    return __atomic_load_n(properties->abort_flag, __ATOMIC_ACQUIRE);
}

/** The most operands of a reduction on a GPU. */
#define WEFT_MAX_GPU_OPERANDS 32

enum weft_space {
    WEFT_SPACE_EXCHANGE, /* on the GPU; peers can map it, and see writes to it in mid-kernel */
    WEFT_SPACE_PINNED,   /* on the host; the GPU reaches it at the same address */
};

enum {
    WEFT_BUFFER_ON_DEVICE = 1 << 0,   /* not pinned or managed memory */
    WEFT_BUFFER_PEERS_REACH = 1 << 1, /* the other GPUs of this process can read it */
};

/**
 * A loan is a buffer that the other ranks of the host have mapped at this rank's request alone. It
 * is shown as a window of which only `number`, `buffer`, `bytes` and each peer's `there` count.
 */
struct weft_loan_ops {
    /** Collective, after meet_peers(). Close also after a failure, once all loans are recalled. */
    weft_status (*open)(void *context, struct weft_team *team);
    void (*close)(void *context);

    /** NULL if some peer has not mapped the buffer within a bounded time. */
    const struct weft_window *(*lend)(void *context, const void *buffer, size_t bytes,
                                      bool is_for_graph);

    /** Whether a range within the loan is still the memory that was lent. */
    bool (*holds)(void *context, const struct weft_window *loan, const void *buffer, size_t bytes);

    /** Undo one lend(). It never calls the driver, and waits up to @p seconds for the peers. */
    void (*recall)(void *context, const struct weft_window *loan, double seconds);
};

/** Every accelerator has these. */
struct weft_memory_ops {
    /** Memory that peers can map. It belongs to the process, so any context may free it. */
    weft_status (*alloc)(void *context, size_t bytes, void **pointer);
    weft_status (*free)(void *context, void *pointer);

    /** Collective: prepare to map the memory of the other ranks on this host. */
    weft_status (*meet_peers)(void *context, struct weft_team *team);

    /** Whether one shareable allocation holds the whole range; if so, describe it. */
    bool (*share)(void *context, const void *pointer, size_t bytes, struct weft_shared *shared);

    /** Map an allocation of @p rank: for reading, and on a GPU for writing too. */
    weft_status (*map)(void *context, int rank, const struct weft_shared *shared, void **base);
    void (*unmap)(void *context, void *base, size_t bytes);

    /* The rest is for a GPU. It may leave out can_reach, allocation_of, export_dmabuf, and the last
     * four. */

    /** Whether the driver lets this GPU read and write another's memory. */
    bool (*can_reach)(void *context, const char *bus_id);

    /** An error if the GPU cannot reach all of the range; *reach gets its WEFT_BUFFER_*. */
    weft_status (*examine)(void *context, const void *pointer, size_t bytes, unsigned *reach);

    /** The allocation that holds @p pointer, so that examine() is asked once for all of it. */
    bool (*allocation_of)(void *context, const void *pointer, void **base, size_t *bytes);

    bool (*export_dmabuf)(void *context, const void *pointer, size_t bytes, int *fd,
                          uint64_t *offset);

    /** Zeroed memory of the communicator's own. release accepts NULL. */
    weft_status (*reserve)(void *context, enum weft_space space, size_t bytes, void **pointer);
    void (*release)(void *context, enum weft_space space, void *pointer);

    /** Copy to and from the GPU, waiting for none of the application's streams. */
    weft_status (*upload)(void *context, void *to, const void *from, size_t bytes);
    weft_status (*download)(void *context, void *to, const void *from, size_t bytes);

    /**
     * Collective. Each rank makes @p bytes of zeroed, pinned memory, or none. @p segments,
     * with an entry per rank, gets the GPU's address of its own and of each that @p wanted marks,
     * which must be on this host. They last until close() or the next call.
     */
    weft_status (*share_pinned)(void *context, struct weft_team *team, size_t bytes,
                                const bool *wanted, void **segments);

    /**
     * Collective, for the buffers of a window that are virtual memory, which share() need not take.
     * @p addresses, by rank, gets where this rank has mapped its own and each that @p wanted marks.
     * It keeps NULL for the others. Where it can, it puts each rank of the host the same multiple
     * of 4 GiB after the last. Give *mapping to unmap_virtual() unless it is NULL, whatever comes.
     */
    weft_status (*map_virtual)(void *context, struct weft_team *team, void *buffer, size_t bytes,
                               const bool *wanted, char **addresses, void **mapping);
    void (*unmap_virtual)(void *context, void *mapping);

    /** Whether alloc() gives virtual memory. */
    bool (*has_virtual)(void *context);

    const struct weft_loan_ops *loans;
};

/** For memory that the CPU loads and stores. Both have ended when they return. */
struct weft_cpu_ops {
    /** The ranges do not overlap. With @p streaming, @p to is too large to stay in a cache. */
    void (*copy)(void *context, void *to, const void *from, size_t bytes, bool streaming);

    /** For every type and operator. */
    void (*reduce)(void *context, const struct weft_reduction *reduction);
};

/** For memory that kernels work on, in the order of streams. */
struct weft_gpu_ops {
    /** Needs no open(): the thread's GPU, or with @p or_first GPU 0; else WEFT_DEVICE_HOST. */
    int (*current_device)(const void *config, bool or_first);

    /**
     * What max_blocks would be for @p sharers ranks of a process on each GPU, with no job running.
     * @p context is NULL if the GPU is another machine's. May be NULL.
     */
    int (*foresee_blocks)(const void *config, void *context, int sharers);

    /** Make the GPU the calling thread's for good, as net plugins expect of a proxy's. */
    weft_status (*bind_thread)(void *context);

    /** *capture is 0 unless the stream is being captured into a graph. */
    weft_status (*capture_of)(void *context, weft_stream stream, uint64_t *capture);

    /**
     * For the graph that @p stream is being captured into, have @p call made on a thread of the
     * driver's, once the graph is gone and has run its last.
     */
    weft_status (*on_graph_end)(void *context, weft_stream stream, void (*call)(void *),
                                void *argument);

    /** What is put on @p second from now on waits for what is on @p first. */
    weft_status (*order)(void *context, weft_stream first, weft_stream second);

    /** Launches between these two run after all earlier ones of the context, on whatever stream. */
    weft_status (*begin)(void *context, weft_stream stream);
    weft_status (*end)(void *context, weft_stream stream);

    /** WEFT_IN_PROGRESS until those launches have ended; an error if the GPU has failed. */
    weft_status (*query)(void *context);

    weft_status (*run_program)(void *context, struct weft_program_launch *launch, int blocks,
                               weft_stream stream);

    /**
     * Find a kernel of a component's own @p images, which must stay for good. Loading may wait for
     * the whole GPU, so do it during creation.
     */
    weft_status (*load_kernel)(void *context, const struct weft_kernel_image *images,
                               const char *name, void **kernel);

    /** Each block has WEFT_BLOCK_THREADS threads, and the kernel has one argument. */
    weft_status (*launch_kernel)(void *context, void *kernel, int blocks, void *argument,
                                 weft_stream stream);

    /** Likewise for a kernel that reads only the first @p bytes of its argument. */
    weft_status (*launch_kernel_with)(void *context, void *kernel, int blocks, void *argument,
                                      size_t bytes, weft_stream stream);

    /**
     * Run weft_land() of weft/device/channel.h in one block, ahead of the application's streams,
     * and wait for it. It is called on a thread of its own.
     */
    weft_status (*land)(void *context, const struct weft_landing *landing);

    /* The last two must not call the driver. A thread that waits for a kernel may hold its locks.
     */

    /** Make every kernel of the context that waits, now or later, give up. */
    void (*abort)(void *context);

    /** An error once anything has given up, after which no result is to be trusted. */
    weft_status (*health)(void *context);
};

/** Of `cpu` and `gpu`, a component has one. */
struct weft_accel_ops {
    size_t size;
    void (*properties)(void *context, struct weft_accel_properties *properties);
    const struct weft_memory_ops *memory;
    const struct weft_cpu_ops *cpu;
    const struct weft_gpu_ops *gpu;

    /** Typical ones, joined by commas, for questions about other machines. May be NULL. */
    const char *(*architectures)(void);

    /** Whether windows are symmetric unless the user says. Needs no device. May be NULL for no. */
    bool (*is_symmetric_by_default)(void);
};

/** A communicator's accelerator, once it is open. */
struct weft_accel {
    const char *name;
    void *context;
    const struct weft_memory_ops *memory;
    const struct weft_cpu_ops *cpu;
    const struct weft_gpu_ops *gpu;
    struct weft_accel_properties properties;
};

#ifdef __cplusplus
}
#endif

#endif
