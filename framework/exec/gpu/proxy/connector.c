#include "exec/gpu/proxy/connector.h"

#include "base/clock.h"
#include "base/system.h"
#include "diagnosis/failure.h"
#include "exec/gpu/fifo_sizes.h"
#include "exec/gpu/proxy/jobs.h"

#define CONNECTING_SECONDS 1e-4 /* between two tries */
#define IDLE_SECONDS 60.0

enum link_state {
    UNWANTED,
    CONNECTING,
    CONNECTED,
};

/** It is mailed, too, as the receiver of the mail sees the link. */
struct link_name {
    int32_t peer, traffic, sends;
};

struct unfinished_link {
    struct link_name name;
    double since;
};

struct weft_connector {
    struct weft_comm *comm;
    const struct weft_fifos *fifos;
    pthread_t thread;
    WEFT_ARRAY(struct unfinished_link) unfinished; /* the thread's own */

    /* No net is called with the lock. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_stopping, has_ended;
    const struct weft_task *task; /* with its program, while a caller waits */
    const struct weft_kept_program *program;

    _Atomic uint8_t states[]; /* enum link_state, by peer, traffic and direction */
};

static _Atomic uint8_t *state_of(struct weft_connector *self, struct link_name name)
{
    return &self->states[(name.peer * WEFT_GPU_TRAFFICS + name.traffic) * 2 + name.sends];
}

static struct weft_link *link_of(const struct weft_connector *self, struct link_name name)
{
    return weft_link_to(self->comm, name.peer, (enum weft_traffic)name.traffic, name.sends);
}

static bool may_wait_for_gpu(const struct weft_comm *comm, const struct weft_fifos *fifos, int peer)
{
    return peer != comm->layout.rank && fifos->peers[peer].path == WEFT_PATH_NET &&
           weft_net_between(comm, peer)->ops.net.waits_for_gpu;
}

static struct link_name name_for(const struct weft_task *task,
                                 const struct weft_net_operand *operand)
{
    return (struct link_name){ operand->peer, (int32_t)weft_traffic_of(task), operand->sends };
}

/* The memory that the operand's messages leave from or arrive in. It is empty if they are. */
static struct weft_span memory_of(const struct weft_task *task,
                                  const struct weft_net_operand *operand)
{
    size_t bytes = operand->instruction.count * operand->instruction.size;
    bool is_in_slot = operand->place == WEFT_IN_SLOT;
    uintptr_t address = is_in_slot ? operand->fifo.slots : weft_net_address(operand, &task->call);

    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (struct weft_span){ (const void *)address, bytes && is_in_slot ? 1 : bytes };
}

/* The caller's side */

static bool is_ready(struct weft_connector *self, const struct weft_task *task,
                     const struct weft_net_operand *operand)
{
    struct weft_span memory = memory_of(task, operand);

    if (*state_of(self, name_for(task, operand)) != CONNECTED)
        return false;
    const struct weft_link *link = link_of(self, name_for(task, operand));
    for (int i = 0; i < link->nrails; i++)
        if (!weft_mr_is_ready(link->mr_cache, link->rails[i].connection, memory.data, memory.bytes))
            return false;
    return true;
}

static bool has_all(struct weft_connector *self, const struct weft_task *task,
                    const struct weft_kept_program *program)
{
    for (size_t i = 0; i < program->net_count; i++)
        if (may_wait_for_gpu(self->comm, self->fifos, program->net[i].peer) &&
            !is_ready(self, task, &program->net[i]))
            return false;
    return true;
}

weft_status weft_connect_program(struct weft_connector *self, const struct weft_task *task,
                                 const struct weft_kept_program *program)
{
    if (!self)
        return WEFT_OK;
    pthread_mutex_lock(&self->lock);
    if (!self->has_ended && !has_all(self, task, program)) {
        self->task = task;
        self->program = program;
        weft_control_wake(self->comm->control);
        while (self->task && !self->has_ended)
            pthread_cond_wait(&self->changed, &self->lock);
        self->task = NULL;
    }
    bool has_ended = self->has_ended;
    pthread_mutex_unlock(&self->lock);
    return has_ended ? weft_comm_raise(self->comm) : WEFT_OK;
}

/* The thread's side */

static weft_status want(struct weft_connector *self, struct link_name name, bool tells_peer)
{
    struct link_name theirs = { self->comm->layout.rank, name.traffic, !name.sends };

    if (*state_of(self, name) != UNWANTED)
        return WEFT_OK;
    if (!link_of(self, name) || !WEFT_RESERVE(self->unfinished, 1))
        return weft_fail_memory();
    self->unfinished.items[self->unfinished.count++] = (struct unfinished_link){ name, weft_now() };
    *state_of(self, name) = CONNECTING;
    return tells_peer ? weft_control_send(self->comm->control, name.peer, WEFT_FRAME_MAIL,
                                          WEFT_TAG_CONNECT, &theirs, sizeof(theirs))
                      : WEFT_OK;
}

static weft_status take_requests(struct weft_connector *self)
{
    struct weft_control *control = self->comm->control;
    weft_status status = WEFT_OK;
    struct link_name name;

    for (int peer;
         status == WEFT_OK && (peer = weft_control_sender_of(control, WEFT_TAG_CONNECT)) >= 0;) {
        status = weft_control_take(control, peer, WEFT_TAG_CONNECT, &name, sizeof(name));
        if (status != WEFT_OK)
            return status;
        if (name.peer != peer || (uint32_t)name.traffic >= WEFT_GPU_TRAFFICS ||
            (uint32_t)name.sends > 1 || !may_wait_for_gpu(self->comm, self->fifos, peer))
            return weft_fail(WEFT_INTERNAL_ERROR, 0, "rank %d asks for a link that cannot be",
                             peer);
        status = want(self, name, false);
    }
    return status;
}

