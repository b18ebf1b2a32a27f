/* Runs a kernel: a thread per block, in which the block's own threads take turns as fibers. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <ucontext.h>

#include "doubles/gpu/streams.h"

#define STACK_BYTES (128 << 10)

struct fiber {
    ucontext_t context;
    bool at_barrier, has_ended;
};

struct block {
    pthread_t thread;
    const struct weft_cpu_kernel *kernel;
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

/* As on a GPU, a barrier opens once all the threads that have not ended are at it. */
static void take_turns(void)
{
    struct fiber *from = &own->fibers[own->running];

    for (int pass = 0; pass < 2; pass++) {
        for (unsigned step = 1; step <= WEFT_THREADS; step++) {
            unsigned next = (own->running + step) % WEFT_THREADS;
            if (own->fibers[next].at_barrier || own->fibers[next].has_ended)
                continue;
            own->running = next;
            if (&own->fibers[next] != from)
                swapcontext(&from->context, &own->fibers[next].context);
            return;
        }
        for (unsigned i = 0; i < WEFT_THREADS; i++)
            own->fibers[i].at_barrier = false;
    }
    setcontext(&own->home);
}

DOUBLE_EXPORT void weft_relax(void)
{
    unsigned runnable = 0;

    for (unsigned i = 0; i < WEFT_THREADS; i++)
        runnable += !own->fibers[i].at_barrier && !own->fibers[i].has_ended;
    if (++own->idle_turns >= runnable) {
        own->idle_turns = 0;
        sched_yield();
    }
    take_turns();
}

DOUBLE_EXPORT void weft_sync_block(void)
{
    own->idle_turns = 0;
    own->fibers[own->running].at_barrier = true;
    take_turns();
}

static void run_thread(void)
{
    own->kernel->run(own->argument);
    own->fibers[own->running].has_ended = true;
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
    swapcontext(&own->home, &own->fibers[own->running].context);
    return NULL;
}

void double_run_kernel(const struct weft_cpu_kernel *kernel, unsigned count, const void *argument)
{
    static _Atomic unsigned launches;
    struct block *blocks = calloc(count, sizeof(*blocks));

    if (!blocks)
        abort();
    for (unsigned i = count; i-- > 0;) {
        blocks[i].kernel = kernel;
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
    free(blocks);
}
