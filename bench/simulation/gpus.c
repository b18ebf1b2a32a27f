/*
 * Each pass is a kernel. A group of blocks goes through its chain wave by wave and stage by stage.
 * For each of its slices it waits for the last stage's messages and for room in its FIFOs, loads
 * and stores what the stage has to, and sends. Groups share the GPU's memory, fabric, proxy and
 * NIC.
 *
 * Where the compiler lets a chain's stages run side by side, each has a worker of its own in every
 * group, and they share the blocks' time. Otherwise one worker goes through them all.
 *
 * As with the real proxy, a message may arrive one kernel early, and a kernel that has a successor
 * waits only for the sends of the one before it.
 */
#include "simulation/gpus.h"

#include <math.h>
#include <sys/param.h>

#include "gpu/timing.h"
#include "simulation/network.h"

struct worker {
    struct gpu *gpu;
    uint32_t chain, index;
    size_t wave;
    uint32_t slice;               /* of the wave */
    struct step *last, *at, *end; /* the last stage is from `last` to `at`, and this one follows */
    double landed; /* when the peers' links have taken in what the slice has sent them */
    bool is_waiting;
    bool keeps_to_stage;
};

struct message {
    struct message *next;
    struct step *send, *receive; /* NULL at an end that is not simulated */
    uint32_t group;
    size_t bytes;
    size_t kernel;
};

struct gpu {
    const struct plan *plan;
    const struct pass *pass;
    size_t started;    /* kernels */
    size_t unfinished; /* workers of the kernel */
    size_t sends[2];   /* on their way to other hosts, from the even kernels and the odd */
    bool has_ended;
    WEFT_ARRAY(struct worker) workers;
    double block_free[WEFT_MAX_PROGRAM_BLOCKS]; /* by chain and group */
    struct message *early, **early_end;         /* for a kernel that has not started */
    double proxy_free, memory_free, fabric_out_free, fabric_in_free;
    double first_call_end, last_call_end;
};

static const struct folded_job *job;
static const struct run *run;
static struct gpu *gpus;
static double last_end_elsewhere; /* of a rank that is not simulated */

static void try_slice(void *subject);
static void start_kernel(void *subject);

static int nic_of(const struct step *step)
{
    return step ? (int)(step->rank - job->ranks.items) : NIC_ELSEWHERE;
}

static struct gpu *gpu_of(const struct step *step)
{
    return &gpus[nic_of(step)];
}

/* Of a step in the group's @p turn; -1 if it has no message then. An empty step has one. */
static ptrdiff_t elements_in(const struct pass *pass, const struct step *step, uint32_t group,
                             size_t turn)
{
    size_t most = pass->slice * pass->width;
    size_t begin = (turn * pass->groups + group) * most;

    if (begin && begin >= step->count)
        return -1;
    return (ptrdiff_t)MIN(most, step->count - begin);
}

static ptrdiff_t elements_now(const struct worker *worker, const struct step *step)
{
    const struct pass *pass = worker->gpu->pass;

    return elements_in(pass, step, worker->index,
                       worker->wave * pass->slices_per_wave + worker->slice);
}

/* The worker may be one of another pass, and then finds that nothing has changed. */
static void wake(const struct step *step, uint32_t group)
{
    struct gpu *gpu = gpu_of(step);
    size_t number = step->worker + group;

    if (number < gpu->workers.count && gpu->workers.items[number].is_waiting) {
        gpu->workers.items[number].is_waiting = false;
        network_schedule(network_now(), try_slice, &gpu->workers.items[number]);
    }
}

static void try_to_end(struct gpu *gpu)
{
    size_t passes = gpu->plan->passes.count;
    bool is_last = gpu->started == passes * (size_t)run->calls;

    if (gpu->has_ended || gpu->unfinished || gpu->sends[(gpu->started + 1) % 2] ||
        (is_last && gpu->sends[gpu->started % 2]))
        return;
    gpu->has_ended = true;
    if (gpu->started == passes)
        gpu->first_call_end = network_now();
    if (is_last)
        gpu->last_call_end = network_now();
    else
        network_schedule(network_now() + run->costs.launch, start_kernel, gpu);
}

