#include "wireup/tree.h"

#include "base/clock.h"

#define TICK_SECONDS 0.05

/* @p bytes is the length that the mail must have, or SIZE_MAX for any. */
static weft_status receive(struct weft_wireup *wireup, int peer, enum weft_tag tag, size_t bytes,
                           struct weft_frame **frame)
{
    char how[WEFT_MESSAGE_BYTES];

    /* A question makes a connection, over which the peer's death would be seen. */
    if (wireup->despite_failure)
        weft_control_send(wireup->control, peer, WEFT_FRAME_QUESTION, WEFT_TAG_RECORD, NULL, 0);
    for (;; weft_sleep(wireup->despite_failure ? 1e-3 : 0)) {
        bool has_left = weft_control_has_left(wireup->control, peer, how); /* after its last mail */
        *frame = weft_control_receive(wireup->control, peer, tag, TICK_SECONDS);
        if (*frame)
            break;
        weft_status status = weft_wireup_check(wireup);
        if (status == WEFT_TIMEOUT)
            return weft_while(status, "waiting for rank %d", peer);
        if (status != WEFT_OK)
            return status;
        if (has_left)
            return weft_fail(WEFT_REMOTE_ERROR, 0, "rank %d is needed, but %s", peer, how);
    }
    if (bytes == SIZE_MAX || (*frame)->header.bytes == bytes)
        return WEFT_OK;
    free(*frame);
    *frame = NULL;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "rank %d is at another step of creation; install the same release of Weft and "
                     "its components everywhere",
                     peer);
}

weft_status weft_wireup_receive(struct weft_wireup *wireup, int peer, enum weft_tag tag, void *to,
                                size_t bytes)
{
    struct weft_frame *frame;
    weft_status status = receive(wireup, peer, tag, bytes, &frame);
    if (frame)
        memcpy(to, frame->data, bytes);
    free(frame);
    return status;
}

weft_status weft_tree_send_down(struct weft_wireup *wireup, const void *data, size_t bytes)
{
    int rank = wireup->setup.rank;
    weft_status status = WEFT_OK;

    for (int step = 1; step < weft_tree_size(rank, wireup->setup.nranks) && status == WEFT_OK;
         step *= 2)
        status = weft_control_send(wireup->control, rank + step, WEFT_FRAME_MAIL, WEFT_TAG_DOWN,
                                   data, bytes);
    return status;
}

weft_status weft_wireup_all_gather(struct weft_wireup *wireup, const void *mine, void *all,
                                   size_t bytes)
{
    int rank = wireup->setup.rank;
    int nranks = wireup->setup.nranks;
    int size = weft_tree_size(rank, nranks);
    char *own = (char *)all + (size_t)rank * bytes;
    weft_status status = WEFT_OK;

    memmove(own, mine, bytes);
    for (int step = 1; step < size && status == WEFT_OK; step *= 2)
        status = weft_wireup_receive(wireup, rank + step, WEFT_TAG_UP, own + (size_t)step * bytes,
                                     (size_t)weft_tree_size(rank + step, nranks) * bytes);
    if (status == WEFT_OK && rank)
        status = weft_control_send(wireup->control, weft_tree_parent(rank), WEFT_FRAME_MAIL,
                                   WEFT_TAG_UP, own, (size_t)size * bytes);
    if (status == WEFT_OK && rank)
        status = weft_wireup_receive(wireup, weft_tree_parent(rank), WEFT_TAG_DOWN, all,
                                     (size_t)nranks * bytes);
    return status == WEFT_OK ? weft_tree_send_down(wireup, all, (size_t)nranks * bytes) : status;
}

weft_status weft_wireup_broadcast(struct weft_wireup *wireup, const char *text, char **copy)
{
    int rank = wireup->setup.rank;
    struct weft_frame *frame = NULL;
    weft_status status = WEFT_OK;

    *copy = NULL;
    if (rank)
        status = receive(wireup, weft_tree_parent(rank), WEFT_TAG_DOWN, SIZE_MAX, &frame);
    if (status != WEFT_OK)
        return status;
    *copy = strdup(frame ? frame->data : text);
    free(frame);
    return *copy ? weft_tree_send_down(wireup, *copy, strlen(*copy)) : weft_fail_memory();
}
