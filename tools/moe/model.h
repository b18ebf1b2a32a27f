/* What a trial's seed stands for: the tokens, their routing, and what the experts make of them. */
#ifndef WEFT_MOE_MODEL_H
#define WEFT_MOE_MODEL_H

#include "moe/trial.h"

/* A row repeats after so many values, so that a long one is quick to make and to check. */
#define MOE_PERIOD 251

struct moe_token {
    int rank;
    size_t index;
    int ids[WEFT_MOE_MAX_TOP_K];
    float weights[WEFT_MOE_MAX_TOP_K];
};

/** A row that this rank receives. */
struct moe_arrival {
    const struct moe_token *token;
    int k;      /* which of its ids, in a layout by expert */
    int group;  /* its rank, or its local expert */
    size_t row; /* in the layout */
};

uint64_t moe_mix(uint64_t seed, uint64_t more);

size_t moe_token_count(const struct moe_trial *trial, int rank);
struct moe_token moe_token_of(const struct moe_trial *trial, int rank, size_t index);
int moe_rank_of_expert(const struct moe_trial *trial, int id);

/** The index among this rank's experts, or -1. */
int moe_local_index(const struct moe_trial *trial, int id);
int moe_group_count(const struct moe_trial *trial);

struct moe_groups {
    size_t counts[WEFT_MOE_MAX_EXPERTS], starts[WEFT_MOE_MAX_EXPERTS + 1];
    size_t largest;
};

/** @p capacity is that of a padded layout. */
void moe_find_groups(const struct moe_trial *trial, size_t capacity, struct moe_groups *groups);

/** It stops at the first call of @p visit that gives false, and then gives false too. */
bool moe_for_each_arrival(struct moe_trial *trial,
                          bool (*visit)(struct moe_trial *trial,
                                        const struct moe_arrival *arrival));

/** The key of a token's own row, and that of what @p producer, a rank or an expert, makes of it. */
uint64_t moe_token_key(const struct moe_trial *trial, const struct moe_token *token);
uint64_t moe_result_key(const struct moe_trial *trial, const struct moe_token *token, int producer);

/** Every type holds these values exactly. */
double moe_value(uint64_t key, size_t column);
void moe_write_row(uint64_t key, weft_datatype type, char *row, size_t hidden);

/** A positive number, as a scale or a weight's gradient is. */
float moe_factor(uint64_t key, size_t index);

#endif
