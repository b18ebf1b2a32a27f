/*
 * Runs a kernel: a thread per block, in which the block's own threads take turns as fibers. It is
 * built a second time for tests/doubles/ordering, where a warp has several lanes.
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#include "doubles/gpu/streams.h"

#ifdef DOUBLE_CHECKS_ORDERING
#include "doubles/ordering/memory_model.h"
#else
#define model_begin_kernel(origin, blocks) ((void)(origin), NULL)
#define model_end_kernel(kernel) (void)0
#define model_begin_block(kernel, stacks, bytes) (void)0
#define model_end_block() (void)0
#define model_open_barrier() (void)0

const void *double_known_to_host(void)
{
    return NULL;
}
#endif

#define STACK_BYTES (128 << 10)

struct fiber {
    ucontext_t context;
    enum {
        RUNNABLE,
        AT_BARRIER,
        AWAITS_WARP,
        ENDED,
    } state;
    const char *site;           /* where it awaits its warp */
    uint32_t offer;             /* to the other lanes there */
    uint32_t offers[WEFT_WARP]; /* of all lanes, once they have met */
};

struct block {
    pthread_t thread;
    const struct weft_cpu_kernel *kernel;
    struct model_kernel *in_model;
    const void *argument;
    unsigned index, running;
    unsigned idle_turns; /* in a row, in which a thread only waited */
    ucontext_t home;
    struct fiber fibers[WEFT_THREADS];
};

static _Thread_local struct block *own;

DOUBLE_EXPORT unsigned weft_block_index(void)
{
    return own->index;
}

DOUBLE_EXPORT unsigned weft_thread_index(void)
{
    return own->running;
}

DOUBLE_EXPORT uint64_t weft_ticks(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) / (double_is_hip() ? 10 : 1);
}

static void fail_for_split_warp(const struct fiber *lane)
{
    fprintf(stderr, "ordering fault: not all lanes of a warp come to %s\n",
            lane->site ? lane->site : "a weft_sync_warp()");
    abort();
}

/* The lanes of the running thread's warp go on, if all that have not ended are waiting. */
static void wake_warp(void)
{
    struct fiber *lanes = &own->fibers[own->running - own->running % WEFT_WARP];
    const struct fiber *first = NULL;
    uint32_t offers[WEFT_WARP] = { 0 };

    for (unsigned i = 0; i < WEFT_WARP; i++) {
        if (lanes[i].state == ENDED)
            continue;
        if (lanes[i].state != AWAITS_WARP)
            return;
        if (first && first->site != lanes[i].site)
            fail_for_split_warp(first);
        first = &lanes[i];
        offers[i] = lanes[i].offer;
    }
    for (unsigned i = 0; i < WEFT_WARP; i++) {
        memcpy(lanes[i].offers, offers, sizeof(offers));
        if (lanes[i].state == AWAITS_WARP)
            lanes[i].state = RUNNABLE;
    }
}

/* As on a GPU, a barrier opens once all the threads that have not ended are at it. */
static void take_turns(void)
{
    struct fiber *from = &own->fibers[own->running];

    for (int pass = 0; pass < 2; pass++) {
        for (unsigned step = 1; step <= WEFT_THREADS; step++) {
            unsigned next = (own->running + step) % WEFT_THREADS;
            if (own->fibers[next].state != RUNNABLE)
                continue;
            own->running = next;
            if (&own->fibers[next] != from)
                swapcontext(&from->context, &own->fibers[next].context);
            return;
        }
        for (unsigned i = 0; i < WEFT_THREADS; i++) {
            if (own->fibers[i].state == AWAITS_WARP)
                fail_for_split_warp(&own->fibers[i]);
            if (own->fibers[i].state == AT_BARRIER)
                own->fibers[i].state = RUNNABLE;
        }
        model_open_barrier();
    }
    setcontext(&own->home);
}

DOUBLE_EXPORT void weft_relax(void)
{
    unsigned runnable = 0;

    for (unsigned i = 0; i < WEFT_THREADS; i++)
        runnable += own->fibers[i].state == RUNNABLE;
    if (++own->idle_turns >= runnable) {
        own->idle_turns = 0;
        sched_yield();
    }
    take_turns();
}

DOUBLE_EXPORT void weft_sync_block(void)
{
    own->idle_turns = 0;
    own->fibers[own->running].state = AT_BARRIER;
    take_turns();
}

#ifdef DOUBLE_CHECKS_ORDERING
/* Returns what each lane has offered. */
static const uint32_t *meet_warp(uint32_t offer, const char *site)
{
    struct fiber *self = &own->fibers[own->running];

    self->state = AWAITS_WARP;
    self->site = site;
    self->offer = offer;
    wake_warp();
    take_turns();
    return self->offers;
}

uint64_t double_ballot(bool condition, const char *site)
{
    const uint32_t *votes = meet_warp(condition, site);
    uint64_t lanes = 0;

    for (unsigned lane = 0; lane < WEFT_WARP; lane++)
        lanes |= (uint64_t)votes[lane] << lane;
    return lanes;
}

uint32_t double_shuffle(uint32_t value, uint32_t lane, const char *site)
{
    return meet_warp(value, site)[lane % WEFT_WARP];
}
#endif

static void run_thread(void)
{
    own->kernel->run(own->argument);
    own->fibers[own->running].state = ENDED;
    wake_warp();
    take_turns();
}

static void *run_block(void *argument)
{
    char stacks[WEFT_THREADS][STACK_BYTES];

    own = argument;
    for (unsigned i = 0; i < WEFT_THREADS; i++) {
        ucontext_t *context = &own->fibers[i].context;
        getcontext(context);
        context->uc_stack = (stack_t){ .ss_sp = stacks[i], .ss_size = STACK_BYTES };
        makecontext(context, run_thread, 0);
    }
    model_begin_block(own->in_model, stacks, sizeof(stacks));
    swapcontext(&own->home, &own->fibers[own->running].context);
    model_end_block();
    return NULL;
}

void double_run_kernel(const struct weft_cpu_kernel *kernel, unsigned count, const void *argument,
                       struct launch_origin origin)
{
    static _Atomic unsigned launches;
    struct block *blocks = calloc(count, sizeof(*blocks));
    struct model_kernel *in_model = model_begin_kernel(origin, count);

    if (!blocks)
        abort();
    for (unsigned i = count; i-- > 0;) {
        blocks[i].kernel = kernel;
        blocks[i].in_model = in_model;
        blocks[i].argument = argument;
        blocks[i].index = i;
        blocks[i].running = launches++ % WEFT_THREADS; /* no kernel may count on an order */
        if (!i)
            run_block(blocks);
        else if (pthread_create(&blocks[i].thread, NULL, run_block, &blocks[i]) != 0)
            abort();
    }
    for (unsigned i = 1; i < count; i++)
        pthread_join(blocks[i].thread, NULL);
    model_end_kernel(in_model);
    free(blocks);
}
