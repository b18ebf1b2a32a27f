/*
 * Dispatch and combine, for mixtures of experts. Dispatch sends each token to the ranks of its
 * experts, and combine sums what those give back. Counts stay in the communicator's memory, so on a
 * GPU the host never waits, and a graph replays with new routing.
 *
 * All ranks make the same calls in the same order. Every array is dense, and in memory of the
 * communicator's kind. Input that only the running call can see to be bad, such as an id out of
 * range, fails the communicator with an error that names the rank and the token.
 */
#ifndef WEFT_MOE_H
#define WEFT_MOE_H

#include <stdbool.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_MOE_MAX_RANKS 1024
#define WEFT_MOE_MAX_EXPERTS 2048
#define WEFT_MOE_MAX_TOP_K 32
#define WEFT_MOE_MAX_HIDDEN (1 << 24)
#define WEFT_MOE_MAX_TOKENS (1 << 19)     /* of one rank */
#define WEFT_MOE_MAX_ALL_TOKENS (1 << 24) /* max_tokens times the ranks */
#define WEFT_MOE_MAX_BUFFERS 2
#define WEFT_MOE_SCALED_VALUES 128 /* that share a scale */

/** An exchange: the limits and the buffers of dispatch and combine on one communicator. */
typedef struct weft_moe weft_moe;

/** The same on all ranks. */
struct weft_moe_config {
    size_t size;        /* sizeof(struct weft_moe_config) */
    size_t hidden;      /* values in a token */
    size_t max_tokens;  /* that a rank dispatches in one call */
    int experts;        /* on all ranks together */
    int top_k;          /* ids for each token */
    int buffers;        /* calls that can be in flight: 1 or 2; 0 stands for 1 */
    weft_datatype type; /* WEFT_BFLOAT16, WEFT_FLOAT16 or WEFT_FLOAT32 */
};

struct weft_moe_properties {
    size_t size; /* set by the caller */

    /* Each rank has experts / ranks in a row, rounded up, until there are none left. */
    int first_expert, local_experts;

    size_t handle_bytes;
    size_t held_bytes; /* by the exchange, on this rank */

    /**
     * By buffer: ranks * max_tokens rows, each as long as a token of the exchange's type. Rows
     * arrive here and leave from here, so a call that is given this as its `rows` copies nothing.
     * Use it only between a dispatch on that buffer and the next call on it. It takes
     * WEFT_MOE_BY_RANK_PADDED with a capacity of max_tokens; an fp8 row fills only its start.
     */
    void *rows[WEFT_MOE_MAX_BUFFERS];
};

/**
 * How the rows that a rank receives are arranged in groups. Within a group they are in the order of
 * their ranks, and then of their tokens. Rows that belong to no group are left as they were.
 */
enum weft_moe_layout {
    WEFT_MOE_BY_RANK,          /* a row for each token, and a group for each rank that sent */
    WEFT_MOE_BY_RANK_PADDED,   /* likewise, with group g at row g * capacity */
    WEFT_MOE_BY_EXPERT,        /* a row for each token and expert, and a group for each expert */
    WEFT_MOE_BY_EXPERT_PADDED, /* likewise, with group g at row g * capacity */
};

/** Fp8 is WEFT_FLOAT8_E4M3. A value is its fp8 times the scale of its WEFT_MOE_SCALED_VALUES. */
enum weft_moe_format {
    WEFT_MOE_PLAIN,  /* tokens and rows have the exchange's type */
    WEFT_MOE_FP8,    /* tokens and rows are fp8, and their scales travel with them */
    WEFT_MOE_TO_FP8, /* tokens have the exchange's type, and become fp8 before they travel */
};

/** Ranks must agree on format, buffer and send_only. Set the members that you do not use to 0. */
struct weft_moe_dispatch {
    size_t size; /* sizeof(struct weft_moe_dispatch) */

    size_t count;          /* of tokens; may be 0 */
    const void *tokens;    /* [count][hidden] */
    const float *scales;   /* [count][hidden / 128, rounded up], for WEFT_MOE_FP8 */
    const void *ids;       /* [count][top_k]: different experts, or -1; NULL for the handle's */
    const float *weights;  /* [count][top_k], or NULL for all 1 */
    weft_datatype id_type; /* WEFT_INT32 or WEFT_INT64 */
    enum weft_moe_format format;

