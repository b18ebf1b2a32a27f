/* Passes descriptors between processes of one user and one network namespace. No call blocks. */
#ifndef WEFT_COMMON_POSTBOX_H
#define WEFT_COMMON_POSTBOX_H

#include <weft/component.h>

/** Anyone on the host can see the name; the secret keeps other jobs of the user out. */
struct postbox_address {
    uint64_t name[2];
    uint64_t secret[2];
};

struct postbox;

weft_status postbox_open(const struct weft_services *services, struct postbox_address *address,
                         struct postbox **box);

/** Leave a copy of @p fd. WEFT_IN_PROGRESS if the box is full for now. */
weft_status postbox_send(const struct weft_services *services,
                         const struct postbox_address *address, int32_t label, int fd);

/** WEFT_IN_PROGRESS if it is empty. */
weft_status postbox_take(struct postbox *box, int32_t *label, int *fd);

void postbox_close(struct postbox *box);

/**
 * Collective: give @p fd to each other rank of this host. @p fds, with an entry per rank, gets
 * theirs and -1 for the rest; they are the caller's to close, after a failure too.
 */
weft_status postbox_exchange(const struct weft_services *services, struct weft_team *team, int fd,
                             int *fds);

#endif
