/* The calls of weft/own_kernels.h. */
#include <weft/extension.h>
#include <weft/own_kernels.h>

#include "api/attach.h"
#include "api/group.h"
#include "diagnosis/reports.h"
#include "transfer/channel.h"

#define CHANNEL (WEFT_MAX_CHANNELS - 1) /* the components take theirs from 0 on */

_Static_assert(WEFT_DEVICE_CLASS_PUT == WEFT_CLASS_PUT &&
                   WEFT_DEVICE_CLASS_WAIT == WEFT_CLASS_WAIT_SIGNAL,
               "kernels report these");

struct weft_own_kernels {
    struct weft_comm *comm;
    struct weft_channel *channel;
    struct weft_device_comm shown;
};

static weft_status describe_window(const struct weft_own_kernels *self, struct weft_window *window,
                                   struct weft_device_window *shown)
{
    int nranks = self->comm->layout.nranks;
    struct weft_device_peer *peers = calloc((size_t)nranks, sizeof(*peers));

    if (!peers)
        return weft_fail_memory();
    for (int rank = 0; rank < nranks; rank++) {
        const struct weft_window_peer *peer = &window->peers[rank];
        peers[rank] = (struct weft_device_peer){
            .here = peer->here,
            .bytes = peer->bytes,
            .has_mapped_ours = peer->there != 0,
            .nics_read_ours =
                !peer->here &&
                self->channel->reaches(self->channel, rank, window->buffer, window->bytes, true),
        };
    }
    *shown = (struct weft_device_window){ .buffer = window->buffer,
                                          .bytes = window->bytes,
                                          .number = window->number };
    weft_status status = weft_window_upload_once(window, peers, (size_t)nranks * sizeof(*peers),
                                                 (const void **)&shown->peers);
    free(peers);
    return status;
}

static void close_own_kernels(void *argument)
{
    struct weft_own_kernels *self = argument;

    weft_reports_remove(self->comm, self);
    weft_windows_release(self->comm, self);
    free(self);
}

static weft_status open_own_kernels(struct weft_own_kernels *self)
{
    struct weft_comm *comm = self->comm;
    struct weft_device_comm *shown = &self->shown;
    size_t counters_bytes =
        (size_t)comm->layout.nranks * WEFT_DEVICE_COUNTERS * sizeof(struct weft_device_counter);
    struct weft_reservation reservation = { .owner = self,
                                            .team = &comm->team,
                                            .bytes = counters_bytes +
                                                     WEFT_DEVICE_STAGES * sizeof(uint64_t),
                                            .reach = weft_reach_of_applications(comm) };
    struct weft_window *counters;

    weft_status status = weft_reports_add(comm, self, WEFT_DEVICE_REPORTS, NULL, &shown->reports);
    if (status == WEFT_OK)
        status = weft_channel_open(comm, CHANNEL,
                                   (size_t)WEFT_DEVICE_STAGES * 2 * WEFT_DEVICE_HALF_STAGE_BYTES,
                                   WEFT_DEVICE_COUNTERS, &self->channel);
    if (status == WEFT_OK)
        status = weft_window_reserve(comm, reservation, &counters);
    if (status == WEFT_OK)
        status = describe_window(self, counters, &shown->counters);
    if (status != WEFT_OK)
        return status;
    shown->rank = comm->layout.rank;
    shown->nranks = comm->layout.nranks;
    shown->maps_all = counters->is_mapped_by_all;
    shown->stage_locks = (uint64_t *)((char *)shown->counters.buffer + counters_bytes);
    shown->stages = self->channel->staging;
    shown->delivered = self->channel->signals;
    shown->channel = self->channel->for_kernels;
    shown->watchdog = (struct weft_watchdog){ comm->accel.properties.abort_flag,
                                              comm->accel.properties.spin_limit };
    comm->memory->own_kernels = self;
    return WEFT_OK;
}

static weft_status add_own_kernels(struct weft_comm *comm)
{
    weft_wireup_resume(&comm->wireup, false);
    weft_status status = weft_attach_one_sided(comm);
    if (status != WEFT_OK)
        return status;
    if (comm->channels && comm->channels->all[CHANNEL])
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "kernels need the last of the %d channels, which a coll component "
                         "has; leave one out with coll.select",
                         WEFT_MAX_CHANNELS);
    struct weft_own_kernels *self = calloc(1, sizeof(*self));
    if (!self || weft_comm_at_close(comm, close_own_kernels, self) != WEFT_OK) {
        free(self);
        return weft_fail_memory();
    }
    self->comm = comm;
    uint64_t before = weft_comm_reserved_bytes(comm);
    status = open_own_kernels(self);
    comm->handle->persistent_bytes += weft_comm_reserved_bytes(comm) - before;
    return status;
}

