/*
 * An operation is one call of the application, with its arguments checked. It has a header that
 * every operation has, and then the arguments of its class.
 */
#ifndef WEFT_OP_H
#define WEFT_OP_H

#include <stdbool.h>
#include <weft/memory.h>
#include <weft/moe.h>
#include <weft/proposal.h>

#ifdef __cplusplus
extern "C" {
#endif

enum weft_op_class {
    WEFT_CLASS_COLLECTIVE,
    WEFT_CLASS_SEND,
    WEFT_CLASS_RECV,
    WEFT_CLASS_PUT,
    WEFT_CLASS_SIGNAL,
    WEFT_CLASS_WAIT_SIGNAL,
    WEFT_CLASS_DISPATCH,
    WEFT_CLASS_COMBINE,
    WEFT_NUM_CLASSES,
};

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
    WEFT_SEND_RECV, /* no collective: rules and questions name sends and receives so */
    WEFT_ALL_GATHERV,
    WEFT_REDUCE_SCATTERV,
    WEFT_GATHERV,
    WEFT_SCATTERV,
    WEFT_NUM_COLLECTIVES,
};

enum {
    WEFT_TRAIT_REDUCES = 1 << 0,
    WEFT_TRAIT_UNEVEN = 1 << 1,       /* its count is 0, and it has a count for each rank */
    WEFT_TRAIT_SENDS_BLOCKS = 1 << 2, /* the input holds the count once for each rank */
    WEFT_TRAIT_RECEIVES_BLOCKS = 1 << 3,
    WEFT_TRAIT_ROOT_SENDS = 1 << 4, /* no other rank has an input */
    WEFT_TRAIT_ROOT_RECEIVES = 1 << 5,
};

/** Its WEFT_TRAIT_*. */
static inline unsigned weft_collective_traits(enum weft_collective collective)
{
    static const unsigned char traits[WEFT_NUM_COLLECTIVES] = {
        /* all-reduce */ WEFT_TRAIT_REDUCES,
        /* all-gather */ WEFT_TRAIT_RECEIVES_BLOCKS,
        /* reduce-scatter */ WEFT_TRAIT_REDUCES | WEFT_TRAIT_SENDS_BLOCKS,
        /* all-to-all */ WEFT_TRAIT_SENDS_BLOCKS | WEFT_TRAIT_RECEIVES_BLOCKS,
        /* all-to-allv */ WEFT_TRAIT_UNEVEN,
        /* broadcast */ WEFT_TRAIT_ROOT_SENDS,
        /* reduce */ WEFT_TRAIT_REDUCES | WEFT_TRAIT_ROOT_RECEIVES,
        /* gather */ WEFT_TRAIT_RECEIVES_BLOCKS | WEFT_TRAIT_ROOT_RECEIVES,
        /* scatter */ WEFT_TRAIT_SENDS_BLOCKS | WEFT_TRAIT_ROOT_SENDS,
        /* barrier */ 0,
        /* sends and receives */ 0,
        /* all-gatherv */ WEFT_TRAIT_UNEVEN,
        /* reduce-scatterv */ WEFT_TRAIT_UNEVEN | WEFT_TRAIT_REDUCES,
        /* gatherv */ WEFT_TRAIT_UNEVEN | WEFT_TRAIT_ROOT_RECEIVES,
        /* scatterv */ WEFT_TRAIT_UNEVEN | WEFT_TRAIT_ROOT_SENDS,
    };
    return (unsigned)collective < WEFT_NUM_COLLECTIVES ? traits[collective] : 0;
}

static inline bool weft_collective_is_uneven(enum weft_collective collective)
{
    return weft_collective_traits(collective) & WEFT_TRAIT_UNEVEN;
}

static inline bool weft_collective_reduces(enum weft_collective collective)
{
    return weft_collective_traits(collective) & WEFT_TRAIT_REDUCES;
}

static inline bool weft_collective_has_root(enum weft_collective collective)
{
    return weft_collective_traits(collective) & (WEFT_TRAIT_ROOT_SENDS | WEFT_TRAIT_ROOT_RECEIVES);
}

/** How many blocks of a call's count each of a rank's buffers holds; 0 for one that it lacks. */
struct weft_blocks {
    size_t send, recv;
};

