/* Lays a trial out, loads its input and runs it. check.c has the checks. */
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "moe/arena.h"
#include "moe/model.h"

#define GUARD_BYTES ((size_t)256)

const char *const moe_routing_names[] = { "uniform", "skewed", "ragged", "one_expert", NULL };
const char *const moe_layout_names[] = { "by_rank", "by_rank_padded", "by_expert",
                                         "by_expert_padded", NULL };
const char *const moe_format_names[] = { "plain", "fp8", "to_fp8", NULL };

/* The next array, after a guard. */
static void *take(struct moe_trial *trial, size_t count, size_t size)
{
    size_t at = roundup(trial->end + GUARD_BYTES, GUARD_BYTES) + (trial->is_misaligned ? size : 0);

    trial->end = at + count * size;
    return trial->arena ? trial->arena->base + at : NULL;
}

static size_t end_part(struct moe_trial *trial)
{
    return trial->end += GUARD_BYTES;
}

static size_t capacity_of(const struct moe_trial *trial)
{
    struct moe_groups groups;

    if (trial->is_in_place)
        return trial->config.max_tokens;
    if (trial->capacity)
        return trial->capacity;
    moe_find_groups(trial, 0, &groups);
    return weft_moe_is_padded(trial->layout) ? groups.largest
                                             : groups.starts[moe_group_count(trial)];
}

static void lay_out_dispatch(struct moe_trial *trial, size_t handle_bytes, void *own_rows)
{
    struct weft_moe_dispatch *call = &trial->dispatch;
    size_t hidden = trial->config.hidden;
    size_t size = weft_type_size(trial->config.type);
    size_t top_k = (size_t)trial->config.top_k;
    size_t scales = trial->format == WEFT_MOE_PLAIN ? 0 : weft_moe_scales(hidden);
    size_t groups = (size_t)moe_group_count(trial);
    bool is_by_expert = weft_moe_is_by_expert(trial->layout);

    *call = (struct weft_moe_dispatch){ .size = sizeof(*call),
                                        .count = moe_token_count(trial, trial->rank),
                                        .id_type = trial->has_wide_ids ? WEFT_INT64 : WEFT_INT32,
                                        .format = trial->format,
                                        .layout = trial->layout,
                                        .capacity = capacity_of(trial),
                                        .alignment = trial->alignment,
                                        .buffer = trial->buffer };
    trial->rows = call->capacity * (weft_moe_is_padded(trial->layout) ? groups : 1);
    trial->end = 0;
    call->handle = take(trial, handle_bytes / 4, 4);
    trial->inputs_at = trial->end;
    call->tokens = take(trial, call->count * hidden, trial->format == WEFT_MOE_FP8 ? 1 : size);
    call->scales = take(trial, call->count * scales, 4);
    call->ids = take(trial, call->count * top_k, weft_type_size(call->id_type));
    call->weights = take(trial, call->count * top_k, 4);
    trial->outputs_at = end_part(trial);
    call->rows =
        trial->is_in_place ? own_rows : take(trial, trial->rows * hidden, scales ? 1 : size);
    call->row_scales = take(trial, trial->rows * scales, 4);
    call->row_ids = is_by_expert ? NULL : take(trial, trial->rows * top_k, 4);
    call->row_weights = take(trial, trial->rows * (is_by_expert ? 1 : top_k), 4);
    call->counts = take(trial, groups, 4);
    call->offsets = take(trial, groups + 1, 4);
    trial->results_at = end_part(trial);
}

static void lay_out_combine(struct moe_trial *trial)
{
    const struct weft_moe_dispatch *dispatch = &trial->dispatch;
    struct weft_moe_combine *call = &trial->combine;
    size_t hidden = trial->config.hidden;
    size_t size = weft_type_size(trial->config.type);
    size_t top_k = (size_t)trial->config.top_k;
    bool is_by_expert = weft_moe_is_by_expert(trial->layout);

    *call = (struct weft_moe_combine){ .size = sizeof(*call),
                                       .handle = dispatch->handle,
                                       .count = dispatch->count,
                                       .layout = dispatch->layout,
                                       .capacity = dispatch->capacity,
                                       .returns_weights = trial->returns_weights,
                                       .buffer = trial->buffer };
    call->rows = trial->is_in_place ? dispatch->rows : take(trial, trial->rows * hidden, size);
    call->row_weights = is_by_expert && trial->is_weighted ? take(trial, trial->rows, 4) : NULL;
    call->row_weight_gradients = take(trial, trial->rows * (is_by_expert ? 1 : top_k), 4);
    trial->sums_at = end_part(trial);
    call->tokens = take(trial, call->count * hidden, size);
    call->weight_gradients = take(trial, call->count * top_k, 4);
    end_part(trial);
}

