/* Gathers and broadcasts over the tree of an exchange's members. */
#include "wireup/tree.h"

static int own_index(const struct weft_wireup *wireup)
{
    return wireup->members ? wireup->member_index : wireup->setup.rank;
}

static int member_count(const struct weft_wireup *wireup)
{
    return wireup->members ? wireup->member_count : wireup->setup.nranks;
}

static int rank_at(const struct weft_wireup *wireup, int index)
{
    return wireup->members ? wireup->members[index] : index;
}

/* The mail of ranks that are in different calls never matches. */
static uint32_t tag_of(const struct weft_wireup *wireup, enum weft_tag direction)
{
    return wireup->exchange.tag + direction;
}

static weft_status send_to(struct weft_wireup *wireup, int index, enum weft_tag direction,
                           const void *data, size_t bytes)
{
    return weft_control_send(wireup->control, rank_at(wireup, index), WEFT_FRAME_MAIL,
                             tag_of(wireup, direction), data, bytes);
}

static weft_status receive_from(struct weft_wireup *wireup, int index, enum weft_tag direction,
                                void *to, size_t bytes)
{
    struct weft_frame *frame;

    weft_status status = weft_wireup_receive(wireup, rank_at(wireup, index),
                                             tag_of(wireup, direction), bytes, &frame);
    if (frame)
        memcpy(to, frame->data, bytes);
    free(frame);
    return status;
}

weft_status weft_tree_send_down(struct weft_wireup *wireup, const void *data, size_t bytes)
{
    int own = own_index(wireup);
    weft_status status = WEFT_OK;

    for (int step = 1; step < weft_tree_size(own, member_count(wireup)) && status == WEFT_OK;
         step *= 2)
        status = send_to(wireup, own + step, WEFT_TAG_DOWN, data, bytes);
    return status;
}

weft_status weft_wireup_all_gather(struct weft_wireup *wireup, const void *mine, void *all,
                                   size_t bytes)
{
    int index = own_index(wireup);
    int count = member_count(wireup);
    int size = weft_tree_size(index, count);
    char *own = (char *)all + (size_t)index * bytes;
    weft_status status = weft_wireup_await_lifelines(wireup); /* only the first one waits */

    memmove(own, mine, bytes);
    for (int step = 1; step < size && status == WEFT_OK; step *= 2)
        status = receive_from(wireup, index + step, WEFT_TAG_UP, own + (size_t)step * bytes,
                              (size_t)weft_tree_size(index + step, count) * bytes);
    if (status == WEFT_OK && index)
        status = send_to(wireup, weft_tree_parent(index), WEFT_TAG_UP, own, (size_t)size * bytes);
    if (status == WEFT_OK && index)
        status = receive_from(wireup, weft_tree_parent(index), WEFT_TAG_DOWN, all,
                              (size_t)count * bytes);
    return status == WEFT_OK ? weft_tree_send_down(wireup, all, (size_t)count * bytes) : status;
}

weft_status weft_wireup_broadcast(struct weft_wireup *wireup, const char *text, char **copy)
{
    int index = own_index(wireup);
    struct weft_frame *frame = NULL;
    weft_status status = WEFT_OK;

    *copy = NULL;
    if (index)
        status = weft_wireup_receive(wireup, rank_at(wireup, weft_tree_parent(index)),
                                     tag_of(wireup, WEFT_TAG_DOWN), SIZE_MAX, &frame);
    if (status != WEFT_OK)
        return status;
    *copy = strdup(frame ? frame->data : text);
    free(frame);
    return *copy ? weft_tree_send_down(wireup, *copy, strlen(*copy)) : weft_fail_memory();
}
