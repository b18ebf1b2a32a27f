#include <errno.h>
#include <stdlib.h>

#include "coll_rma/rma.h"
#include "common/kernel_images.h"

extern const struct weft_kernel_image rma_kernels[];

static weft_status rma_open(const struct weft_services *services, const void *config,
                            void **context)
{
    struct rma *rma = calloc(1, sizeof(*rma));

    (void)config;
    if (!rma)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    rma->services = services;
    *context = rma;
    return WEFT_OK;
}

static void rma_close(void *context)
{
    struct rma *rma = context;

    free(rma->taken);
    free(rma);
}

static weft_status rma_offer(void *context, const struct weft_layout *layout,
                             struct weft_offers *offers)
{
    const struct rma *rma = context;

    if (!layout->host_memory && !has_kernel_for(rma_kernels, layout->arch))
        return rma->services->fail(WEFT_INVALID_USAGE, 0, "it has no kernel for %s", layout->arch);
    offers->add(offers, &(struct weft_offer){ .op_class = WEFT_CLASS_PUT,
                                              .name = "put",
                                              .max_bytes = WEFT_SIZE_UNLIMITED });
    return WEFT_OK;
}

static weft_status rma_attach(void *context, struct weft_comm_services *comm)
{
    struct rma *rma = context;

    rma->layout = comm->team->layout;
    return rma->layout->host_memory ? rma_attach_on_host(rma, comm) : rma_attach_on_gpu(rma, comm);
}

static const struct weft_coll_ops rma_ops = {
    .size = sizeof(rma_ops),
    .offer = rma_offer,
    .attach = rma_attach,
    .start = rma_start,
    .progress = rma_progress,
    .enqueue = rma_enqueue,
    .is_one_sided = true,
};

WEFT_EXPORT const struct weft_component weft_component_coll_rma = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "rma",
    .priority = 20,
    .summary = "puts and signals",
    .open = rma_open,
    .close = rma_close,
    .ops = &rma_ops,
};
