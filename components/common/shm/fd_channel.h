/* Passes descriptors between processes of one user and one network namespace. Only a wait blocks.
 */
#ifndef WEFT_COMMON_FD_CHANNEL_H
#define WEFT_COMMON_FD_CHANNEL_H

#include <weft/component.h>

/** Anyone on the host can see the name; the secret keeps other jobs of the user out. */
struct fd_channel_address {
    uint64_t name[2];
    uint64_t secret[2];
};

struct fd_channel;

weft_status fd_channel_open(const struct weft_services *services,
                            struct fd_channel_address *address, struct fd_channel **channel);

/** Leave a copy of @p fd. WEFT_IN_PROGRESS if the channel is full for now. */
weft_status fd_channel_send(const struct weft_services *services,
                            const struct fd_channel_address *address, int32_t label, int fd);

/** WEFT_IN_PROGRESS if it is empty. */
weft_status fd_channel_take(struct fd_channel *channel, int32_t *label, int *fd);

#define FD_NOTE_BYTES 192

/** The same two for a note of up to FD_NOTE_BYTES, whose descriptor may be -1. Notes keep order. */
weft_status fd_channel_send_note(const struct weft_services *services,
                                 const struct fd_channel_address *address, const void *note,
                                 size_t bytes, int fd);
weft_status fd_channel_take_note(struct fd_channel *channel, void *note, size_t bytes, int *fd);

/** Sleep until there may be something to take, or until another thread interrupts it for good. */
void fd_channel_wait(struct fd_channel *channel, int milliseconds);
void fd_channel_interrupt(struct fd_channel *channel);

void fd_channel_close(struct fd_channel *channel);

/**
 * Collective: give @p fd to each other rank of this host. @p fds, with an entry per rank, gets
 * theirs and -1 for the rest; they are the caller's to close, after a failure too.
 */
weft_status fd_channel_exchange(const struct weft_services *services, struct weft_team *team,
                                int fd, int *fds);

#endif
