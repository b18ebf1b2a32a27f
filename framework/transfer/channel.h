/* The channels of a communicator's components, which weft/channel.h describes. */
#ifndef WEFT_TRANSFER_CHANNEL_H
#define WEFT_TRANSFER_CHANNEL_H

#include "transfer/puts.h"

/** One thread at a time drives them: the holder of the host executor's lock, or a GPU's proxy. */
struct weft_channels {
    struct weft_puts puts;
    struct weft_channel_state *_Atomic all[WEFT_MAX_CHANNELS];
    uint64_t *gpu_words;    /* the landing lock, and then each channel's tickets */
    _Atomic bool is_in_use; /* some descriptor or put has been seen */
    bool has_moved;         /* during a component's poll; the executor clears it */
    _Atomic bool is_closed;
    double driven_at;
};

/** Where an error was met. */
struct weft_channel_fault {
    struct weft_progress progress;
    uint32_t sequence; /* as in the descriptor, or 0 */
};

/** @p number is the same on all ranks. A channel that is open already is given as it is. */
weft_status weft_channel_open(struct weft_comm *comm, unsigned number, size_t staging_bytes,
                              size_t signals, struct weft_channel **channel);

/** Start the descriptors that kernels have posted, move all along, and take the puts that come. */
weft_status weft_channels_progress(struct weft_channels *self, double now, bool *moved,
                                   struct weft_channel_fault *fault);

/** Whether puts may come, though no call is open. */
static inline bool weft_takes_puts(const struct weft_comm *comm)
{
    const struct weft_channels *channels = comm->channels;

    return channels && !channels->is_closed && comm->layout.nranks > 1;
}

/** Whether any descriptor or put has been seen, so that more are likely. */
static inline bool weft_uses_channels(const struct weft_comm *comm)
{
    const struct weft_channels *channels = comm->channels;

    return channels && channels->is_in_use;
}

/** The puts that have gone to, or landed from, @p peer by a link. Any thread may ask. */
static inline uint64_t weft_puts_counted(const struct weft_comm *comm, int peer, bool sends)
{
    const struct weft_channels *channels = comm->channels;

    return channels ? channels->puts.peers[peer].counts[sends] : 0;
}

/** When the last of the latter landed, or 0. */
static inline double weft_put_landed_at(const struct weft_comm *comm, int peer)
{
    const struct weft_channels *channels = comm->channels;

    return channels ? channels->puts.peers[peer].landed_at : 0;
}

/** Give up the channels' work, and close every link. No net touches a buffer afterwards. */
void weft_transfers_close(struct weft_comm *comm);

/** The first step of freeing them, and the last. Both accept a communicator that has none. */
void weft_channels_stop(struct weft_comm *comm);
void weft_channels_free(struct weft_comm *comm);

#endif
