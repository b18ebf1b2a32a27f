/*
 * Components of kind "coll" offer algorithms. An algorithm either writes a plan, which the core
 * runs over links, or runs the call itself.
 *
 * struct weft_call, weft_offer and weft_step grow at their ends. The core gives the size of the
 * first in struct weft_offers, and a component those of the other two in struct weft_coll_ops. A
 * component gets only the collectives that it offers, and of the operators past WEFT_PRE_MUL_SUM
 * only those that an offer names.
 */
#ifndef WEFT_COLL_H
#define WEFT_COLL_H

#include <string.h>
#include <weft/accel.h>
#include <weft/proposal.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_COLL_ABI 1

enum weft_collective {
    WEFT_ALL_REDUCE,
    WEFT_ALL_GATHER,
    WEFT_REDUCE_SCATTER,
    WEFT_ALL_TO_ALL,
    WEFT_ALL_TO_ALLV,
    WEFT_BROADCAST,
    WEFT_REDUCE,
    WEFT_GATHER,
    WEFT_SCATTER,
    WEFT_BARRIER,
    WEFT_SEND_RECV, /* one send or receive; its root is the peer */
    WEFT_ALL_GATHERV,
    WEFT_REDUCE_SCATTERV,
    WEFT_GATHERV,
    WEFT_SCATTERV,
    WEFT_NUM_COLLECTIVES,
};

/** Its calls have count 0, and the counts and displacements of struct weft_call instead. */
static inline bool weft_collective_is_uneven(enum weft_collective collective)
{
    return collective == WEFT_ALL_TO_ALLV ||
           (collective >= WEFT_ALL_GATHERV && collective <= WEFT_SCATTERV);
}

static inline bool weft_collective_reduces(enum weft_collective collective)
{
    return collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE_SCATTER ||
           collective == WEFT_REDUCE || collective == WEFT_REDUCE_SCATTERV;
}

static inline bool weft_collective_has_root(enum weft_collective collective)
{
    return (collective >= WEFT_BROADCAST && collective <= WEFT_SCATTER) ||
           collective == WEFT_GATHERV || collective == WEFT_SCATTERV;
}

/** How many blocks of a call's count each of a rank's buffers holds; 0 for one that it lacks. */
struct weft_blocks {
    size_t send, recv;
};

/** An uneven call has counts of its own, and counts as one block here. */
static inline struct weft_blocks weft_collective_blocks(enum weft_collective collective, int nranks,
                                                        bool is_root)
{
    struct weft_blocks blocks = { 1, 1 };

    if (collective == WEFT_REDUCE_SCATTER || collective == WEFT_ALL_TO_ALL ||
        collective == WEFT_SCATTER)
        blocks.send = (size_t)nranks;
    if (collective == WEFT_ALL_GATHER || collective == WEFT_ALL_TO_ALL || collective == WEFT_GATHER)
        blocks.recv = (size_t)nranks;
    if (!is_root &&
        (collective == WEFT_BROADCAST || collective == WEFT_SCATTER || collective == WEFT_SCATTERV))
        blocks.send = 0;
    if (!is_root &&
        (collective == WEFT_REDUCE || collective == WEFT_GATHER || collective == WEFT_GATHERV))
        blocks.recv = 0;
    return blocks;
}

/** A registered window of this rank. */
struct weft_window_view {
    const void *buffer;
    size_t bytes;
    const uint64_t *at_peer; /* by rank: the address at which that one has the buffer */
};

/** A call whose arguments the core has checked. A collective's count is 0 only if it is uneven or a
 * barrier. */
struct weft_call {
    enum weft_collective collective;
    weft_datatype type;
    weft_red_op op; /* WEFT_SUM where there is none */
    int root;       /* 0 where there is none */
    size_t count;
    const void *send;
    void *recv;

    /* An uneven call has all four, as all-to-allv does: what goes to and comes from each rank. */
    const size_t *send_counts, *send_displs, *recv_counts, *recv_displs;
    uint64_t scalar; /* WEFT_PRE_MUL_SUM: this rank's, as in struct weft_operand */

    /**
     * A hash of sequence number, collective, count, type, operator and root. Send it with the
     * first flag or message; a peer with another one has made a different call.
     */
    uint32_t signature;

    /* On a GPU. */
    uint32_t sequence;                     /* the low bits of the call's number */
    unsigned send_reach;                   /* WEFT_BUFFER_* */
    const void *scalar_at;                 /* if not NULL, read the scalar there as the call runs */
    const struct weft_window_view *window; /* that holds the start of the input, or NULL */