/* Returns when a resource that serves one after another is done with @p bytes. */
static double occupy(double *free_at, double start, size_t bytes, double rate)
{
    if (!bytes)
        return start;
    *free_at = fmax(*free_at, start) + (double)bytes / rate;
    return *free_at;
}

/* A message's way, from its end to its beginning */

static void arrive(void *subject)
{
    struct message *message = subject;

    if (message->receive) {
        message->receive->messages[message->group]++;
        wake(message->receive, message->group);
    } else {
        last_end_elsewhere = network_now() + run->costs.message + run->costs.stage;
    }
    if (message->send && message->send->is_net) {
        gpu_of(message->send)->sends[message->kernel % 2]--;
        try_to_end(gpu_of(message->send));
    }
    free(message);
}

/* Returns when the proxy is done with it. A slice that outgrows a slot is several messages. */
static double occupy_proxy(struct gpu *gpu, const struct message *message)
{
    const struct step *step = message->send ? message->send : message->receive;
    size_t pieces = MAX(1, howmany(message->bytes, step->most_message_bytes));

    gpu->proxy_free = fmax(gpu->proxy_free, network_now()) + (double)pieces * run->costs.message;
    return gpu->proxy_free;
}

static void leave_network(void *subject)
{
    struct message *message = subject;
    double seen =
        message->receive ? occupy_proxy(gpu_of(message->receive), message) : network_now();

    network_schedule(seen + run->costs.hop, arrive, message);
}

static void enter_network(void *subject)
{
    struct message *message = subject;
    struct gpu *receiver = message->receive ? gpu_of(message->receive) : NULL;

    if (receiver && receiver->started + 1 < message->kernel) {
        message->next = NULL;
        *receiver->early_end = message;
        receiver->early_end = &message->next;
        return;
    }
    network_send(nic_of(message->send), nic_of(message->receive), message->bytes, leave_network,
                 message);
}

static struct message *new_message(struct step *step, uint32_t group, ptrdiff_t elements)
{
    struct message *message = malloc(sizeof(*message));
    bool sends = step->kind == WEFT_STEP_SEND;

    need(message, "an allocation");
    *message = (struct message){ .send = sends ? step : step->partner,
                                 .receive = sends ? step->partner : step,
                                 .group = group,
                                 .bytes = (size_t)elements * step->size,
                                 .kernel = gpu_of(step)->started };
    return message;
}

static void send_slice(struct worker *worker, struct step *step, ptrdiff_t elements)
{
    struct message *message = new_message(step, worker->index, elements);

    step->messages[worker->index]++;
    if (step->is_net) {
        worker->gpu->sends[message->kernel % 2]++;
        network_schedule(occupy_proxy(worker->gpu, message), enter_network, message);
        return;
    }
    network_schedule(fmax(worker->landed, network_now()) + run->costs.local_hop, arrive, message);
}

/* Workers */

static struct step *chain_start(const struct worker *worker, uint32_t offset)
{
    return worker->gpu->pass->steps + worker->gpu->pass->chain_starts[worker->chain + offset];
}

/* After the chain's last stage comes an empty one, in which its messages are taken. */
static void enter_stage(struct worker *worker, struct step *last, struct step *at)
{
    worker->last = last;
    worker->at = worker->end = at;
    worker->slice = 0;
    while (worker->end < chain_start(worker, 1) && worker->end->stage == at->stage)
        worker->end++;
}

/* False if the worker has finished. */
static bool move_on(struct worker *worker)
{
    if (++worker->slice < worker->gpu->pass->slices_per_wave)
        return true;
    if (worker->keeps_to_stage) {
        worker->slice = 0;
    } else if (worker->at < worker->end) {
        enter_stage(worker, worker->at, worker->end);
        return true;
    } else {
        enter_stage(worker, chain_start(worker, 0), chain_start(worker, 0));
    }
    return ++worker->wave < pass_waves(worker->gpu->pass);
}