/** An uneven call has counts of its own, and counts as one block here. */
static inline struct weft_blocks weft_collective_blocks(enum weft_collective collective, int nranks,
                                                        bool is_root)
{
    unsigned traits = weft_collective_traits(collective);
    struct weft_blocks blocks = { traits & WEFT_TRAIT_SENDS_BLOCKS ? (size_t)nranks : 1,
                                  traits & WEFT_TRAIT_RECEIVES_BLOCKS ? (size_t)nranks : 1 };

    if (!is_root && traits & WEFT_TRAIT_ROOT_SENDS)
        blocks.send = 0;
    if (!is_root && traits & WEFT_TRAIT_ROOT_RECEIVES)
        blocks.recv = 0;
    return blocks;
}

/** Of a send or a receive. Components are handed no tagged ones. */
struct weft_p2p_arguments {
    bool is_tagged;
    uint64_t tag;
    int *source;      /* gets the sender of a tagged message, unless it is NULL */
    size_t *received; /* if not NULL, a shorter message will do too, and this gets its count */
};

/** Of a put, a signal or a wait. Only a put has a count and a buffer. */
struct weft_one_sided_arguments {
    int signal;
    const struct weft_window *window; /* of a put */
    size_t offset;                    /* likewise, in bytes */
    size_t signals;                   /* that a wait takes */

    /* On the host: its group's next call is one too, and may end this one's work with its own. */
    bool is_followed;
};

/** Of a dispatch or a combine. The call's count is that of its tokens, and it has no signature. */
struct weft_moe_arguments {
    void *exchange;       /* from the component's open_exchange() */
    bool sends, receives; /* one that only receives has the arguments with which it was sent */
    union {
        struct weft_moe_dispatch dispatch;
        struct weft_moe_combine combine;
    };
};

struct weft_call {
    enum weft_op_class op_class;
    weft_datatype type;
    size_t count; /* of a collective, 0 only if it is uneven or a barrier */
    const void *send;
    void *recv;
    int peer; /* of a send, a receive or a one-sided call */

    /**
     * A hash of what the ranks must agree on: for a collective, its number, kind, count, type,
     * operator and root; for a send or a receive, its count and type. Send it with the first flag
     * or message. A peer with another one has made a different call.
     */
    uint32_t signature;

    /* On a GPU. */
    uint32_t sequence;              /* the low bits of a collective's number */
    uint8_t send_reach, recv_reach; /* WEFT_BUFFER_* */
    uint16_t max_blocks;            /* the call's own limit, the same on all ranks; or 0 */
    int algorithm;                  /* as in its offer */
    const struct weft_window *window,
        *recv_window; /* that all ranks have mapped and that hold the buffers' starts, or NULL */

    union {
        struct { /* of a collective */
            enum weft_collective collective;
            weft_red_op op; /* WEFT_SUM where there is none */
            int root;       /* 0 where there is none */

            /* An uneven one has all four, as all-to-allv does: to and from each rank. */
            const size_t *send_counts, *send_displs, *recv_counts, *recv_displs;

            uint64_t scalar;       /* WEFT_PRE_MUL_SUM: this rank's, as in struct weft_operand */
            const void *scalar_at; /* on a GPU: if not NULL, read it there as the call runs */

            /* NULL unless the offer takes proposals. Its label is part of the signature. */
            struct weft_proposal *proposal;
        };
        struct weft_p2p_arguments p2p;
        struct weft_one_sided_arguments one_sided;
        const struct weft_moe_arguments *moe;
    };
};

/** The blocks that a call may take, of the @p blocks that a kernel could have. */
static inline int weft_call_max_blocks(const struct weft_call *call, int blocks)
{
    return call->max_blocks && call->max_blocks < blocks ? call->max_blocks : blocks;
}

/** The size that selection goes by: a rank's larger buffer. 0 for an uneven call or a barrier. */
static inline uint64_t weft_call_bytes(const struct weft_call *call, int nranks)
{
    bool has_blocks = call->op_class == WEFT_CLASS_COLLECTIVE &&
                      weft_collective_traits(call->collective) &
                          (WEFT_TRAIT_SENDS_BLOCKS | WEFT_TRAIT_RECEIVES_BLOCKS);
    return call->count * weft_type_size(call->type) * (has_blocks ? (uint64_t)nranks : 1);
}

#ifdef __cplusplus
}
#endif

#endif