    /* The same two, of the output. */
    unsigned recv_reach;
    const struct weft_window_view *recv_window;

    bool is_send; /* WEFT_SEND_RECV, whose signature is a hash of count and type */

    /* NULL unless the offer takes proposals. Its label is part of the signature. */
    struct weft_proposal *proposal;
};

/** The size that selection goes by: a rank's larger buffer. 0 for an uneven call or a barrier. */
static inline uint64_t weft_call_bytes(const struct weft_call *call, int nranks)
{
    struct weft_blocks blocks = weft_collective_blocks(call->collective, nranks, true);
    return call->count * weft_type_size(call->type) *
           (blocks.send > blocks.recv ? blocks.send : blocks.recv);
}

/* Offers */

/**
 * A call goes to the matching offer of highest component priority, then of highest score, then of
 * shortest predicted time.
 */
struct weft_offer {
    enum weft_collective collective;
    int algorithm; /* the component's own number, handed back with each call */
    const char *name;
    int score;
    uint64_t min_bytes, max_bytes; /* inclusive */
    uint32_t excluded_types;       /* bit 1 << type */
    uint32_t excluded_ops;         /* bit 1 << op */

    /** NULL, or the offer does not hold inside a group and this is the setting that says so. */
    const char *ungrouped_by;

    /** It reduces from rank 0 on, one rank at a time, as the `deterministic` setting demands. */
    bool in_rank_order;

    /** The predicted time is a line through these; both 0 if there is no prediction. */
    uint64_t start_ns, ns_per_mib;

    uint32_t added_ops; /* bit 1 << op for each operator past WEFT_PRE_MUL_SUM that it takes */

    bool takes_proposals; /* it ends a call that ranks do not agree on as weft/proposal.h says */
};

/** A bit 1 << op for each operator that the offer takes. */
static inline uint32_t weft_offer_ops(const struct weft_offer *offer)
{
    return (((2U << WEFT_PRE_MUL_SUM) - 1) | offer->added_ops) & ~offer->excluded_ops;
}

static inline uint64_t weft_offer_ns(const struct weft_offer *offer, uint64_t bytes)
{
    return offer->start_ns + (bytes >> 20) * offer->ns_per_mib +
           ((bytes & 0xfffff) * offer->ns_per_mib >> 20);
}

struct weft_offers {
    size_t size;
    size_t scratch_bytes; /* what a plan may use */

    /**
     * Copies the offer, or drops it if the core lacks its collective. Its strings must stay valid
     * until close().
     */
    void (*add)(struct weft_offers *offers, const struct weft_offer *offer);

    size_t call_size; /* the core's sizeof(struct weft_call): read no member past it */
};

/* Plans */

enum weft_buffer {
    WEFT_BUFFER_SEND,
    WEFT_BUFFER_RECV,
    WEFT_BUFFER_SCRATCH,
};

struct weft_place {
    enum weft_buffer buffer;
    bool partial;  /* holds partial results; in the receive buffer only if they are no wider */
    size_t offset; /* bytes */
};

enum weft_step_kind {
    WEFT_STEP_SEND,   /* from[0] to peer */
    WEFT_STEP_RECV,   /* peer to `to` */
    WEFT_STEP_COPY,   /* from[0] to `to`; nothing if they are the same */
    WEFT_STEP_REDUCE, /* from[0..nfrom) to `to`; inputs are scaled by this rank's scalar */
};

struct weft_step {
    enum weft_step_kind kind;
    int stage;
    int peer;
    int nfrom;
    size_t count; /* elements; an empty send is still a message */
    struct weft_place to;
    const struct weft_place *from;
};

/**
 * One rank's steps, added in order of stage. A stage's steps start in order, copies and reductions
 * finishing on the spot, and the next stage starts when all have finished. A send and its receive
 * must have the same stage and count, which is what keeps every plan free of deadlock.
 *
 * The core cuts each step into slices of `slice` elements and runs the plan once per slice, several
 * at a time. Places in the caller's buffers move with the slice; each slice has its own scratch.
 */
struct weft_plan {
    size_t size;
    size_t scratch_bytes;
    size_t message_bytes; /* the preferred size of one slice's message */
    size_t slice;         /* set by the algorithm, alike on all ranks; starts as SIZE_MAX */

    void (*add)(struct weft_plan *plan, const struct weft_step *step); /* copies the step */
};