    enum weft_moe_layout layout;
    size_t capacity;   /* in rows: of all groups together, or in a padded layout of each */
    size_t alignment;  /* unless padded: each group starts at a multiple of so many rows; 0 is 1 */
    void *rows;        /* [rows][hidden] */
    float *row_scales; /* [rows][hidden / 128, rounded up], for fp8 */

    /* Each of these four may be NULL. */
    int32_t *row_ids;   /* by rank: [rows][top_k], from 0 at first_expert; -1 everywhere else */
    float *row_weights; /* by rank: [rows][top_k], 0 where the id is -1; by expert: [rows] */
    int32_t *counts;    /* [groups] */
    int32_t *offsets;   /* [groups + 1]: the row at which each starts, and at which a next would */

    /** handle_bytes of the caller's, which get the routing. They serve any number of calls. */
    void *handle;

    int buffer;
    bool send_only; /* weft_moe_receive() does the rest */
};

/** Ranks must agree on returns_weights, buffer and send_only. */
struct weft_moe_combine {
    size_t size; /* sizeof(struct weft_moe_combine) */

    /* As they were in the dispatch. Unless padded, any capacity will do that holds its rows. */
    const void *handle;
    size_t count;
    enum weft_moe_layout layout;
    size_t capacity;

    const void *rows;         /* [rows][hidden], of the exchange's type */
    const float *row_weights; /* by expert: [rows], to multiply the rows by; or NULL */
    void *tokens;             /* [count][hidden] gets the sums */

    /* The backward pass of a dispatch also takes a number for each weight back to its token. */
    bool returns_weights;
    const float *row_weight_gradients; /* arranged as the dispatch's row_weights */
    float *weight_gradients;           /* [count][top_k], 0 where the id is -1 */

    int buffer;
    bool send_only;
};

/**
 * Make an exchange. All ranks call it; a thread that has several ranks does so in a group. One
 * exchange serves every layer of its shape. A communicator can have 64.
 */
WEFT_EXPORT weft_status weft_moe_create(weft_comm *comm, const struct weft_moe_config *config,
                                        weft_moe **moe);

/**
 * Free an exchange once its calls have ended, before or after its communicator. Destroy the graphs
 * that use it first. Accepts NULL.
 */
WEFT_EXPORT weft_status weft_moe_destroy(weft_moe *moe);

/** Give this rank's experts, the size of a handle, and the exchange's own rows. */
WEFT_EXPORT weft_status weft_moe_get_properties(weft_moe *moe,
                                                struct weft_moe_properties *properties);

/**
 * Send each token once to every rank that has one of its experts. Without ids it repeats the
 * routing of its handle, which makes it the backward pass of a combine.
 */
WEFT_EXPORT weft_status weft_moe_dispatch(weft_moe *moe, const struct weft_moe_dispatch *dispatch,
                                          weft_stream stream);

/**
 * Give each token the sum of its rows, or zeros if it has none. Sums are made in fp32, in an order
 * that only the ids and the hosts decide. They are rounded as they leave a rank, and a host.
 */
WEFT_EXPORT weft_status weft_moe_combine(weft_moe *moe, const struct weft_moe_combine *combine,
                                         weft_stream stream);

/** Finish the call that was made on @p buffer with send_only. Its arrays are in use until then. */
WEFT_EXPORT weft_status weft_moe_receive(weft_moe *moe, int buffer, weft_stream stream);

/** Whether the groups of @p layout are experts, and not ranks. */
static inline bool weft_moe_is_by_expert(enum weft_moe_layout layout)
{
    return layout == WEFT_MOE_BY_EXPERT || layout == WEFT_MOE_BY_EXPERT_PADDED;
}

/** Whether each group of @p layout has a capacity of its own. */
static inline bool weft_moe_is_padded(enum weft_moe_layout layout)
{
    return layout == WEFT_MOE_BY_RANK_PADDED || layout == WEFT_MOE_BY_EXPERT_PADDED;
}

/** How many scales a token of @p hidden values has in fp8. */
static inline size_t weft_moe_scales(size_t hidden)
{
    return (hidden + WEFT_MOE_SCALED_VALUES - 1) / WEFT_MOE_SCALED_VALUES;
}

#ifdef __cplusplus
}
#endif

#endif
