/* The calls of weft/moe.h. */
#include "api/moe.h"

#include <sys/param.h>

#include "api/attach.h"
#include "api/connect.h"
#include "api/group.h"
#include "base/clock.h"
#include "select/table.h"

#define POLL_SECONDS 100e-6
#define LAST_READ_SECONDS 30.0

/* Copy a structure of the caller's that begins with its size, and may be of another release. */
static weft_status take(void *to, size_t bytes, const void *from, const char *name)
{
    size_t size = from ? *(const size_t *)from : 0;

    if (size < sizeof(size))
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "%s is NULL, or its size is not set", name);
    memcpy(to, from, MIN(size, bytes));
    return WEFT_OK;
}

/* Creation */

static weft_status agree_on_config(struct weft_comm *comm, const struct weft_moe_config *config)
{
    static const char *const names[] = { "hidden", "max_tokens", "experts",
                                         "top_k",  "buffers",    "type" };
    const size_t own[] = { config->hidden,        config->max_tokens,      (size_t)config->experts,
                           (size_t)config->top_k, (size_t)config->buffers, config->type };
    size_t count = (size_t)comm->layout.nranks * WEFT_LENGTH(own);
    size_t *all = calloc(count, sizeof(*all));

    if (!all)
        return weft_fail_memory();
    weft_status status = weft_wireup_all_gather(&comm->wireup, own, all, sizeof(own));
    for (size_t i = 0; status == WEFT_OK && i < count; i++) {
        size_t field = i % WEFT_LENGTH(own);
        if (all[i] != all[field])
            status = weft_fail(WEFT_INVALID_USAGE, 0,
                               "an exchange's %s is %zu on rank 0 and %zu on rank %zu; give all "
                               "ranks the same config",
                               names[field], all[field], all[i], i / WEFT_LENGTH(own));
    }
    free(all);
    return status;
}

static const struct weft_choice *find_server(const struct weft_comm *comm, weft_datatype type)
{
    const struct weft_call call = { .op_class = WEFT_CLASS_DISPATCH, .type = type };
    const struct weft_choice *choice =
        weft_table_find(comm->table, &(struct weft_query){ .call = &call });

    return choice && choice->module->ops.coll.open_exchange ? choice : NULL;
}

static weft_status open_exchange(struct weft_moe *moe)
{
    struct weft_comm *comm = moe->comm;
    uint64_t before = weft_comm_reserved_bytes(comm);

    moe->choice = find_server(comm, moe->config.type);
    if (!moe->choice)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "no component serves dispatch and combine any more");
    struct weft_module *module = moe->choice->module;
    weft_wireup_resume(&comm->wireup, false);
    weft_status status = agree_on_config(comm, &moe->config);
    if (status == WEFT_OK)
        status = weft_attach_module(comm, module);
    if (status == WEFT_OK)
        status = module->ops.coll.open_exchange(module->context, moe->choice->offer.algorithm,
                                                &moe->config, &moe->properties, &moe->state);
    if (status == WEFT_OK)
        status = weft_serve_open_channels(comm);
    comm->handle->persistent_bytes += weft_comm_reserved_bytes(comm) - before;
    return status == WEFT_OK ? weft_comm_meet(comm) : status;
}

static weft_status run_create(struct weft_async_job *job)
{
    struct weft_comm *comm = job->comm;

    if (weft_comm_has_failed(comm))
        return weft_comm_raise(comm);
    struct weft_moe *moe = calloc(1, sizeof(*moe));
    weft_status status = moe ? WEFT_OK : weft_fail_memory();
    if (moe) {
        *moe = (struct weft_moe){ .comm = comm,
                                  .comm_hash = weft_comm_hash(comm),
                                  .config = job->exchange.config,
                                  .properties.size = sizeof(moe->properties) };
        status = open_exchange(moe);
    }
    if (!moe || status != WEFT_OK) {
        free(moe);
        weft_control_fail(comm->control, status); /* or the others would wait for this rank */
        return status;
    }
    weft_list_append(&comm->handle->exchanges, &moe->among_exchanges);
    *job->exchange.result = moe;
    return WEFT_OK;
}