/* WEFT_IN_PROGRESS while the peer may yet do its part. */
static weft_status try_to_connect(struct weft_connector *self, struct unfinished_link unfinished)
{
    struct weft_comm *comm = self->comm;
    struct weft_link *link = link_of(self, unfinished.name);
    double timeout = comm->runtime->core.init_timeout;
    weft_status status = WEFT_OK;
    char text[WEFT_MESSAGE_BYTES];

    while (link->connected < link->nrails && status == WEFT_OK)
        status = weft_link_connect(comm, link);
    if (status == WEFT_IN_PROGRESS &&
        weft_is_gone(weft_control_presence(comm->control, link->peer))) {
        weft_control_describe(comm->control, link->peer, text);
        status = weft_fail(WEFT_REMOTE_ERROR, 0, "%s", text);
    }
    if (status == WEFT_IN_PROGRESS && timeout > 0 && weft_now() - unfinished.since > timeout)
        status = weft_fail(WEFT_TIMEOUT, 0,
                           "no connection after %g s; check the network, or raise init_timeout",
                           timeout);
    return status == WEFT_OK || status == WEFT_IN_PROGRESS ? status : weft_link_blame(link, status);
}

static weft_status connect_links(struct weft_connector *self)
{
    for (size_t i = 0; i < self->unfinished.count;) {
        struct unfinished_link *each = &self->unfinished.items[i];
        weft_status status = try_to_connect(self, *each);
        if (status == WEFT_IN_PROGRESS) {
            i++;
            continue;
        }
        if (status != WEFT_OK)
            return status;
        *state_of(self, each->name) = CONNECTED;
        *each = self->unfinished.items[--self->unfinished.count];
    }
    return WEFT_OK;
}

/* WEFT_IN_PROGRESS while some link is not connected. */
static weft_status prepare(struct weft_connector *self, const struct weft_task *task,
                           const struct weft_kept_program *program)
{
    weft_status outcome = WEFT_OK;

    for (size_t i = 0; i < program->net_count; i++) {
        struct link_name name = name_for(task, &program->net[i]);
        struct weft_span memory = memory_of(task, &program->net[i]);
        if (!may_wait_for_gpu(self->comm, self->fifos, name.peer))
            continue;
        weft_status status = want(self, name, true);
        if (status != WEFT_OK)
            return status;
        if (*state_of(self, name) != CONNECTED) {
            outcome = WEFT_IN_PROGRESS;
            continue;
        }
        const struct weft_link *link = link_of(self, name);
        for (int rail = 0; rail < link->nrails; rail++)
            weft_mr_prepare(link->mr_cache, &link->net->ops.net, link->rails[rail].connection,
                            memory.data, memory.bytes);
    }
    return outcome;
}

/* WEFT_IN_PROGRESS once it is told to stop. */
static weft_status serve_once(struct weft_connector *self)
{
    uint64_t events = weft_control_events(self->comm->control);

    pthread_mutex_lock(&self->lock);
    const struct weft_task *task = self->task;
    bool is_stopping = self->is_stopping;
    pthread_mutex_unlock(&self->lock);
    if (is_stopping || weft_comm_has_failed(self->comm))
        return WEFT_IN_PROGRESS;

    weft_status status = take_requests(self);
    if (status == WEFT_OK)
        status = connect_links(self);
    if (status == WEFT_OK && task)
        status = prepare(self, task, self->program);
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return status;
    if (status == WEFT_OK && task) {
        pthread_mutex_lock(&self->lock);
        self->task = NULL;
        pthread_cond_signal(&self->changed);
        pthread_mutex_unlock(&self->lock);
    }
    weft_control_wait(self->comm->control, events,
                      self->unfinished.count ? CONNECTING_SECONDS : IDLE_SECONDS);
    return WEFT_OK;
}

static void *serve(void *argument)
{
    struct weft_connector *self = argument;

    weft_status status = self->comm->accel.gpu->bind_thread(self->comm->accel.context);
    while (status == WEFT_OK)
        status = serve_once(self);
    if (status != WEFT_IN_PROGRESS)
        weft_comm_fail(self->comm, status);
    pthread_mutex_lock(&self->lock);
    self->has_ended = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

weft_status weft_connector_start(struct weft_comm *comm, const struct weft_fifos *fifos,
                                 struct weft_connector **connector)
{
    size_t links = (size_t)comm->layout.nranks * WEFT_GPU_TRAFFICS * 2;
    int peer = 0;

    *connector = NULL;
    while (peer < comm->layout.nranks && !may_wait_for_gpu(comm, fifos, peer))
        peer++;
    if (peer == comm->layout.nranks)
        return WEFT_OK;
    struct weft_connector *self = calloc(1, sizeof(*self) + links * sizeof(*self->states));
    if (!self)
        return weft_fail_memory();
    self->comm = comm;
    self->fifos = fifos;
    weft_status status = weft_thread_start(&self->thread, "weft-connector", serve, self);
    if (status == WEFT_OK)
        *connector = self;
    else
        free(self);
    return status;
}

void weft_connector_stop(struct weft_connector *self)
{
    if (!self || self->is_stopping)
        return;
    pthread_mutex_lock(&self->lock);
    self->is_stopping = true;
    pthread_mutex_unlock(&self->lock);
    weft_control_wake(self->comm->control);
    pthread_join(self->thread, NULL);
}

void weft_connector_free(struct weft_connector *self)
{
    if (!self)
        return;
    weft_connector_stop(self);
    free(self->unfinished.items);
    free(self);
}
