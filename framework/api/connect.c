#include "api/connect.h"

#include <stdio.h>

#include "base/clock.h"
#include "comm/agree.h"
#include "diagnosis/status_page.h"
#include "exec_gpu/executor.h"
#include "transfer/link.h"
#include "transfer/window.h"
#include "wireup/id.h"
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

static size_t answer_from_history(void *owner, const void *question, size_t bytes,
                                  char answer[WEFT_ANSWER_BYTES])
{
    const struct weft_comm *comm = owner;
    struct weft_history_answer reply = { .latest = comm->status_page->history.latest };

    if (bytes == sizeof(reply.asked))
        memcpy(&reply.asked, question, bytes);
    if (!weft_history_find(&comm->status_page->history, reply.asked, &reply.record))
        reply.record.sequence = 0;
    memcpy(answer, &reply, sizeof(reply));
    return sizeof(reply);
}

weft_status weft_comm_open_components(struct weft_comm *comm, const char *settings, int device)
{
    weft_status status = weft_runtime_load(settings, &comm->runtime);
    if (status == WEFT_OK)
        status = weft_runtime_find_interfaces(comm->runtime);
    if (status == WEFT_OK)
        status = weft_runtime_open_accel(comm->runtime, device, &comm->accel);
    for (enum weft_kind kind = WEFT_KIND_ACCEL + 1; kind < WEFT_KINDS && status == WEFT_OK;
         kind++) {
        weft_runtime_open(comm->runtime, kind);
        status = weft_runtime_require(comm->runtime, kind);
    }
    if (status != WEFT_OK)
        return status;
    comm->accel_properties.size = sizeof(comm->accel_properties);
    comm->accel->ops.accel.properties(comm->accel->context, &comm->accel_properties);
    return WEFT_OK;
}

weft_status weft_comm_meet(struct weft_comm *comm)
{
    char nothing = 0;
    return weft_wireup_all_gather(&comm->wireup, &nothing, &nothing, 0);
}

static weft_status attach_colls(struct weft_comm *comm)
{
    struct weft_module *module;
    size_t cursor = 0;

    while ((module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor))) {
        if (module->ops.coll.plan)
            continue;
        weft_status status = module->ops.coll.attach(module->context, &comm->team,
                                                     &comm->accel->ops.accel, comm->accel->context);
        if (status != WEFT_OK && weft_error_status(&comm->health.failure) == WEFT_OK)
            weft_while(status, "cannot set up %s (WEFT_COLL=^%s does without it)", module->name,
                       module->name);
        if (status != WEFT_OK)
            return status;
    }
    return WEFT_OK;
}

weft_status weft_comm_take_id(struct weft_comm *comm, const weft_unique_id *id, int rank,
                              int nranks)
{
    struct weft_wireup *wireup = &comm->wireup;

    comm->layout = (struct weft_layout){ .size = sizeof(comm->layout), rank, nranks };
    comm->team =
        (struct weft_team){ sizeof(comm->team), &comm->layout, team_all_gather, team_pause };
    wireup->setup = (struct weft_control_setup){ .rank = rank,
                                                 .nranks = nranks,
                                                 .health = &comm->health,
                                                 .answer = answer_from_history,
                                                 .owner = comm };
    weft_status status = weft_id_read(id, &wireup->id);
    if (status == WEFT_OK && wireup->id.opened_by_rank_0 && rank == 0)
        status = weft_rendezvous_open(&wireup->id.rendezvous);
    return status;
}

weft_status weft_comm_connect(struct weft_comm *comm)
{
    struct weft_wireup *wireup = &comm->wireup;

    wireup->timeout = comm->runtime->core.init_timeout;
    weft_status status = weft_status_page_open(comm);
    if (status == WEFT_OK)
        status = weft_wireup_join(wireup, comm->runtime->interfaces,
                                  comm->runtime->services.interface_count);
    comm->control = wireup->control;
    if (status == WEFT_OK)
        status = weft_agree(comm, wireup);
    if (status == WEFT_OK)
        status = weft_links_create(comm);
    if (status == WEFT_OK)
        status = weft_comm_meet(comm);
    if (status == WEFT_OK && !comm->layout.host_memory)
        status = comm->accel->ops.accel.meet_peers(comm->accel->context, &comm->team);
    comm->accel->ops.accel.properties(comm->accel->context, &comm->accel_properties);
    if (status == WEFT_OK && !comm->layout.host_memory)
        status = weft_gpu_find_paths(comm);
    return status == WEFT_OK ? attach_colls(comm) : status;
}

void weft_comm_clear(struct weft_comm *comm)
{
    weft_control_close(comm->control);
    weft_links_free(comm);
    weft_status_page_close(comm);
    weft_runtime_free(comm->runtime);
    free(comm->table.choices.items);
    free(comm->host_of);
    free(comm->process_of);
    free(comm->nets_of);
    free(comm->placement);
}