weft_status weft_moe_create(weft_comm *comm, const struct weft_moe_config *config, weft_moe **moe)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    struct weft_async_job job = {
        .run = run_create, .call = "weft_moe_create", .comm = comm, .exchange.result = moe
    };

    if (!comm || !moe)
        return weft_refuse(weft_report_null(__func__, "comm or moe"));
    *moe = NULL;
    weft_status status = weft_comm_check_ready(comm);
    if (status != WEFT_OK)
        return weft_refuse(status);
    status = take(&job.exchange.config, sizeof(*config), config, "config");
    if (status == WEFT_OK)
        status = weft_moe_check_config(&job.exchange.config, comm->layout.nranks);
    if (status == WEFT_OK && !find_server(comm, job.exchange.config.type))
        status = weft_fail(WEFT_INVALID_USAGE, 0,
                           "no component serves dispatch and combine on %s; see `weft info`",
                           comm->layout.arch);
    return status == WEFT_OK ? weft_submit_job(&job, NULL)
                             : weft_refuse(weft_while(status, "%s", __func__));
}

/* Destruction */

static bool has_live_comm(const struct weft_moe *moe)
{
    return moe->comm->generation == weft_process_generation &&
           weft_comm_hash(moe->comm) == moe->comm_hash;
}

static bool is_healthy(struct weft_comm *comm)
{
    return !weft_comm_has_failed(comm) && weft_error_status(&comm->health.loss) == WEFT_OK;
}

/* If peers never finish reading it, its memory stays until the communicator is freed. */
static void close_exchange(struct weft_moe *moe)
{
    struct weft_comm *comm = moe->comm;
    const struct weft_module *module = moe->choice->module;
    uint64_t before = weft_comm_reserved_bytes(comm);
    double until = weft_now() + LAST_READ_SECONDS;

    while (is_healthy(comm) &&
           module->ops.coll.close_exchange(module->context, moe->state) == WEFT_IN_PROGRESS &&
           weft_now() < until)
        weft_sleep(POLL_SECONDS);
    comm->handle->persistent_bytes -= before - weft_comm_reserved_bytes(comm);
    weft_list_remove(&comm->handle->exchanges, &moe->among_exchanges);
}

void weft_moe_close_all(struct weft_comm *comm)
{
    struct weft_moe *moe;

    while ((moe = WEFT_FIRST(&comm->handle->exchanges, struct weft_moe, among_exchanges)))
        close_exchange(moe);
}

static weft_status run_destroy(struct weft_async_job *job)
{
    job->comm->executor->drain(job->comm);
    close_exchange(job->exchange.moe);
    free(job->exchange.moe);
    return WEFT_OK;
}

weft_status weft_moe_destroy(weft_moe *moe)
{
    if (!moe)
        return WEFT_OK;
    WEFT_HOLD_UNTIL_RETURN(moe->comm);
    if (!has_live_comm(moe)) {
        free(moe);
        return WEFT_OK;
    }
    for (int buffer = 0; buffer < moe->config.buffers && is_healthy(moe->comm); buffer++)
        if (moe->unreceived[buffer].sends)
            return weft_refuse(weft_fail(WEFT_INVALID_USAGE, 0,
                                         "%s: buffer %d has a call in flight; receive it first",
                                         __func__, buffer));
    return weft_submit_job(
        &(struct weft_async_job){ .run = run_destroy, .comm = moe->comm, .exchange.moe = moe },
        NULL);
}

/* Calls */

static weft_status check_usable(const struct weft_moe *moe)
{
    if (!moe)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "the exchange is NULL");
    if (!has_live_comm(moe))
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "the exchange's communicator has been destroyed, or is another process's");
    return weft_comm_check_ready(moe->comm);
}