static bool is_ready(const struct worker *worker)
{
    uint32_t index = worker->index;

    for (const struct step *step = worker->last; step < worker->at; step++)
        if (step->kind == WEFT_STEP_RECV && step->messages[index] == step->taken[index] &&
            elements_now(worker, step) >= 0)
            return false;
    for (const struct step *step = worker->at; step < worker->end; step++)
        if (step->kind == WEFT_STEP_SEND && step->partner && elements_now(worker, step) >= 0 &&
            step->messages[index] - step->partner->taken[index] == WEFT_FIFO_MAX_SLOTS)
            return false;
    return true;
}

static void end_slice(void *subject)
{
    struct worker *worker = subject;

    for (struct step *step = worker->last; step < worker->end; step++) {
        ptrdiff_t elements = elements_now(worker, step);
        if (elements < 0)
            continue;
        if (step >= worker->at && step->kind == WEFT_STEP_SEND)
            send_slice(worker, step, elements);
        if (step < worker->at && step->kind == WEFT_STEP_RECV) {
            step->taken[worker->index]++;
            if (step->partner)
                wake(step->partner, worker->index);
        }
    }
    if (move_on(worker)) {
        network_schedule(network_now(), try_slice, worker);
        return;
    }
    worker->gpu->unfinished--;
    try_to_end(worker->gpu);
}

static void try_slice(void *subject)
{
    struct worker *worker = subject;
    struct gpu *gpu = worker->gpu;
    const struct costs *costs = &run->costs;
    double block_time = 0;
    size_t memory_bytes = 0;
    size_t fabric_bytes = 0;
    bool has_work = false;

    worker->is_waiting = !is_ready(worker);
    if (worker->is_waiting)
        return;
    for (const struct step *step = worker->last; step < worker->end; step++) {
        ptrdiff_t elements = elements_now(worker, step);
        if (elements < 0 || (step < worker->at) != (step->kind == WEFT_STEP_RECV))
            continue;
        has_work = true;
        memory_bytes += (size_t)elements * (step->loads + step->stores);
        block_time +=
            costs->step + (double)MIN((size_t)elements, gpu->pass->slice) *
                              (step->loads / costs->load_rate + step->stores / costs->store_rate);
        if (step->kind != WEFT_STEP_SEND || step->is_net)
            continue;
        size_t bytes = (size_t)elements * step->size;
        fabric_bytes += bytes;
        if (step->partner)
            worker->landed = fmax(worker->landed, occupy(&gpu_of(step->partner)->fabric_in_free,
                                                         network_now(), bytes, costs->fabric_rate));
    }
    double start = network_now() + (has_work ? costs->stage : 0);
    double *block_free = &gpu->block_free[worker->chain * gpu->pass->groups + worker->index];
    double end = has_work ? *block_free = fmax(*block_free, start) + block_time : start;

    end = fmax(end, occupy(&(run->is_on_one_gpu ? gpus : gpu)->memory_free, start, memory_bytes,
                           costs->memory_rate));
    end = fmax(end, occupy(&gpu->fabric_out_free, start, fabric_bytes, costs->fabric_rate));
    network_schedule(end, end_slice, worker);
}

/* Kernels */

/* Ranks that are not simulated send as fast as this one's NIC takes it. */
static void receive_from_elsewhere(const struct pass *pass, struct step *step, size_t turn)
{
    for (uint32_t group = 0; group < pass->groups; group++) {
        ptrdiff_t elements = elements_in(pass, step, group, turn);
        if (elements >= 0)
            enter_network(new_message(step, group, elements));
    }
}

/* One for each group of the chain. They see to the receives before `at`, and the rest from there.
 */
