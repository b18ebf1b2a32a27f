/*
 * One block. Each warp serves a peer: it pushes this rank's input there, and takes in the peer's.
 */
#include <weft/device/flags.h>

#include "push.h"

typedef const struct push_arguments arguments;

static const struct weft_warp_group one_warp = { 0, 1 };

/* False if the peer has made another call, or the wait has had to be given up. */
WEFT_INLINE bool check_signature(arguments *call, uint32_t peer, const weft_line *from,
                                 uint32_t flag)
{
    struct weft_kernel_report *report = &call->reports[peer];
    struct weft_spin spin = { 0, 0 };
    weft_line line;

    while (!weft_line_has(line = weft_load_line(from), flag)) {
        if (!weft_spin_is_long(&spin))
            continue;
        weft_store_relaxed(&report->waiting, weft_report_word(call->sequence, flag));
        if (weft_spin_must_end(&spin, call->watchdog))
            return false;
    }
    if ((uint32_t)line[0] == call->signature) {
        if (spin.since)
            weft_store_relaxed(&report->waiting, (uint64_t)0);
        return true;
    }
    weft_store_relaxed(&report->mismatch, weft_report_word(call->sequence, flag));
    weft_fence_release();
    weft_store_relaxed(call->watchdog.abort_flag, (uint32_t)WEFT_KERNEL_ABORTED);
    return false;
}

WEFT_KERNEL(push_all_gather, struct push_arguments, call)
{
    struct push_inbox *own = call->inboxes[call->rank];
    uint64_t number = own->calls + 1;
    uint32_t flag = weft_flag_of(number);

    for (uint32_t peer = weft_warp_index(); peer < call->nranks; peer += WEFT_WARPS) {
        struct push_message *to = &call->inboxes[peer]->banks[number % 2][call->rank];
        weft_store_line((weft_line *)to->signature, weft_line_of(call->signature, flag));
        weft_send_lines((weft_line *)to->lines, call->send, call->bytes, flag, one_warp);
    }
    weft_sync_block(); /* in place, the input is about to be written */
    for (uint32_t peer = weft_warp_index(); peer < call->nranks; peer += WEFT_WARPS) {
        const struct push_message *from = &own->banks[number % 2][peer];
        if (check_signature(call, peer, (const weft_line *)from->signature, flag))
            weft_receive_lines(call->recv + (size_t)peer * call->bytes,
                               (const weft_line *)from->lines, call->bytes, flag, one_warp,
                               call->watchdog);
    }
    /* Flags come round again, so now and then the bank that has just been read is wiped. */
    weft_sync_block();
    if (number % WEFT_FLAG_LIFETIME < 2) {
        WEFT_EACH_IN_BLOCK(i, sizeof(own->banks[0]) / 8)
            weft_store_relaxed((uint64_t *)own->banks[number % 2] + i, (uint64_t)0);
        weft_fence_release(); /* or a zero could land on a peer's later line */
    }
    if (weft_thread_index() == 0)
        own->calls = number;
}
