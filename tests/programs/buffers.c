#include "programs/buffers.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/client.h"

#define LITTER 0x3c

static char *allocate(struct run *run, size_t bytes, int device, bool is_shared)
{
    void *memory = NULL;

    if (is_shared)
        REQUIRE(run, weft_mem_alloc_on(&memory, bytes, device) == WEFT_OK);
    else if (device == WEFT_DEVICE_HOST)
        memory = malloc(bytes);
    else
        REQUIRE(run, client_bind(device) && client_alloc(CLIENT_DEVICE, bytes, &memory));
    REQUIRE(run, memory);
    return memory;
}

static void release(struct run *run, char *memory, int device, bool is_shared)
{
    if (is_shared)
        REQUIRE(run, weft_mem_free(memory) == WEFT_OK);
    else if (device == WEFT_DEVICE_HOST)
        free(memory);
    else
        REQUIRE(run, client_free(CLIENT_DEVICE, memory));
}

/* A compiler drops a plain memset() before free(). */
static void spoil(char *memory, size_t bytes)
{
    memset(memory, LITTER, bytes);
    __asm__ volatile("" : : "r"(memory) : "memory");
}

static bool is_gpu_window(const struct program *program, int window)
{
    return program->comms[program->windows[window].comm].on_gpu;
}

/* The CPU can write the double's memory. */
static void make_window(struct run *run, int rank, int window, int device)
{
    const struct window *shape = &run->program->windows[window];
    char *memory = allocate(run, shape->bytes, device, shape->is_shared);

    run->ranks[rank].window_memory[window] = memset(memory, POISON, shape->bytes);
}

void allocate_gpu_memory(struct run *run, int rank)
{
    const struct program *program = run->program;
    int device = program->places[rank].device;

    for (int is_shared = 0; is_shared < 2; is_shared++)
        run->ranks[rank].gpu_memory[is_shared] =
            allocate(run, program->gpu_bytes[rank] + 1, device, is_shared);
    for (int window = 0; window < program->nwindows; window++)
        if (is_gpu_window(program, window))
            make_window(run, rank, window, device);
}

void free_gpu_memory(struct run *run, int rank)
{
    const struct program *program = run->program;
    int device = program->places[rank].device;

    for (int is_shared = 0; is_shared < 2; is_shared++)
        release(run, run->ranks[rank].gpu_memory[is_shared], device, is_shared);
    for (int window = 0; window < program->nwindows; window++)
        if (is_gpu_window(program, window))
            release(run, run->ranks[rank].window_memory[window], device,
                    program->windows[window].is_shared);
}

void allocate_window(struct run *run, int rank, int window)
{
    if (!is_gpu_window(run->program, window))
        make_window(run, rank, window, WEFT_DEVICE_HOST);
}

void free_window(struct run *run, int rank, int window)
{
    const struct window *shape = &run->program->windows[window];
    char **memory = &run->ranks[rank].window_memory[window];

    if (!*memory || is_gpu_window(run->program, window))
        return;
    spoil(*memory, shape->bytes);
    release(run, *memory, WEFT_DEVICE_HOST, shape->is_shared);
    *memory = NULL;
}

void prepare_buffers(struct run *run, const struct call *call, bool may_register)
{
    const struct rank *rank = &run->ranks[call->rank];
    struct buffers *buffers = buffers_of(run, call);
    size_t bytes = block_bytes(run->program, call);
    bool is_shared = call->memory == MEMORY_SHARED;

    if (call->home != NONE)
        buffers->block = rank->window_memory[call->home] + call->place;
    else if (is_on_gpu(run->program, call))
        buffers->block = rank->gpu_memory[is_shared] + call->place;
    else
        buffers->block = allocate(run, bytes, WEFT_DEVICE_HOST, is_shared);
    buffers->mirror = buffers->block;
    if (is_on_gpu(run->program, call)) {
        buffers->mirror = allocate(run, 2 * bytes, WEFT_DEVICE_HOST, false);
        buffers->litter = memset(buffers->mirror + bytes, LITTER, bytes);
    }
    fill_block(run->program, call, buffers->mirror, 0);
    buffers->receipt = (struct receipt){ .source = call->is_tagged ? NONE : call->peer,
                                         .count = call->room ? SIZE_MAX : call->trial.count };
    if (call->memory == MEMORY_REGISTERED && may_register)
        succeeded(run, call,
                  weft_comm_register(handle_of(run, call)->comm, buffers->block, bytes,
                                     &buffers->registration));
}

static void copy_on_stream(struct run *run, const struct call *call, char *to, const char *from,
                           size_t bytes)
{
    REQUIRE(run, client_bind(run->program->places[call->rank].device) &&
                     client_copy(to, from, bytes, stream_of(run, call)->handle));
}

void enqueue_input(struct run *run, const struct call *call)
{
    const struct buffers *buffers = buffers_of(run, call);

    copy_on_stream(run, call, buffers->block, buffers->mirror, block_bytes(run->program, call));
}

static const char *stretch_of(const struct run *run, const struct call *wait)
{
    return run->ranks[wait->rank].window_memory[wait->window] +
           run->program->volleys[wait->volley].offset;
}

void enqueue_output(struct run *run, const struct call *call)
{
    const struct program *program = run->program;
    const struct buffers *buffers = buffers_of(run, call);
    size_t bytes = block_bytes(program, call);

    if (call->kind == CALL_WAIT)
        copy_on_stream(run, call, trial_in_block(program, call, buffers->block, 0).recv,
                       stretch_of(run, call), program->volleys[call->volley].bytes);
    copy_on_stream(run, call, buffers->mirror, buffers->block, bytes);
    copy_on_stream(run, call, buffers->block, buffers->litter, bytes);
}

static bool is_new_source(const struct run *run, const struct call *call, int source)
{
    return !(atomic_fetch_or(&run->buffers[call->fan_in].sources, 1U << source) >> source & 1);
}

void check_buffers(struct run *run, const struct call *call, int round)
{
    const struct program *program = run->program;
    const struct buffers *buffers = buffers_of(run, call);

    if (call->kind == CALL_WAIT && !is_on_gpu(program, call))
        memcpy(trial_in_block(program, call, buffers->mirror, round).recv, stretch_of(run, call),
               program->volleys[call->volley].bytes);
    const char *fault = check_block(program, call, buffers->mirror, round, buffers->receipt);
    if (!fault && call->fan_in != NONE && !is_new_source(run, call, buffers->receipt.source))
        fault = "its message has been received before";
    if (fault)
        fail(run, call, "a call has succeeded, but %s", fault);
    run->tally->checked++;
}

void release_buffers(struct run *run, const struct call *call)
{
    const struct handle *handle = handle_of(run, call);
    struct buffers *buffers = buffers_of(run, call);

    if (buffers->registration && !handle->is_destroyed)
        succeeded(run, call, weft_comm_deregister(handle->comm, buffers->registration));
    if (is_on_gpu(run->program, call)) {
        free(buffers->mirror);
        return;
    }
    spoil(buffers->block, block_bytes(run->program, call));
    if (call->home == NONE)
        release(run, buffers->block, WEFT_DEVICE_HOST, call->memory == MEMORY_SHARED);
}
