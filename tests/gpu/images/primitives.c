/* A kernel for each way of passing data on, so that a test can read what each target makes of it.
 */
#include <weft/device/flags.h>

struct mailbox {
    uint64_t *data, *flag;
};

WEFT_KERNEL(release, struct mailbox, box)
{
    *box->data = 1;
    weft_fence_release();
    weft_store_relaxed(box->flag, (uint64_t)1);
}

WEFT_KERNEL(release_to_device, struct mailbox, box)
{
    *box->data = 1;
    weft_fence_device();
    weft_store_relaxed(box->flag, (uint64_t)1);
}

WEFT_KERNEL(release_earlier_kernels, struct mailbox, box)
{
    weft_fence_earlier_kernels();
    weft_store_relaxed(box->flag, (uint64_t)1);
}

WEFT_KERNEL(release_to_block, struct mailbox, box)
{
    *box->data = 1;
    weft_fence_block();
    weft_store_relaxed(box->flag, (uint64_t)1);
}

WEFT_KERNEL(acquire, struct mailbox, box)
{
    uint64_t flag = weft_poll(box->flag);

    weft_acquire_polled();
    *box->data = flag;
}

WEFT_KERNEL(acquire_line, struct mailbox, box)
{
    weft_line line = weft_poll_line((const weft_line *)box->flag);

    weft_acquire_polled();
    *box->data = line[0] ^ line[1];
}

WEFT_KERNEL(barrier, struct mailbox, box)
{
    *box->data = 1;
    weft_sync_block();
}

WEFT_KERNEL(two_lines, struct mailbox, box)
{
    weft_store_line((weft_line *)box->flag, (weft_line){ 1, 1 });
    weft_store_line((weft_line *)box->flag + 1, (weft_line){ 1, 1 });
}
