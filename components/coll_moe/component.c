#include <errno.h>
#include <stdlib.h>

#include "coll_moe/moe.h"
#include "common/kernel_images.h"

extern const struct weft_kernel_image moe_kernels[];

static weft_status moe_open(const struct weft_services *services, const void *config,
                            void **context)
{
    struct moe *moe = calloc(1, sizeof(*moe));

    (void)config;
    if (!moe)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    moe->services = services;
    *context = moe;
    return WEFT_OK;
}

static void moe_close(void *context)
{
    struct moe *moe = context;

    for (size_t i = 0; i < MOE_MAX_EXCHANGES; i++)
        if (moe->exchanges[i])
            moe_free_exchange(moe, moe->exchanges[i]);
    if (moe->fault)
        moe->comm->accel->memory->release(moe->comm->accel->context, WEFT_SPACE_PINNED, moe->fault);
    free(moe->running);
    free(moe);
}

static weft_status moe_offer(void *context, const struct weft_layout *layout,
                             struct weft_offers *offers)
{
    const struct moe *moe = context;

    if (!layout->host_memory && !has_kernel_for(moe_kernels, layout->arch))
        return moe->services->fail(WEFT_INVALID_USAGE, 0, "it has no kernel for %s", layout->arch);
    offers->add(offers, &(struct weft_offer){ .op_class = WEFT_CLASS_DISPATCH,
                                              .name = "relay",
                                              .max_bytes = WEFT_SIZE_UNLIMITED });
    return WEFT_OK;
}

/* The first window attaches it too, so it takes nothing until there is an exchange. */
static weft_status moe_attach(void *context, struct weft_comm_services *comm)
{
    ((struct moe *)context)->comm = comm;
    return WEFT_OK;
}

static const struct weft_coll_ops moe_ops = {
    .size = sizeof(moe_ops),
    .offer = moe_offer,
    .attach = moe_attach,
    .start = moe_start,
    .progress = moe_progress,
    .enqueue = moe_enqueue,
    .is_one_sided = true,
    .open_exchange = moe_open_exchange,
    .close_exchange = moe_close_exchange,
    .kernel_error = moe_kernel_error,
};

WEFT_EXPORT const struct weft_component weft_component_coll_moe = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "moe",
    .priority = 10,
    .summary = "dispatch and combine for mixtures of experts",
    .open = moe_open,
    .close = moe_close,
    .ops = &moe_ops,
};