static size_t own_rows_bytes(const struct moe_trial *trial)
{
    return trial->is_in_place
               ? trial->rows * trial->config.hidden * weft_type_size(trial->config.type)
               : 0;
}

size_t moe_trial_bytes(const struct moe_trial *trial)
{
    struct moe_trial copy = *trial;
    size_t words_of_rank = trial->config.max_tokens * (size_t)trial->config.top_k + 12;

    /* Room for a handle with several words for each id of each rank. */
    copy.arena = NULL;
    lay_out_dispatch(&copy, 16 * ((size_t)trial->nranks + 1) * words_of_rank, NULL);
    lay_out_combine(&copy);
    return copy.end + own_rows_bytes(&copy);
}

bool moe_trial_place(struct moe_trial *trial, const struct moe_arena *arena, weft_moe *moe)
{
    struct weft_moe_properties properties = { .size = sizeof(properties) };

    if (weft_moe_get_properties(moe, &properties) != WEFT_OK)
        return moe_trial_fail(trial, "%s", weft_get_last_error(NULL));
    trial->arena = arena;
    lay_out_dispatch(trial, properties.handle_bytes, properties.rows[trial->buffer]);
    lay_out_combine(trial);
    trial->own_rows = arena->mirror + trial->end;
    return trial->end + own_rows_bytes(trial) <= arena->bytes ||
           moe_trial_fail(trial, "an arena of %zu bytes is too small", arena->bytes);
}

static void write_token(const struct moe_trial *trial, const struct moe_token *token)
{
    const struct weft_moe_dispatch *call = &trial->dispatch;
    weft_datatype type = trial->format == WEFT_MOE_FP8 ? WEFT_FLOAT8_E4M3 : trial->config.type;
    size_t hidden = trial->config.hidden;
    size_t scales = trial->format == WEFT_MOE_FP8 ? weft_moe_scales(hidden) : 0;
    uint64_t key = moe_token_key(trial, token);
    char *row =
        (char *)moe_mirror_of(trial, call->tokens) + token->index * hidden * weft_type_size(type);

    moe_write_row(key, type, row, hidden);
    for (size_t i = 0; i < scales; i++)
        ((float *)moe_mirror_of(trial, call->scales))[token->index * scales + i] =
            moe_factor(key, i);
    for (int k = 0; k < trial->config.top_k; k++) {
        size_t at = token->index * (size_t)trial->config.top_k + (size_t)k;
        ((float *)moe_mirror_of(trial, call->weights))[at] = token->weights[k];
        if (call->ids && trial->has_wide_ids)
            ((int64_t *)moe_mirror_of(trial, call->ids))[at] = token->ids[k];
        else if (call->ids)
            ((int32_t *)moe_mirror_of(trial, call->ids))[at] = token->ids[k];
    }
}

bool moe_trial_load_tokens(struct moe_trial *trial)
{
    memset(trial->arena->mirror + trial->inputs_at, MOE_UNTOUCHED,
           trial->results_at - trial->inputs_at);
    for (size_t index = 0; index < trial->dispatch.count; index++) {
        struct moe_token token = moe_token_of(trial, trial->rank, index);
        write_token(trial, &token);
    }
    return moe_mirror(trial, trial->inputs_at, trial->results_at, true);
}

