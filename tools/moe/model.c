#include "moe/model.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "reference/numbers.h"

#define DIFFERENT_VALUES 96

uint64_t moe_mix(uint64_t seed, uint64_t more)
{
    uint64_t bits = (seed ^ more * 0xd6e8feb86659fd93U) + 0x9e3779b97f4a7c15U;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

size_t moe_token_count(const struct moe_trial *trial, int rank)
{
    uint64_t bits = moe_mix(trial->seed, ~(uint64_t)rank);

    if (trial->routing != MOE_RAGGED)
        return trial->tokens;
    return bits % 4 ? (bits >> 8) % (trial->tokens + 1) : 0;
}

uint64_t moe_token_key(const struct moe_trial *trial, const struct moe_token *token)
{
    return moe_mix(moe_mix(trial->seed, (uint64_t)token->rank), token->index);
}

uint64_t moe_result_key(const struct moe_trial *trial, const struct moe_token *token, int producer)
{
    return moe_mix(moe_token_key(trial, token), ~(uint64_t)producer);
}

static bool has_id(const struct moe_token *token, int count, int id)
{
    for (int k = 0; k < count; k++)
        if (token->ids[k] == id)
            return true;
    return false;
}

static int choose_id(const struct moe_trial *trial, const struct moe_token *token, int k)
{
    int experts = trial->config.experts;
    uint64_t bits = moe_mix(moe_token_key(trial, token), (uint64_t)k);
    int id = (int)((bits >> 8) % (uint64_t)experts);

    if (trial->routing == MOE_ONE_EXPERT)
        return k == (int)(token->index % (size_t)trial->config.top_k)
                   ? (int)(moe_mix(trial->seed, 0) % (uint64_t)experts)
                   : -1;
    if (k >= experts || (trial->routing == MOE_RAGGED && bits % 4 == 0))
        return -1;
    if (trial->routing == MOE_SKEWED)
        id = ((int)pow(experts + 1, (double)(bits >> 11) * 0x1p-53) - 1) % experts;
    while (has_id(token, k, id))
        id = (id + 1) % experts;
    return id;
}

struct moe_token moe_token_of(const struct moe_trial *trial, int rank, size_t index)
{
    struct moe_token token = { .rank = rank, .index = index };

    for (int k = 0; k < trial->config.top_k; k++) {
        token.ids[k] = choose_id(trial, &token, k);
        token.weights[k] = moe_factor(~moe_token_key(trial, &token), (size_t)k);
    }
    return token;
}

static int experts_per_rank(const struct moe_trial *trial)
{
    return (trial->config.experts + trial->nranks - 1) / trial->nranks;
}

int moe_rank_of_expert(const struct moe_trial *trial, int id)
{
    return id < 0 ? -1 : id / experts_per_rank(trial);
}

int moe_local_index(const struct moe_trial *trial, int id)
{
    return moe_rank_of_expert(trial, id) == trial->rank ? id % experts_per_rank(trial) : -1;
}

int moe_group_count(const struct moe_trial *trial)
{
    int left = trial->config.experts - trial->rank * experts_per_rank(trial);

    return weft_moe_is_by_expert(trial->layout) ? MAX(0, MIN(left, experts_per_rank(trial)))
                                                : trial->nranks;
}

/* The groups that @p token adds a row to, with the ids for which it does. Returns how many. */
static int groups_of_token(const struct moe_trial *trial, const struct moe_token *token,
                           struct moe_arrival arrivals[WEFT_MOE_MAX_TOP_K])
{
    int count = 0;

    for (int k = 0; k < trial->config.top_k; k++) {
        int expert = moe_local_index(trial, token->ids[k]);
        if (expert >= 0 && weft_moe_is_by_expert(trial->layout))
            arrivals[count++] = (struct moe_arrival){ .token = token, .k = k, .group = expert };
        else if (expert >= 0 && !count)
            arrivals[count++] = (struct moe_arrival){ .token = token, .group = token->rank };
    }
    return count;
}

void moe_find_groups(const struct moe_trial *trial, size_t capacity, struct moe_groups *groups)
{
    size_t alignment = MAX(trial->alignment, 1);
    struct moe_arrival arrivals[WEFT_MOE_MAX_TOP_K];

    memset(groups, 0, sizeof(*groups));
    for (int rank = 0; rank < trial->nranks; rank++) {
        for (size_t index = 0; index < moe_token_count(trial, rank); index++) {
            struct moe_token token = moe_token_of(trial, rank, index);
            for (int i = groups_of_token(trial, &token, arrivals); i-- > 0;)
                groups->counts[arrivals[i].group]++;
        }
    }
    for (int group = 0; group < moe_group_count(trial); group++) {
        size_t count = groups->counts[group];
        groups->starts[group + 1] =
            groups->starts[group] +
            (weft_moe_is_padded(trial->layout) ? capacity : roundup(count, alignment));
        groups->largest = MAX(groups->largest, count);
    }
}

bool moe_for_each_arrival(struct moe_trial *trial,
                          bool (*visit)(struct moe_trial *trial, const struct moe_arrival *arrival))
{
    struct moe_arrival arrivals[WEFT_MOE_MAX_TOP_K];
    struct moe_groups groups;

    moe_find_groups(trial, trial->dispatch.capacity, &groups);
    for (int rank = 0; rank < trial->nranks; rank++) {
        for (size_t index = 0; index < moe_token_count(trial, rank); index++) {
            struct moe_token token = moe_token_of(trial, rank, index);
            for (int i = groups_of_token(trial, &token, arrivals); i-- > 0;) {
                arrivals[i].row = groups.starts[arrivals[i].group]++;
                if (!visit(trial, &arrivals[i]))
                    return false;
            }
        }
    }
    return true;
}

size_t moe_trial_rows_sent(const struct moe_trial *trial)
{
    struct moe_trial other = *trial;
    struct moe_groups groups;
    size_t rows = 0;

    other.layout = WEFT_MOE_BY_RANK;
    other.alignment = 1;
    for (other.rank = 0; other.rank < trial->nranks; other.rank++) {
        moe_find_groups(&other, 0, &groups);
        rows += groups.starts[trial->nranks];
    }
    return rows;
}

/* Four significant bits, six exponents and a sign. */
static double value_numbered(size_t number)
{
    return (number % 2 ? -1 : 1) * (double)(8 + number / 2 % 8) * (double)(1 << number / 16) / 64;
}

static size_t number_at(uint64_t key, size_t column)
{
    return moe_mix(key, column % MOE_PERIOD) % DIFFERENT_VALUES;
}

double moe_value(uint64_t key, size_t column)
{
    return value_numbered(number_at(key, column));
}

void moe_write_row(uint64_t key, weft_datatype type, char *row, size_t hidden)
{
    static _Thread_local uint64_t encoded[WEFT_NUM_TYPES][DIFFERENT_VALUES];
    size_t size = weft_type_size(type);

    for (size_t column = 0; column < MIN(hidden, MOE_PERIOD); column++) {
        size_t number = number_at(key, column);
        if (!encoded[type][number])
            encoded[type][number] = number_encode(type, value_numbered(number));
        memcpy(row + column * size, &encoded[type][number], size);
    }
    for (size_t column = MOE_PERIOD; column < hidden; column += MOE_PERIOD)
        memcpy(row + column * size, row, MIN(hidden - column, MOE_PERIOD) * size);
}

float moe_factor(uint64_t key, size_t index)
{
    return (float)(moe_mix(key, index + MOE_PERIOD) % 1000 + 1) / 777;
}
