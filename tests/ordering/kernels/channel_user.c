/* Kernels that use weft/device/channel.h in ways that a vendor's may, and Weft's own do not. */
#include "ordering/kernels/channel_user.h"

#include <weft/device/channel.h>

WEFT_KERNEL(receive_and_add, struct channel_user, user)
{
    struct weft_channel_wait wait = { .watchdog = user->watchdog, .report = user->report };
    struct weft_descriptor receive = { .data = user->message,
                                       .bytes = sizeof(*user->message),
                                       .kind = WEFT_DESCRIPTOR_RECV };

    for (uint32_t i = 0; weft_thread_index() == 0 && i < MESSAGES; i++) {
        uint64_t ticket = weft_channel_post(&user->channel, receive, wait);
        user->report->peer = REPORTED_PEER;
        if (!ticket || !weft_channel_await(&user->channel, ticket, wait))
            return;
        *user->sum += *user->message;
    }
}

static WEFT_SHARED struct weft_landing_piece piece;

/*
 * Each of two blocks wakes for every other piece, so that the lock changes hands. A third learns of
 * the last piece as the host does, and reads it.
 */
WEFT_KERNEL(land_in_turns, struct channel_user, user)
{
    const struct weft_landing *landing = &user->channel.landing;

    if (weft_block_index() == 2) {
        while (weft_poll(&landing->ring->emptied) != MESSAGES)
            weft_relax();
        weft_acquire_polled();
        *user->sum = *user->message;
        return;
    }
    for (uint32_t next = weft_block_index(); next < MESSAGES; next += 2) {
        while (weft_thread_index() == 0 && (weft_load_relaxed(&landing->ring->filled) <= next ||
                                            weft_load_relaxed(landing->lock)))
            weft_relax();
        weft_rejoin_block();
        weft_land(landing, (struct weft_landing_piece *)&piece);
    }
}