static void add_workers(struct gpu *gpu, struct worker like)
{
    struct step *first = like.keeps_to_stage ? like.last : chain_start(&like, 0);
    struct step *end = like.keeps_to_stage ? like.end : chain_start(&like, 1);

    for (struct step *step = first; step < end; step++)
        if (!like.keeps_to_stage || (step < like.at) == (step->kind == WEFT_STEP_RECV))
            step->worker = (uint32_t)gpu->workers.count;
    need(WEFT_RESERVE(gpu->workers, gpu->pass->groups), "an allocation");
    for (like.index = 0; like.index < gpu->pass->groups; like.index++)
        gpu->workers.items[gpu->workers.count++] = like;
}

static void start_workers(struct gpu *gpu)
{
    gpu->workers.count = 0;
    for (uint32_t chain = 0; chain < gpu->pass->chains; chain++) {
        struct worker like = { .gpu = gpu,
                               .chain = chain,
                               .keeps_to_stage = gpu->pass->streams[chain] };

        enter_stage(&like, chain_start(&like, 0), chain_start(&like, 0));
        add_workers(gpu, like);
        while (like.keeps_to_stage && like.at < like.end) {
            enter_stage(&like, like.at, like.end);
            add_workers(gpu, like);
        }
    }
    gpu->unfinished = gpu->workers.count;
    for (size_t i = 0; i < gpu->workers.count; i++)
        network_schedule(network_now(), try_slice, &gpu->workers.items[i]);
}

static void start_kernel(void *subject)
{
    struct gpu *gpu = subject;
    const struct pass *pass = &gpu->plan->passes.items[gpu->started++ % gpu->plan->passes.count];
    struct message *early = gpu->early;

    gpu->pass = pass;
    gpu->has_ended = false;
    start_workers(gpu);
    gpu->early = NULL;
    gpu->early_end = &gpu->early;
    for (struct message *next; early; early = next) {
        next = early->next;
        enter_network(early);
    }
    for (size_t turn = 0; turn < pass_waves(pass) * pass->slices_per_wave; turn++)
        for (struct step *step = pass->steps; step < pass->steps + pass_steps(pass); step++)
            if (step->kind == WEFT_STEP_RECV && !step->partner)
                receive_from_elsewhere(pass, step, turn);
}

static void add_counters(struct pass *pass)
{
    pass->counters = calloc(2 * pass_steps(pass) * pass->groups + 1, sizeof(uint32_t));
    need(pass->counters, "an allocation");
    for (size_t i = 0; i < pass_steps(pass); i++) {
        pass->steps[i].messages = pass->counters + 2 * i * pass->groups;
        pass->steps[i].taken = pass->steps[i].messages + pass->groups;
    }
}

static void start_job(void *unused)
{
    (void)unused;
    for (size_t i = 0; i < job->ranks.count; i++) {
        struct gpu *gpu = &gpus[i];
        gpu->plan = &job->ranks.items[i].plan;
        gpu->pass = gpu->plan->passes.items;
        gpu->early_end = &gpu->early;
        for (size_t number = 0; number < gpu->plan->passes.count; number++)
            add_counters(&gpu->plan->passes.items[number]);
        network_schedule(run->costs.launch, start_kernel, gpu);
    }
}

double gpus_run(const struct folded_job *given_job, const struct run *given_run)
{
    double slowest = 0;

    job = given_job;
    run = given_run;
    gpus = calloc(job->ranks.count, sizeof(*gpus));
    need(gpus, "an allocation");
    network_run((int)job->ranks.count, run->costs.nic_rate, start_job, NULL);
    for (const struct gpu *gpu = gpus; gpu < gpus + job->ranks.count; gpu++) {
        need(gpu->last_call_end > 0, "a rank waits for ever, so the simulation");
        slowest = fmax(slowest, run->calls == 1 ? gpu->last_call_end
                                                : (gpu->last_call_end - gpu->first_call_end) /
                                                      (run->calls - 1));
    }
    return run->calls == 1 ? fmax(slowest, last_end_elsewhere) : slowest;
}
