#include "api/connect.h"

#include <stdio.h>

#include "api/attach.h"
#include "api/handle.h"
#include "base/clock.h"
#include "comm/agree.h"
#include "diagnosis/peer_state.h"
#include "diagnosis/responder.h"
#include "diagnosis/status_page.h"
#include "exec/executor.h"
#include "select/algorithm_list.h"
#include "select/table.h"
#include "transfer/link.h"
#include "wireup/id.h"
#include "wireup/release.h"
#include "wireup/rendezvous.h"

#define PAUSE_SECONDS 50e-6

static struct weft_wireup *wireup_of(struct weft_team *team)
{
    return &((struct weft_comm *)((char *)team - offsetof(struct weft_comm, team)))->wireup;
}

static weft_status team_all_gather(struct weft_team *team, const void *mine, void *all,
                                   size_t bytes)
{
    return weft_wireup_all_gather(wireup_of(team), mine, all, bytes);
}

static weft_status team_pause(struct weft_team *team)
{
    weft_sleep(PAUSE_SECONDS);
    return weft_wireup_check(wireup_of(team));
}

weft_status weft_comm_open_what_works(struct weft_comm *comm, const char *settings, int device)
{
    weft_status status = weft_runtime_load(settings, &comm->runtime);
    if (status != WEFT_OK)
        return status;
    comm->runtime->services.min_blocks = comm->handle ? comm->handle->config.min_blocks : 0;
    comm->runtime->services.max_blocks = comm->handle ? comm->handle->config.max_blocks : 0;
    status = weft_runtime_find_interfaces(comm->runtime);
    if (status == WEFT_OK)
        status = weft_runtime_open_accel(comm->runtime, device, &comm->accel_module);
    for (enum weft_kind kind = WEFT_KIND_ACCEL + 1; kind < WEFT_KINDS && status == WEFT_OK; kind++)
        weft_runtime_open(comm->runtime, kind);
    return status;
}

weft_status weft_comm_require_components(struct weft_comm *comm)
{
    weft_status status = WEFT_OK;

    for (enum weft_kind kind = WEFT_KIND_ACCEL + 1; kind < WEFT_KINDS && status == WEFT_OK; kind++)
        status = weft_runtime_require(comm->runtime, kind);
    if (status == WEFT_OK)
        status = weft_algorithms_check_setting(comm->runtime);
    if (status != WEFT_OK)
        return status;
    const struct weft_module *accel = comm->accel_module;
    comm->accel = (struct weft_accel){ .name = accel->name,
                                       .context = accel->context,
                                       .memory = accel->ops.accel.memory,
                                       .cpu = accel->ops.accel.cpu,
                                       .gpu = accel->ops.accel.gpu };
    weft_comm_read_accel_properties(comm);
    return WEFT_OK;
}

weft_status weft_comm_open_components(struct weft_comm *comm, const char *settings, int device)
{
    weft_status status = weft_comm_open_what_works(comm, settings, device);
    return status == WEFT_OK ? weft_comm_require_components(comm) : status;
}

weft_status weft_comm_meet(struct weft_comm *comm)
{
    char nothing = 0;
    return weft_wireup_all_gather(&comm->wireup, &nothing, &nothing, 0);
}

void weft_comm_take_rank(struct weft_comm *comm, int rank, int nranks)
{
    struct weft_control_setup *setup = &comm->wireup.setup;

    comm->layout = (struct weft_layout){ .size = sizeof(comm->layout), rank, nranks };
    comm->team =
        (struct weft_team){ sizeof(comm->team), &comm->layout, team_all_gather, team_pause };
    *setup = (struct weft_control_setup){ .rank = rank,
                                          .nranks = nranks,
                                          .host_timeout = setup->host_timeout,
                                          .health = &comm->health,
                                          .answer = weft_respond,
                                          .tick = weft_respond_to_tick,
                                          .owner = comm };
}

weft_status weft_comm_take_id(struct weft_comm *comm, const weft_unique_id *id)
{
    struct weft_id read;

    weft_status status = weft_id_read(id, &read);
    if (status == WEFT_OK && read.opened_by_rank_0 && comm->layout.rank == 0)
        status = weft_rendezvous_open(&read.rendezvous, read.first_release_mark);
    if (status != WEFT_OK)
        return status;
    comm->wireup.id = read; /* even that of another release, whose rendezvous must hear of it */
    return read.release == WEFT_VERSION_CODE
               ? WEFT_OK
               : weft_fail_mixed("the process that made the id", read.release);
}

weft_status weft_comm_prepare(struct weft_comm *comm)
{
    const struct weft_core_config *config = &comm->runtime->core;
    struct weft_wireup *wireup = &comm->wireup;

    wireup->timeout = config->init_timeout;
    wireup->call_timeout = config->call_timeout;
    wireup->warning = config->stall_warning;
    wireup->setup.host_timeout = config->host_timeout;
    comm->peer_states = calloc((size_t)comm->layout.nranks, sizeof(*comm->peer_states));
    weft_status status = comm->peer_states ? weft_status_page_open(comm) : weft_fail_memory();
    if (status == WEFT_OK)
        wireup->waiting = comm->status_page->waiting;
    return status;
}

weft_status weft_comm_join(struct weft_comm *comm)
{
    weft_status status = weft_wireup_listen(&comm->wireup, comm->runtime->interfaces,
                                            comm->runtime->services.interface_count);
    return status == WEFT_OK ? weft_wireup_join(&comm->wireup) : status;
}

weft_status weft_comm_connect(struct weft_comm *comm)
{
    weft_status status = weft_agree(comm, &comm->wireup);
    if (status == WEFT_OK)
        status = weft_links_create(comm);
    if (status == WEFT_OK)
        status = weft_comm_meet(comm);
    if (status == WEFT_OK) {
        comm->executor = comm->accel.gpu ? &weft_gpu_executor : &weft_host_executor;
        status = comm->executor->open(comm);
    }
    if (status == WEFT_OK)
        status = weft_table_agree(comm);
    return status == WEFT_OK ? weft_attach_components(comm) : status;
}

void weft_comm_clear(struct weft_comm *comm)
{
    weft_wireup_clear(&comm->wireup);
    weft_status_page_close(comm);
    weft_runtime_free(comm->runtime);
    free(comm->peer_states);
    weft_table_free(comm->table);
    free(comm->host_of);
    free(comm->process_of);
    free(comm->nets_of);
    free(comm->placement);
}