/* Operations */

/** What a call to progress() tells the core beside its status. The core clears it first. */
struct weft_progress {
    bool moved;    /* something was done, so the caller should not rest */
    bool mismatch; /* with an error: `peer` has another signature, and the core says how */
    int peer;      /* a rank that is being waited for */
};

struct weft_kernel_wait {
    uint32_t sequence; /* of the call */
    uint32_t step;     /* differs between one wait and the next */
    int peer;
    bool mismatch;
};

struct weft_coll_ops {
    size_t size;

    /**
     * Add the offers for @p layout. Pure: it must give the same on every rank, with no job
     * running. An error from fail() says why there are none.
     */
    weft_status (*offer)(void *context, const struct weft_layout *layout,
                         struct weft_offers *offers);

    /**
     * Write the steps of layout->rank. Pure, and @p layout is otherwise that of the last offer().
     * NULL in a component that runs its calls itself.
     */
    void (*plan)(void *context, const struct weft_layout *layout, int algorithm,
                 const struct weft_call *call, struct weft_plan *plan);

    /* The rest is for a component without plan(). A context runs one call at a time. */

    /** Collective, during creation. The layout and accelerator stay valid until close(). */
    weft_status (*attach)(void *context, struct weft_team *team, const struct weft_accel_ops *accel,
                          void *accel_context);

    /** @p call stays valid until the call ends. */
    void (*start)(void *context, int algorithm, const struct weft_call *call);

    /** Never blocks, and does a bounded amount of work. WEFT_IN_PROGRESS until the call ends. */
    weft_status (*progress)(void *context, struct weft_progress *progress);

    /** The call has failed and its buffers go back to the user. No call follows. May be NULL. */
    void (*cancel)(void *context);

    /* On a GPU, these two take the place of the last three. */

    /** Launch the call's kernels. They may be captured, and then run any number of times. */
    weft_status (*enqueue)(void *context, int algorithm, const struct weft_call *call,
                           weft_stream stream);

    /**
     * On another thread, with no call to the driver: WEFT_IN_PROGRESS if a kernel has long been
     * waiting, and an error if one has given up. Either fills @p wait.
     */
    weft_status (*watch)(void *context, struct weft_kernel_wait *wait);

    /* sizeof(struct weft_offer) and sizeof(struct weft_step); 0 stands for the first release's. */
    size_t offer_size, step_size;

    /*
     * For offers of WEFT_SEND_RECV, which need attach(). Many are under way at once, beside a
     * collective, and must not wait for each other. They match in order per peer. The core keeps
     * those of a rank to itself, and tagged ones.
     */

    /** On the host. @p call stays valid until it ends or is cancelled. Never blocks. */
    weft_status (*post_p2p)(void *context, int algorithm, const struct weft_call *call,
                            void **request);

    /** As progress(), for one request, which WEFT_OK frees. cancel() frees them all. */
    weft_status (*test_p2p)(void *context, void *request, struct weft_progress *progress);

    /**
     * On a GPU, launch all of a group's at once. Those of two components could wait for each
     * other, so there an offer counts only if it takes every size and type.
     */
    weft_status (*enqueue_p2p)(void *context, int algorithm, const struct weft_call *const *calls,
                               size_t count, weft_stream stream);

    /** As watch(), for those kernels. @p call gets the type, count and is_send. May be NULL. */
    weft_status (*watch_p2p)(void *context, struct weft_kernel_wait *wait, struct weft_call *call);
};

/** An offer that a component with @p ops has added; what its build lacks is zero. */
static inline struct weft_offer weft_offer_read(const struct weft_coll_ops *ops,
                                                const struct weft_offer *offer)
{
    size_t size = ops->offer_size ? ops->offer_size : offsetof(struct weft_offer, added_ops);
    struct weft_offer copy;

    memset(&copy, 0, sizeof(copy));
    memcpy(&copy, offer, size < sizeof(copy) ? size : sizeof(copy));
    return copy;
}

/** Likewise for a step. */
static inline struct weft_step weft_step_read(const struct weft_coll_ops *ops,
                                              const struct weft_step *step)
{
    size_t size =
        ops->step_size ? ops->step_size : offsetof(struct weft_step, from) + sizeof(void *);
    struct weft_step copy;

    if (size >= sizeof(copy))
        return *step;
    memset(&copy, 0, sizeof(copy));
    memcpy(&copy, step, size);
    return copy;
}

#ifdef __cplusplus
}
#endif

#endif
