#include "common/shm/fd_channel.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static bool is_neighbour(const struct weft_layout *layout, int rank)
{
    return rank >= 0 && rank < layout->nranks && rank != layout->rank &&
           layout->host_of[rank] == layout->host_of[layout->rank];
}

static weft_status take_one(struct fd_channel *channel, const struct weft_layout *layout, int *fds,
                            int *awaited)
{
    int32_t rank;
    int fd;

    weft_status status = fd_channel_take(channel, &rank, &fd);
    if (status != WEFT_OK)
        return status;
    if (is_neighbour(layout, rank) && fds[rank] < 0) {
        fds[rank] = fd;
        --*awaited;
    } else {
        close(fd);
    }
    return WEFT_OK;
}

/* Taking goes on between sends, because the kernel limits the descriptors in flight. */
static weft_status trade(const struct weft_services *services, struct weft_team *team,
                         struct fd_channel *channel, const struct fd_channel_address *addresses,
                         int fd, int *fds)
{
    const struct weft_layout *layout = team->layout;
    weft_status status = WEFT_OK;
    int awaited = 0;

    for (int rank = 0; rank < layout->nranks; rank++)
        awaited += is_neighbour(layout, rank);
    for (int step = 1; status == WEFT_OK && (step < layout->nranks || awaited);) {
        int peer = (layout->rank + step) % layout->nranks;
        weft_status sent = step < layout->nranks ? WEFT_OK : WEFT_IN_PROGRESS;
        if (sent == WEFT_OK && is_neighbour(layout, peer))
            sent = fd_channel_send(services, &addresses[peer], layout->rank, fd);
        if (sent != WEFT_OK && sent != WEFT_IN_PROGRESS)
            return sent;
        step += sent == WEFT_OK;
        status = take_one(channel, layout, fds, &awaited);
        if (status == WEFT_IN_PROGRESS)
            status = sent == WEFT_OK ? WEFT_OK : team->pause(team);
    }
    return status;
}

weft_status fd_channel_exchange(const struct weft_services *services, struct weft_team *team,
                                int fd, int *fds)
{
    struct fd_channel_address own;
    struct fd_channel *channel = NULL;

    for (int rank = 0; rank < team->layout->nranks; rank++)
        fds[rank] = -1;
    struct fd_channel_address *addresses = calloc((size_t)team->layout->nranks, sizeof(own));
    if (!addresses)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot exchange shared memory");

    weft_status status = fd_channel_open(services, &own, &channel);
    if (status == WEFT_OK)
        status = team->all_gather(team, &own, addresses, sizeof(own));
    if (status == WEFT_OK)
        status = trade(services, team, channel, addresses, fd, fds);
    fd_channel_close(channel);
    free(addresses);
    return status;
}
