/* Dispatch and combine for mixtures of experts. wire.h has the protocol. */
#ifndef WEFT_MOE_MOE_H
#define WEFT_MOE_MOE_H

#include <weft/coll.h>

#include "coll_moe/wire.h"

struct moe {
    const struct weft_services *services;
    struct weft_comm_services *comm;
    struct moe_exchange *exchanges[MOE_MAX_EXCHANGES]; /* at the same index on all ranks */
    struct weft_channel *channel;                      /* NULL until there are two islands */
    struct moe_cpu_call *running;                      /* on the CPU */

    /* On a GPU. */
    void *kernels[2][2]; /* by whether there are other islands, and whether it combines */
    struct weft_kernel_report *report;
    struct moe_fault *_Atomic fault; /* pinned */
};

struct moe_exchange {
    struct moe_shape shape;
    uint32_t index;
    const struct weft_window *buffers, *boxes; /* the second is NULL with one island */
    char *tables;                              /* that the shape points into */
    uint64_t *faults;                          /* among them: how many blocks have met one */
    bool has_poster;                           /* a block more, which only puts the boxes */
    bool stages_boxes, lands_boxes;            /* the NICs cannot read one of them, or write one */
};

/** The call that @p arguments describe. */
struct moe_call moe_call_of(const struct weft_moe_arguments *arguments, bool combines);

/** Record the error that @p fault stands for, and return it. */
weft_status moe_fail(const struct moe *moe, const struct moe_fault *fault);

/* The rest are as in struct weft_coll_ops. */

weft_status moe_open_exchange(void *context, int algorithm, const struct weft_moe_config *config,
                              struct weft_moe_properties *properties, void **exchange);
weft_status moe_close_exchange(void *context, void *exchange);

/** Free what the core does not: all but its windows. */
void moe_free_exchange(struct moe *moe, struct moe_exchange *exchange);

weft_status moe_prepare_cpu(struct moe *moe);
void moe_start(void *context, int algorithm, const struct weft_call *call);
weft_status moe_progress(void *context, const struct weft_call *call,
                         struct weft_progress *progress);

weft_status moe_prepare_gpu(struct moe *moe);
weft_status moe_enqueue(void *context, int algorithm, const struct weft_call *const *calls,
                        size_t count, weft_stream stream);
weft_status moe_kernel_error(void *context);

#endif
