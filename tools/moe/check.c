/*
 * Checks a trial's output. Whatever has been found right is overwritten as untouched, so that in
 * the end any other byte shows a stray write.
 */
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "moe/arena.h"
#include "moe/model.h"
#include "reference/numbers.h"

/* A sum is rounded as it leaves a rank, as it leaves a host, and at the end. */
#define ROUNDINGS 3

static bool take(void *got, const void *wanted, size_t bytes)
{
    bool is_right = memcmp(got, wanted, bytes) == 0;

    memset(got, MOE_UNTOUCHED, bytes);
    return is_right;
}

static bool take_word(const struct moe_trial *trial, const void *array, size_t index,
                      const void *wanted)
{
    return take((char *)moe_mirror_of(trial, array) + 4 * index, wanted, 4);
}

static double value_at(weft_datatype type, const char *row, size_t column)
{
    uint64_t bits = 0;

    memcpy(&bits, row + column * weft_type_size(type), weft_type_size(type));
    return number_decode(type, bits);
}

/* Whether the rest of the row repeats its first period. */
static bool take_periods(char *row, size_t hidden, size_t size)
{
    bool is_right = hidden <= MOE_PERIOD ||
                    memcmp(row, row + MOE_PERIOD * size, (hidden - MOE_PERIOD) * size) == 0;

    memset(row, MOE_UNTOUCHED, hidden * size);
    return is_right;
}

static bool check_untouched(struct moe_trial *trial, size_t first, size_t end, const char *call)
{
    const char *bytes = trial->arena->mirror + first;

    return (*bytes == (char)MOE_UNTOUCHED && memcmp(bytes, bytes + 1, end - first - 1) == 0) ||
           moe_trial_fail(trial, "the %s has written outside its output", call);
}

/* Dispatch */

static bool take_quantized(const struct moe_trial *trial, uint64_t key, char *row, float *scales)
{
    double top = number_decode(WEFT_FLOAT8_E4M3, number_encode(WEFT_FLOAT8_E4M3, 1e9));
    bool is_right = true;

    for (size_t first = 0; first < trial->config.hidden; first += WEFT_MOE_SCALED_VALUES) {
        size_t end = MIN(first + WEFT_MOE_SCALED_VALUES, trial->config.hidden);
        double largest = 0;
        for (size_t column = first; column < end; column++)
            largest = MAX(largest, fabs(moe_value(key, column)));
        float scale = (float)(largest / top);
        is_right &= take(scales++, &scale, sizeof(scale));

        /* Half a unit in the last of fp8's four significant bits. */
        for (size_t column = first; column < end; column++)
            is_right &= fabs(value_at(WEFT_FLOAT8_E4M3, row, column) * scale -
                             moe_value(key, column)) <= fabs(moe_value(key, column)) * 0.06251;
    }
    memset(row, MOE_UNTOUCHED, trial->config.hidden);
    return is_right;
}

static bool take_row(const struct moe_trial *trial, const struct moe_arrival *arrival)
{
    weft_datatype type = trial->format == WEFT_MOE_PLAIN ? trial->config.type : WEFT_FLOAT8_E4M3;
    size_t hidden = trial->config.hidden;
    size_t pitch = hidden * weft_type_size(trial->is_in_place ? trial->config.type : type);
    size_t scale_count = trial->format == WEFT_MOE_PLAIN ? 0 : weft_moe_scales(hidden);
    char *row = (char *)moe_mirror_of(trial, trial->dispatch.rows) + arrival->row * pitch;
    float *scales =
        (float *)moe_mirror_of(trial, trial->dispatch.row_scales) + arrival->row * scale_count;
    uint64_t key = moe_token_key(trial, arrival->token);
    char period[MOE_PERIOD * sizeof(float)];

    if (trial->format == WEFT_MOE_TO_FP8)
        return take_quantized(trial, key, row, scales);
    moe_write_row(key, type, period, MIN(hidden, MOE_PERIOD));
    bool is_right = memcmp(row, period, MIN(hidden, MOE_PERIOD) * weft_type_size(type)) == 0;
    for (size_t i = 0; i < scale_count; i++)
        is_right &= take(&scales[i], &(float){ moe_factor(key, i) }, sizeof(float));
    return take_periods(row, hidden, weft_type_size(type)) && is_right;
}

static bool take_routing(const struct moe_trial *trial, size_t row, const struct moe_token *token)
{
    bool is_right = true;

    for (int k = 0; k < trial->config.top_k; k++) {
        size_t at = row * (size_t)trial->config.top_k + (size_t)k;
        int32_t id = token ? moe_local_index(trial, token->ids[k]) : -1;
        is_right &= take_word(trial, trial->dispatch.row_ids, at, &id);
        is_right &= take_word(trial, trial->dispatch.row_weights, at,
                              &(float){ id < 0 ? 0 : token->weights[k] });
    }
    return is_right;
}

