/* Each block puts to another peer in each round, and checks what it gets and what it can load. */
#include <weft/device/peers.h>

#include "arguments.h"

WEFT_INLINE uint32_t word_of(int rank, uint32_t round, uint32_t index)
{
    return ((uint32_t)rank << 24) + (round << 20) + 31 * weft_block_index() + index;
}

WEFT_INLINE void check_box(const uint32_t *box, uint32_t words, int rank, uint32_t round,
                           struct verdicts *verdicts)
{
    WEFT_EACH_IN_BLOCK(i, box ? words : 0)
        if (box[i] != word_of(rank, round, i))
            verdicts->wrong[weft_block_index()] = 1;
}

WEFT_KERNEL(run_rounds, struct rounds_arguments, arguments)
{
    const struct weft_device_comm *comm = &arguments->comm;
    const struct weft_device_window *window = &arguments->window;
    struct verdicts *verdicts = window->buffer;
    uint32_t block = weft_block_index();
    uint32_t words = (uint32_t)arguments->box_bytes / 4;
    uint64_t out_at = sizeof(*verdicts) + 2 * block * arguments->box_bytes;
    uint64_t in_at = out_at + arguments->box_bytes;
    uint32_t *outbox = weft_device_pointer(window, comm->rank, out_at);

    if (weft_device_put(comm, window, comm->nranks, 0, outbox, 4, 0) ||
        weft_device_put(comm, window, 0, window->bytes - 3, outbox, 4, 0) ||
        weft_device_wait(comm, 0, WEFT_DEVICE_SIGNALS, 1) ||
        weft_device_barrier(comm, WEFT_DEVICE_BARRIERS))
        verdicts->accepted_bad[block] = 1;
    for (uint32_t round = 0; round < arguments->rounds; round++) {
        int step = (int)(round + 1) % comm->nranks;
        int to = (comm->rank + step) % comm->nranks;
        int from = (comm->rank + comm->nranks - step) % comm->nranks;

        WEFT_EACH_IN_BLOCK(i, words)
            outbox[i] = word_of(comm->rank, round, i);
        bool goes_on =
            weft_device_barrier(comm, block) &&
            weft_device_put(comm, window, to, in_at, outbox, arguments->box_bytes, (int)block) &&
            weft_device_wait(comm, from, (int)block, 1);
        if (goes_on) {
            check_box(weft_device_pointer(window, comm->rank, in_at), words, from, round, verdicts);
            check_box(weft_device_pointer(window, to, out_at), words, to, round, verdicts);
        }
        if (!goes_on || !weft_device_barrier(comm, block)) {
            verdicts->ended_early[block] = 1;
            return;
        }
    }
}