static weft_status run_for_kernels(struct weft_async_job *job)
{
    struct weft_comm *comm = job->comm;

    if (weft_comm_has_failed(comm))
        return weft_comm_raise(comm);
    weft_status status = comm->memory->own_kernels ? WEFT_OK : add_own_kernels(comm);
    if (status == WEFT_OK && comm->memory->own_kernels)
        *(struct weft_device_comm *)job->turn_argument = comm->memory->own_kernels->shown;
    else
        weft_control_fail(comm->control, status); /* or the others would wait for this rank */
    return status;
}

static weft_status check_on_gpu(const char *call, struct weft_comm *comm, bool has_pointers)
{
    if (!comm || !has_pointers)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "%s: an argument is NULL", call);
    weft_status status = weft_comm_check_made(comm);
    if (status != WEFT_OK || comm->accel.gpu)
        return status;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "%s: the communicator is on the host, which runs no kernels; give it a GPU",
                     call);
}

weft_status weft_comm_for_kernels(weft_comm *comm, struct weft_device_comm *device_comm)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_status status = check_on_gpu(__func__, comm, device_comm != NULL);
    struct weft_async_job job = {
        .run = run_for_kernels, .call = __func__, .comm = comm, .turn_argument = device_comm
    };
    return status == WEFT_OK ? weft_submit_job(&job, NULL) : weft_refuse(status);
}

weft_status weft_window_for_kernels(weft_window *window, struct weft_device_window *device_window)
{
    struct weft_comm *comm = weft_window_owner(window);
    WEFT_HOLD_UNTIL_RETURN(comm);

    if (!comm)
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0,
                                     "%s: that is no window, or it has been deregistered",
                                     __func__));
    weft_status status = check_on_gpu(__func__, comm, device_window != NULL);
    if (status == WEFT_OK && !comm->memory->own_kernels)
        status = weft_fail(WEFT_INVALID_USAGE, 0, "%s: call weft_comm_for_kernels first", __func__);
    else if (status == WEFT_OK && device_window)
        status = describe_window(comm->memory->own_kernels, window, device_window);
    return weft_report(status);
}

weft_status weft_comm_load_kernel(weft_comm *comm, const struct weft_kernel_image *images,
                                  const char *name, void **kernel)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_status status = check_on_gpu(__func__, comm, images && name && kernel);

    if (status == WEFT_OK)
        status = comm->accel.gpu->load_kernel(comm->accel.context, images, name, kernel);
    return weft_report(status);
}

weft_status weft_comm_launch_kernel(weft_comm *comm, void *kernel, int blocks, const void *argument,
                                    weft_stream stream)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_status status = check_on_gpu(__func__, comm, kernel && argument);

    if (status == WEFT_OK && (blocks < 1 || weft_group_is_open()))
        status = weft_fail(WEFT_INVALID_USAGE, 0,
                           "%s takes at least one block, and cannot be in a group", __func__);
    if (status == WEFT_OK)
        status = weft_comm_check_usable(comm);
    if (status != WEFT_OK)
        return weft_refuse(status);
    const struct weft_accel *accel = &comm->accel;
    status = accel->gpu->begin(accel->context, stream);
    if (status == WEFT_OK)
        status =
            accel->gpu->launch_kernel(accel->context, kernel, blocks, (void *)argument, stream);
    if (status == WEFT_OK)
        status = accel->gpu->end(accel->context, stream);
    if (status == WEFT_OK)
        return WEFT_OK;
    weft_comm_fail(comm, status); /* the peers' kernels would wait for this one */
    return weft_comm_raise(comm);
}

weft_status weft_comm_download(weft_comm *comm, void *to, const void *from, size_t bytes)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_status status = check_on_gpu(__func__, comm, to && from);

    if (status != WEFT_OK)
        return weft_report(status);
    comm->executor->drain(comm);
    comm->executor->catch_up(comm);
    if (weft_comm_has_failed(comm))
        return weft_comm_raise(comm);
    return weft_report(comm->accel.memory->download(comm->accel.context, to, from, bytes));
}
