/* Checks the arguments of the calls of weft/moe.h. */
#include "api/moe.h"

#define INVALID(...) weft_fail(WEFT_INVALID_ARGUMENT, 0, __VA_ARGS__)
#define MOST_ROWS ((size_t)1 << 30)

/** One of a call's arrays. It has no elements if the call does not use it. */
struct array {
    const char *name;
    const void *data;
    size_t elements, element_bytes;
    bool is_optional, is_written;
};

static weft_status check_range(const char *name, long long value, long long least, long long most)
{
    if (value >= least && value <= most)
        return WEFT_OK;
    return INVALID("%s is %lld; it must be from %lld to %lld", name, value, least, most);
}

weft_status weft_moe_check_config(struct weft_moe_config *config, int nranks)
{
    if (!config->buffers)
        config->buffers = 1;
    if (config->type != WEFT_BFLOAT16 && config->type != WEFT_FLOAT16 &&
        config->type != WEFT_FLOAT32)
        return INVALID("type is %s; it must be bfloat16, float16 or float32, and fp8 is a format "
                       "of each dispatch",
                       weft_type_name(config->type));
    long long most_tokens = WEFT_MOE_MAX_ALL_TOKENS / nranks;
    if (most_tokens > WEFT_MOE_MAX_TOKENS)
        most_tokens = WEFT_MOE_MAX_TOKENS;
    if (check_range("the number of ranks", nranks, 1, WEFT_MOE_MAX_RANKS) != WEFT_OK ||
        check_range("experts", config->experts, 1, WEFT_MOE_MAX_EXPERTS) != WEFT_OK ||
        check_range("top_k", config->top_k, 1, WEFT_MOE_MAX_TOP_K) != WEFT_OK ||
        check_range("hidden", (long long)config->hidden, 1, WEFT_MOE_MAX_HIDDEN) != WEFT_OK ||
        check_range("max_tokens", (long long)config->max_tokens, 1, most_tokens) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    return check_range("buffers", config->buffers, 1, WEFT_MOE_MAX_BUFFERS);
}

static size_t groups_of(const struct weft_moe *moe, enum weft_moe_layout layout)
{
    return (size_t)(weft_moe_is_by_expert(layout) ? moe->properties.local_experts
                                                  : moe->comm->layout.nranks);
}

static size_t rows_of(const struct weft_moe *moe, enum weft_moe_layout layout, size_t capacity)
{
    return weft_moe_is_padded(layout) ? groups_of(moe, layout) * capacity : capacity;
}

static size_t weights_in_row(const struct weft_moe *moe, enum weft_moe_layout layout)
{
    return weft_moe_is_by_expert(layout) ? 1 : (size_t)moe->config.top_k;
}

static weft_status check_shape(const struct weft_moe *moe, size_t count,
                               enum weft_moe_layout layout, size_t capacity, int buffer)
{
    if (count > moe->config.max_tokens)
        return INVALID("rank %d has %zu tokens, so token %zu is past the exchange's max_tokens; "
                       "make the exchange larger, or split the batch",
                       moe->comm->layout.rank, count, moe->config.max_tokens);
    if ((unsigned)layout > WEFT_MOE_BY_EXPERT_PADDED)
        return INVALID("layout %d does not exist", (int)layout);
    if (capacity > MOST_ROWS || rows_of(moe, layout, capacity) > MOST_ROWS)
        return INVALID("a capacity of %zu makes more than %zu rows", capacity, MOST_ROWS);
    if (check_range("buffer", buffer, 0, moe->config.buffers - 1) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (moe->unreceived[buffer].sends)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "buffer %d has a %s in flight; call weft_moe_receive first", buffer,
                         weft_op_classes[moe->unreceived_class[buffer]].name);
    return WEFT_OK;
}

static size_t bytes_of(const struct array *array)
{
    return array->data ? array->elements * array->element_bytes : 0;
}

static bool overlap(const struct array *a, const struct array *b)
{
    return bytes_of(a) && bytes_of(b) && (uintptr_t)a->data < (uintptr_t)b->data + bytes_of(b) &&
           (uintptr_t)b->data < (uintptr_t)a->data + bytes_of(a);
}

static weft_status check_outside_buffers(const struct weft_moe *moe, const struct array *array)
{
    size_t values = (size_t)moe->comm->layout.nranks * moe->config.max_tokens * moe->config.hidden;

    for (int buffer = 0; buffer < moe->config.buffers; buffer++)
        if (overlap(array, &(struct array){ .data = moe->properties.rows[buffer],
                                            .elements = values,
                                            .element_bytes = weft_type_size(moe->config.type) }))
            return INVALID("%s lies in the exchange's buffer %d, which can only be all the rows of "
                           "a call on that buffer, padded by rank with a capacity of max_tokens",
                           array->name, buffer);
    return WEFT_OK;
}

/* A graph's own allocation has no mapping until it runs, so a captured call is never refused. */
static weft_status check_reach(const struct weft_moe *moe, const struct array *array,
                               weft_stream stream)
{
    const struct weft_accel *accel = &moe->comm->accel;
    uint64_t capture = 0;
    unsigned reach;

    if (!accel->gpu || !bytes_of(array))
        return WEFT_OK;
    weft_status status =
        accel->memory->examine(accel->context, array->data, bytes_of(array), &reach);
    if (status == WEFT_OK ||
        (accel->gpu->capture_of(accel->context, stream, &capture) == WEFT_OK && capture))
        return WEFT_OK;
    return weft_while(status, "rank %d cannot use its %s", moe->comm->layout.rank, array->name);
}

static weft_status check_arrays(const struct weft_moe *moe, const struct array *arrays,
                                size_t count, weft_stream stream)
{
    weft_status status = WEFT_OK;

    for (const struct array *each = arrays; status == WEFT_OK && each < arrays + count; each++) {
        if (!each->elements)
            continue;
        if (!each->data && !each->is_optional)
            return INVALID("%s is NULL", each->name);
        if ((uintptr_t)each->data & (each->element_bytes - 1))
            return INVALID("%s is not aligned to its elements of %zu bytes", each->name,
                           each->element_bytes);
        for (const struct array *other = arrays; other < each; other++)
            if ((each->is_written || other->is_written) && overlap(each, other))
                return INVALID("%s and %s overlap; keep them apart", other->name, each->name);
        status = check_outside_buffers(moe, each);
        if (status == WEFT_OK)
            status = check_reach(moe, each, stream);
    }
    return status;
}

/* None if the rows are the exchange's own, which need no checking. */
static size_t values_in_rows(const struct weft_moe *moe, const void *rows,
                             enum weft_moe_layout layout, size_t capacity, int buffer)
{
    bool is_in_place = rows == moe->properties.rows[buffer] && rows &&
                       layout == WEFT_MOE_BY_RANK_PADDED && capacity == moe->config.max_tokens;

    return is_in_place ? 0 : rows_of(moe, layout, capacity) * moe->config.hidden;
}

static weft_status check_dispatch_arrays(const struct weft_moe *moe,
                                         const struct weft_moe_dispatch *call, weft_stream stream)
{
    size_t value_bytes = weft_type_size(moe->config.type);
    size_t pairs = call->count * (size_t)moe->config.top_k;
    size_t scales = call->format == WEFT_MOE_PLAIN ? 0 : weft_moe_scales(moe->config.hidden);
    size_t groups = groups_of(moe, call->layout);
    size_t rows = rows_of(moe, call->layout, call->capacity);
    size_t row_pairs = rows * weights_in_row(moe, call->layout);
    const struct array arrays[] = {
        { "tokens", call->tokens, call->count * moe->config.hidden,
          .element_bytes = call->format == WEFT_MOE_FP8 ? 1 : value_bytes },
        { "scales", call->scales, call->format == WEFT_MOE_FP8 ? call->count * scales : 0,
          .element_bytes = sizeof(float) },
        { "ids", call->ids, call->ids ? pairs : 0, .element_bytes = weft_type_size(call->id_type) },
        { "weights", call->weights, pairs, sizeof(float), .is_optional = true },
        { "rows", call->rows,
          values_in_rows(moe, call->rows, call->layout, call->capacity, call->buffer),
          scales ? 1 : value_bytes, .is_written = true },
        { "row_scales", call->row_scales, rows * scales, sizeof(float), .is_written = true },
        { "row_ids", call->row_ids, row_pairs, sizeof(int32_t), true, true },
        { "row_weights", call->row_weights, row_pairs, sizeof(float), true, true },
        { "counts", call->counts, groups, sizeof(int32_t), true, true },
        { "offsets", call->offsets, groups + 1, sizeof(int32_t), true, true },
        { "handle", call->handle, moe->properties.handle_bytes / sizeof(int32_t), sizeof(int32_t),
          .is_written = true },
    };

    return check_arrays(moe, arrays, WEFT_LENGTH(arrays), stream);
}

weft_status weft_moe_check_dispatch(const struct weft_moe *moe, struct weft_moe_dispatch *call,
                                    weft_stream stream)
{
    weft_status status = check_shape(moe, call->count, call->layout, call->capacity, call->buffer);
    if (status != WEFT_OK)
        return status;
    if ((unsigned)call->format > WEFT_MOE_TO_FP8)
        return INVALID("format %d does not exist", (int)call->format);
    if (call->ids && call->id_type != WEFT_INT32 && call->id_type != WEFT_INT64)
        return INVALID("id_type is %s; it must be int32 or int64", weft_type_name(call->id_type));
    if (call->row_ids && weft_moe_is_by_expert(call->layout))
        return INVALID("only a layout by rank has row_ids; by expert, a row's group is its expert");
    if (!call->alignment)
        call->alignment = 1;
    if (check_range("alignment", (long long)call->alignment, 1,
                    weft_moe_is_padded(call->layout) ? 1 : 1 << 16) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    return check_dispatch_arrays(moe, call, stream);
}

weft_status weft_moe_check_combine(const struct weft_moe *moe, const struct weft_moe_combine *call,
                                   weft_stream stream)
{
    weft_status status = check_shape(moe, call->count, call->layout, call->capacity, call->buffer);
    if (status != WEFT_OK)
        return status;
    if (call->row_weights && !weft_moe_is_by_expert(call->layout))
        return INVALID("only a layout by expert takes row_weights; by rank, apply the weights as "
                       "you sum a row's experts");
    size_t value_bytes = weft_type_size(moe->config.type);
    size_t rows = rows_of(moe, call->layout, call->capacity);
    const struct array arrays[] = {
        { "handle", call->handle, moe->properties.handle_bytes / sizeof(int32_t),
          .element_bytes = sizeof(int32_t) },
        { "rows", call->rows,
          values_in_rows(moe, call->rows, call->layout, call->capacity, call->buffer),
          .element_bytes = value_bytes },
        { "row_weights", call->row_weights, rows, sizeof(float), .is_optional = true },
        { "tokens", call->tokens, call->count * moe->config.hidden, value_bytes,
          .is_written = true },
        { "row_weight_gradients", call->row_weight_gradients,
          call->returns_weights ? rows * weights_in_row(moe, call->layout) : 0,
          .element_bytes = sizeof(float) },
        { "weight_gradients", call->weight_gradients,
          call->returns_weights ? call->count * (size_t)moe->config.top_k : 0, sizeof(float),
          .is_written = true },
    };

    return check_arrays(moe, arrays, WEFT_LENGTH(arrays), stream);
}