static bool write_result(struct moe_trial *trial, const struct moe_arrival *arrival)
{
    const struct weft_moe_combine *call = &trial->combine;
    const struct moe_token *token = arrival->token;
    bool is_by_expert = weft_moe_is_by_expert(trial->layout);
    size_t row_bytes = trial->config.hidden * weft_type_size(trial->config.type);
    float *gradients = moe_mirror_of(trial, call->row_weight_gradients);

    moe_write_row(moe_result_key(trial, token, is_by_expert ? token->ids[arrival->k] : trial->rank),
                  trial->config.type,
                  (char *)moe_mirror_of(trial, call->rows) + arrival->row * row_bytes,
                  trial->config.hidden);
    if (call->row_weights)
        ((float *)moe_mirror_of(trial, call->row_weights))[arrival->row] =
            token->weights[arrival->k];
    if (is_by_expert)
        gradients[arrival->row] =
            moe_factor(moe_result_key(trial, token, trial->rank), (size_t)arrival->k);
    for (size_t k = 0; !is_by_expert && k < (size_t)trial->config.top_k; k++)
        gradients[arrival->row * (size_t)trial->config.top_k + k] =
            moe_factor(moe_result_key(trial, token, trial->rank), k);
    return true;
}

bool moe_trial_load_results(struct moe_trial *trial)
{
    memset(trial->arena->mirror + trial->results_at, MOE_UNTOUCHED,
           trial->end + own_rows_bytes(trial) - trial->results_at);
    return moe_for_each_arrival(trial, write_result) && moe_mirror_own_rows(trial, true) &&
           moe_mirror(trial, trial->results_at, trial->end, true);
}

static bool finish(struct moe_trial *trial, weft_moe *moe, weft_comm *comm, weft_status status,
                   bool is_split)
{
    weft_status error = WEFT_OK;

    if (status == WEFT_OK && is_split)
        status = weft_moe_receive(moe, trial->buffer, trial->arena->stream);
    if (status == WEFT_OK && !moe_mirror(trial, 0, 0, false))
        return false;
    if (status == WEFT_OK && trial->arena->on_gpu)
        status = weft_comm_get_async_error(comm, &error);
    return (status == WEFT_OK && error == WEFT_OK) ||
           moe_trial_fail(trial, "%s", weft_get_last_error(comm));
}

bool moe_trial_run(struct moe_trial *trial, weft_moe *moe, weft_comm *comm)
{
    weft_stream stream = trial->arena->stream;

    return moe_trial_load_tokens(trial) &&
           finish(trial, moe, comm, weft_moe_dispatch(moe, &trial->dispatch, stream),
                  trial->dispatch.send_only) &&
           moe_trial_check_rows(trial) && moe_trial_load_results(trial) &&
           finish(trial, moe, comm, weft_moe_combine(moe, &trial->combine, stream),
                  trial->combine.send_only) &&
           moe_trial_check_sums(trial);
}

void moe_trial_vary(struct moe_trial *trial, uint64_t seed)
{
    uint64_t shared = moe_mix(seed, 1);
    uint64_t own = moe_mix(shared, (uint64_t)trial->rank);

    trial->seed = seed;
    trial->routing = (shared & 0xff) % MOE_ROUTINGS;
    trial->format = (shared >> 8 & 0xff) % 4 % 3;
    trial->returns_weights = shared >> 16 & 1;
    trial->buffer = (int)(shared >> 17 & 1) % MAX(trial->config.buffers, 1);
    trial->tokens = shared >> 18 & 3 ? trial->config.max_tokens
                                     : (shared >> 24) % (trial->config.max_tokens + 1);

    /* Of a sum, a source must know whether ranks or experts have made it, and with weights. */
    trial->layout = (shared >> 20 & 1 ? WEFT_MOE_BY_EXPERT : WEFT_MOE_BY_RANK) + (own & 1);
    trial->is_weighted = shared >> 21 & 1;
    trial->has_wide_ids = own >> 1 & 1;
    trial->is_misaligned = (own >> 2 & 3) == 0;
    trial->is_in_place = trial->layout == WEFT_MOE_BY_RANK_PADDED && own >> 4 & 1;
    trial->alignment = weft_moe_is_padded(trial->layout) || own >> 5 & 1 ? 0 : 1 + (own >> 8) % 5;
}

void moe_trial_describe(const struct moe_trial *trial, char *text, size_t bytes)
{
    snprintf(text, bytes, "rank %d of %d, seed %llu, %zu tokens of %zu, top-%d of %d, %s, %s%s, %s",
             trial->rank, trial->nranks, (unsigned long long)trial->seed, trial->tokens,
             trial->config.hidden, trial->config.top_k, trial->config.experts,
             moe_routing_names[trial->routing], moe_layout_names[trial->layout],
             trial->is_in_place ? " in place" : "", moe_format_names[trial->format]);
}
