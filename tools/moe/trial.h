/*
 * A dispatch and a combine whose results are known. Every rank can work out all ranks' input from
 * the seed, in plain code that shares nothing with the components.
 */
#ifndef WEFT_MOE_TRIAL_H
#define WEFT_MOE_TRIAL_H

#include <weft/moe.h>

/** Where a rank's arrays lie. On the host, `mirror` is `base`. */
struct moe_arena {
    char *base, *mirror;
    size_t bytes;
    bool on_gpu;
    weft_stream stream;
};

/** Each says what is wrong. Allocating on a GPU may wait for its kernels. */
bool moe_arena_open(struct moe_arena *arena, size_t bytes, bool on_gpu, weft_stream stream);
void moe_arena_close(struct moe_arena *arena);

enum moe_routing {
    MOE_UNIFORM,
    MOE_SKEWED,     /* expert e is about as likely as 1 / (e + 1) */
    MOE_RAGGED,     /* ranks have any number of tokens, or none, and some ids are -1 */
    MOE_ONE_EXPERT, /* all tokens go to the same one */
    MOE_ROUTINGS
};

extern const char *const moe_routing_names[], *const moe_layout_names[], *const moe_format_names[];

struct moe_trial {
    /* The same on all ranks. */
    struct weft_moe_config config;
    int nranks;
    uint64_t seed;
    size_t tokens; /* of each rank; if ragged, the most */
    enum moe_routing routing;
    enum weft_moe_format format;
    bool returns_weights;

    int rank;
    enum weft_moe_layout layout;
    size_t capacity; /* 0 for just enough */
    size_t alignment;
    bool has_wide_ids, is_weighted, is_in_place, is_misaligned;
    int buffer;

    /* Set by moe_trial_place(). */
    const struct moe_arena *arena;
    struct weft_moe_dispatch dispatch;
    struct weft_moe_combine combine;
    size_t rows;
    size_t inputs_at, outputs_at, results_at, sums_at, end; /* the parts after the handle */
    char *own_rows; /* the mirror of the exchange's, if in place */

    char error[256]; /* why a call below has given false */
};

/** The bytes of arena that it needs. It needs no exchange yet. */
size_t moe_trial_bytes(const struct moe_trial *trial);

/** Lay the arrays out in @p arena, and fill in the arguments of both calls. */
bool moe_trial_place(struct moe_trial *trial, const struct moe_arena *arena, weft_moe *moe);

/*
 * In this order, around the two calls. Each waits for the arena's stream. A check covers every
 * element, and every byte that the call must leave alone. With a given capacity, the seed may
 * change before the tokens are loaded.
 */
bool moe_trial_load_tokens(struct moe_trial *trial);
bool moe_trial_check_rows(struct moe_trial *trial);
bool moe_trial_load_results(struct moe_trial *trial);
bool moe_trial_check_sums(struct moe_trial *trial);

/** All of those, with the calls, which are split in their halves if the arguments say so. */
bool moe_trial_run(struct moe_trial *trial, weft_moe *moe, weft_comm *comm);

/** Choose all that the ranks need not share, or that a call can change, by @p seed. */
void moe_trial_vary(struct moe_trial *trial, uint64_t seed);

/** As "8 ranks, 128 tokens of 7168 bfloat16, top-8 of 128, ...". */
void moe_trial_describe(const struct moe_trial *trial, char *text, size_t bytes);

/** How many rows the ranks of the whole job receive by rank. */
size_t moe_trial_rows_sent(const struct moe_trial *trial);

#endif