weft_status weft_moe_get_properties(weft_moe *moe, struct weft_moe_properties *properties)
{
    if (!moe || !properties || properties->size < sizeof(properties->size))
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0,
                                     "%s: give an exchange, and properties whose size is set",
                                     __func__));
    struct weft_moe_properties all = moe->properties;
    all.size = properties->size;
    memcpy(properties, &all, MIN(all.size, sizeof(all)));
    return WEFT_OK;
}

static weft_status submit(struct weft_moe *moe, enum weft_op_class op_class, int buffer,
                          struct weft_moe_arguments arguments, weft_stream stream)
{
    bool dispatches = op_class == WEFT_CLASS_DISPATCH;
    struct weft_task task = {
        .comm = moe->comm,
        .call = { .op_class = op_class,
                  .type = moe->config.type,
                  .count = dispatches ? arguments.dispatch.count : arguments.combine.count,
                  .peer = -1,
                  .moe = &arguments },
        .choice = moe->choice,
        .stream = stream,
    };

    arguments.exchange = moe->state;
    weft_status status = weft_submit_task(&task);
    if (status != WEFT_OK && status != WEFT_IN_PROGRESS)
        return status;
    moe->unreceived_class[buffer] = op_class;
    moe->unreceived[buffer] = arguments;
    moe->unreceived[buffer].sends = !arguments.receives;
    return status;
}

weft_status weft_moe_dispatch(weft_moe *moe, const struct weft_moe_dispatch *dispatch,
                              weft_stream stream)
{
    WEFT_HOLD_UNTIL_RETURN(moe ? moe->comm : NULL);
    struct weft_moe_arguments arguments = { .sends = true, .dispatch = { 0 } };

    weft_status status = check_usable(moe);
    if (!moe || status != WEFT_OK)
        return weft_refuse(status);
    status = take(&arguments.dispatch, sizeof(*dispatch), dispatch, "dispatch");
    if (status == WEFT_OK)
        status = weft_moe_check_dispatch(moe, &arguments.dispatch, stream);
    if (status != WEFT_OK)
        return weft_refuse(weft_while(status, "%s", __func__));
    arguments.receives = !arguments.dispatch.send_only;
    return submit(moe, WEFT_CLASS_DISPATCH, arguments.dispatch.buffer, arguments, stream);
}

weft_status weft_moe_combine(weft_moe *moe, const struct weft_moe_combine *combine,
                             weft_stream stream)
{
    WEFT_HOLD_UNTIL_RETURN(moe ? moe->comm : NULL);
    struct weft_moe_arguments arguments = { .sends = true, .combine = { 0 } };

    weft_status status = check_usable(moe);
    if (!moe || status != WEFT_OK)
        return weft_refuse(status);
    status = take(&arguments.combine, sizeof(*combine), combine, "combine");
    if (status == WEFT_OK)
        status = weft_moe_check_combine(moe, &arguments.combine, stream);
    if (status != WEFT_OK)
        return weft_refuse(weft_while(status, "%s", __func__));
    arguments.receives = !arguments.combine.send_only;
    return submit(moe, WEFT_CLASS_COMBINE, arguments.combine.buffer, arguments, stream);
}

weft_status weft_moe_receive(weft_moe *moe, int buffer, weft_stream stream)
{
    WEFT_HOLD_UNTIL_RETURN(moe ? moe->comm : NULL);

    weft_status status = check_usable(moe);
    if (!moe || status != WEFT_OK)
        return weft_refuse(status);
    if (buffer < 0 || buffer >= moe->config.buffers || !moe->unreceived[buffer].sends)
        return weft_refuse(weft_fail(WEFT_INVALID_USAGE, 0,
                                     "%s: buffer %d has no call in flight; make one with send_only",
                                     __func__, buffer));
    struct weft_moe_arguments arguments = moe->unreceived[buffer];
    arguments.sends = false;
    arguments.receives = true;
    return submit(moe, moe->unreceived_class[buffer], buffer, arguments, stream);
}
