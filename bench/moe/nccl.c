/* All-gather and reduce-scatter, with which an engine does without dispatch and combine. */
#include <dlfcn.h>

#include "contender.h"
#include "gpu/client.h"
#include "gpu/timing.h"
#include "nccl/nccl.h"

static void *library;

#define NCCL(function, ...)                                                                        \
    need(((__typeof__(&(function)))dlsym(library, #function))(__VA_ARGS__) == ncclSuccess,         \
         #function)

struct buffers {
    char *own, *all, *sums; /* in one allocation */
    ncclWindow_t window;
};

void nccl_create(const char *path, struct rank *ranks, int count)
{
    ncclComm_t comms[MOST_RANKS];

    need(path && (library = dlopen(path, RTLD_NOW)), "loading NCCL");
    NCCL(ncclCommInitAll, comms, count, (int[MOST_RANKS]){ 0 });
    for (int i = 0; i < count; i++)
        ranks[i].nccl = comms[i];
}

static size_t values_of(const struct rank *self)
{
    return self->trial.tokens * self->trial.config.hidden;
}

static void open_buffers(struct rank *self, bool registers)
{
    struct buffers *buffers = self->state = calloc(1, sizeof(*buffers));
    size_t bytes = 2 * values_of(self);
    size_t all_bytes = bytes * (size_t)(self->trial.nranks + 2);

    need(buffers, "an allocation");
    NCCL(ncclMemAlloc, (void **)&buffers->own, all_bytes);
    buffers->sums = buffers->own + bytes;
    buffers->all = buffers->sums + bytes;
    need(client_copy(buffers->own, self->trial.dispatch.tokens, bytes, self->stream), "a copy");
    meet(self);
    if (registers)
        NCCL(ncclCommWindowRegister, self->nccl, buffers->own, all_bytes, &buffers->window,
             NCCL_WIN_COLL_SYMMETRIC);
}

static void open_plain(struct rank *self)
{
    open_buffers(self, false);
}

static void open_window(struct rank *self)
{
    open_buffers(self, true);
}

/* An engine gathers the routing too. That is left out, in NCCL's favor. */
static void gather(struct rank *self)
{
    const struct buffers *buffers = self->state;

    NCCL(ncclAllGather, buffers->own, buffers->all, values_of(self), ncclBfloat16, self->nccl,
         self->stream);
}

static void scatter(struct rank *self)
{
    const struct buffers *buffers = self->state;

    NCCL(ncclReduceScatter, buffers->all, buffers->sums, values_of(self), ncclBfloat16, ncclSum,
         self->nccl, self->stream);
}

static void close_buffers(struct rank *self)
{
    struct buffers *buffers = self->state;

    need(client_copy(self->trial.combine.tokens, buffers->sums, 2 * values_of(self), self->stream),
         "a copy");
    meet(self);
    if (buffers->window)
        NCCL(ncclCommWindowDeregister, self->nccl, buffers->window);
    meet(self);
    NCCL(ncclMemFree, buffers->own);
    free(buffers);
}

const struct contender nccl_contenders[] = {
    { "nccl", ALL_RANKS, .open = open_plain, gather, scatter, close_buffers },
    { "nccl_window", ALL_RANKS, .open = open_window, gather, scatter, close_buffers },
    { 0 },
};