static bool check_arrival(struct moe_trial *trial, const struct moe_arrival *arrival)
{
    const struct moe_token *token = arrival->token;
    bool has_values = take_row(trial, arrival);
    bool has_routing = weft_moe_is_by_expert(trial->layout)
                           ? take_word(trial, trial->dispatch.row_weights, arrival->row,
                                       &token->weights[arrival->k])
                           : take_routing(trial, arrival->row, token);

    return (has_values && has_routing) ||
           moe_trial_fail(trial, "row %zu lacks the %s of token %zu of rank %d", arrival->row,
                          has_values ? "ids or weights" : "values", token->index, token->rank);
}

static bool check_groups(struct moe_trial *trial)
{
    size_t count = (size_t)moe_group_count(trial);
    struct moe_groups groups;

    moe_find_groups(trial, trial->dispatch.capacity, &groups);
    for (size_t group = 0; group <= count; group++) {
        if (!take_word(trial, trial->dispatch.offsets, group,
                       &(int32_t){ (int32_t)groups.starts[group] }) ||
            (group < count && !take_word(trial, trial->dispatch.counts, group,
                                         &(int32_t){ (int32_t)groups.counts[group] })))
            return moe_trial_fail(trial, "the count or offset of group %zu is wrong", group);
        if (weft_moe_is_by_expert(trial->layout))
            continue;
        size_t end = group < count ? groups.starts[group + 1] : trial->rows;
        for (size_t row = groups.starts[group] + groups.counts[group]; row < end; row++)
            if (!take_routing(trial, row, NULL))
                return moe_trial_fail(trial, "row %zu is unused, but has ids or weights", row);
    }
    return true;
}

bool moe_trial_check_rows(struct moe_trial *trial)
{
    return moe_mirror(trial, trial->outputs_at, trial->results_at, false) &&
           moe_mirror_own_rows(trial, false) && check_groups(trial) &&
           moe_for_each_arrival(trial, check_arrival) &&
           check_untouched(trial, trial->outputs_at, trial->results_at, "dispatch");
}

/* Combine */

static bool is_first_of_its_rank(const struct moe_trial *trial, const struct moe_token *token,
                                 int k)
{
    for (int earlier = 0; earlier < k; earlier++)
        if (moe_rank_of_expert(trial, token->ids[earlier]) ==
            moe_rank_of_expert(trial, token->ids[k]))
            return false;
    return true;
}

static bool take_sum(const struct moe_trial *trial, const struct moe_token *token)
{
    weft_datatype type = trial->config.type;
    size_t hidden = trial->config.hidden;
    size_t period = MIN(hidden, MOE_PERIOD);
    bool is_by_expert = weft_moe_is_by_expert(trial->layout);
    char *row = (char *)moe_mirror_of(trial, trial->combine.tokens) +
                token->index * hidden * weft_type_size(type);
    double error =
        ROUNDINGS * ldexp(1, -number_precision(type)) + 2 * trial->config.top_k * 0x1p-24;
    double sums[MOE_PERIOD] = { 0 };
    double magnitudes[MOE_PERIOD] = { 0 };
    bool is_right = true;

    for (int k = 0; k < trial->config.top_k; k++) {
        int id = token->ids[k];
        if (id < 0 || (!is_by_expert && !is_first_of_its_rank(trial, token, k)))
            continue;
        uint64_t key =
            moe_result_key(trial, token, is_by_expert ? id : moe_rank_of_expert(trial, id));
        double weight = is_by_expert && trial->is_weighted ? token->weights[k] : 1;
        for (size_t column = 0; column < period; column++) {
            double term = weight * moe_value(key, column);
            sums[column] += term;
            magnitudes[column] += fabs(term);
        }
    }
    for (size_t column = 0; column < period; column++)
        is_right &= fabs(value_at(type, row, column) - sums[column]) <= error * magnitudes[column];
    return take_periods(row, hidden, weft_type_size(type)) && is_right;
}

static bool take_weight_gradients(const struct moe_trial *trial, const struct moe_token *token)
{
    bool is_right = true;

    for (int k = 0; trial->returns_weights && k < trial->config.top_k; k++) {
        int owner = moe_rank_of_expert(trial, token->ids[k]);
        float wanted = owner < 0 ? 0 : moe_factor(moe_result_key(trial, token, owner), (size_t)k);
        is_right &= take_word(trial, trial->combine.weight_gradients,
                              token->index * (size_t)trial->config.top_k + (size_t)k, &wanted);
    }
    return is_right;
}

bool moe_trial_check_sums(struct moe_trial *trial)
{
    if (!moe_mirror(trial, trial->sums_at, trial->end, false))
        return false;
    for (size_t index = 0; index < trial->combine.count; index++) {
        struct moe_token token = moe_token_of(trial, trial->rank, index);
        if (!take_sum(trial, &token))
            return moe_trial_fail(trial, "the sum of token %zu is wrong", index);
        if (!take_weight_gradients(trial, &token))
            return moe_trial_fail(trial, "the weights' gradients of token %zu are wrong", index);
    }
    return check_untouched(trial, trial->sums_at, trial->end, "combine");
}
