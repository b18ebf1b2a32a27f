/* Each rank puts its number to the next, and adds up those of the ranks whose memory it reaches. */
#include <weft/device/peers.h>

#include "ring.h"

WEFT_KERNEL(pass_round, struct ring_arguments, arguments)
{
    const struct weft_device_comm *comm = &arguments->comm;
    struct mailbox *mailbox = arguments->window.buffer;
    int right = (comm->rank + 1) % comm->nranks;
    int left = (comm->rank + comm->nranks - 1) % comm->nranks;

    if (weft_thread_index() == 0)
        *mailbox = (struct mailbox){ .own = 100 + comm->rank };
    if (!weft_device_barrier(comm, 0))
        return;

    for (int peer = 0; weft_thread_index() == 0 && peer < comm->nranks; peer++) {
        const struct mailbox *theirs = weft_device_pointer(&arguments->window, peer, 0);
        if (theirs)
            mailbox->sum_in_reach += theirs->own;
    }

    if (weft_device_put(comm, &arguments->window, right, offsetof(struct mailbox, from_left),
                        &mailbox->own, sizeof(mailbox->own), 0) &&
        weft_device_wait(comm, left, 0, 1))
        weft_device_barrier(comm, 0); /* so that no rank frees what another still reads */
}
