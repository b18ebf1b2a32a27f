#include "comm/comm.h"

#include <stdio.h>

#include "base/clock.h"
#include "comm/agree.h"
#include "comm/link.h"
#include "wireup/id.h"
#include "wireup/rendezvous.h"

#define PAUSE_SECONDS 50e-6

struct creation {
    struct weft_team team; /* first, so that the team's calls can find the rest */
    struct weft_wireup wireup;
};

static weft_status team_all_gather(struct weft_team *team, const void *mine, void *all,
                                   size_t bytes)
{
    return weft_wireup_all_gather(&((struct creation *)team)->wireup, mine, all, bytes);
}

static weft_status team_pause(struct weft_team *team)
{
    weft_sleep(PAUSE_SECONDS);
    return weft_wireup_check(&((struct creation *)team)->wireup);
}

static size_t answer_from_history(void *owner, const void *question, size_t bytes,
                                  char answer[WEFT_ANSWER_BYTES])
{
    const struct weft_comm *comm = owner;
    struct weft_history_answer reply = { .latest = comm->history.latest };

    if (bytes == sizeof(reply.asked))
        memcpy(&reply.asked, question, bytes);
    if (!weft_history_find(&comm->history, reply.asked, &reply.record))
        reply.record.sequence = 0;
    memcpy(answer, &reply, sizeof(reply));
    return sizeof(reply);
}

weft_status weft_comm_open_components(struct weft_comm *comm, const char *settings, int device)
{
    (void)device;
    weft_status status = weft_runtime_load(settings, &comm->runtime);
    if (status == WEFT_OK)
        status = weft_runtime_find_interfaces(comm->runtime);
    if (status == WEFT_OK)
        status = weft_runtime_open_accel(comm->runtime, &comm->accel);
    for (enum weft_kind kind = WEFT_KIND_ACCEL + 1; kind < WEFT_KINDS && status == WEFT_OK;
         kind++) {
        weft_runtime_open(comm->runtime, kind);
        status = weft_runtime_require(comm->runtime, kind);
    }
    return status;
}

/* No rank passes this, and so none succeeds, unless all have got this far. */
static weft_status meet(struct weft_wireup *wireup)
{
    char nothing = 0;
    return weft_wireup_all_gather(wireup, &nothing, &nothing, 0);
}

static weft_status attach_colls(struct weft_comm *comm, struct weft_team *team)
{
    struct weft_module *module;
    size_t cursor = 0;

    while ((module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor))) {
        if (module->ops.coll.plan)
            continue;
        weft_status status = module->ops.coll.attach(module->context, team, &comm->accel->ops.accel,
                                                     comm->accel->context);
        if (status != WEFT_OK && weft_trouble_status(&comm->health.failure) == WEFT_OK)
            weft_while(status, "cannot set up %s (WEFT_COLL=^%s does without it)", module->name,
                       module->name);
        if (status != WEFT_OK)
            return status;
    }
    return WEFT_OK;
}

static weft_status build(struct weft_comm *comm, struct creation *creation, const char *settings)
{
    struct weft_wireup *wireup = &creation->wireup;

    weft_status status = weft_comm_open_components(comm, settings, WEFT_DEVICE_CURRENT);
    if (status != WEFT_OK)
        return status;
    wireup->timeout = comm->runtime->core.init_timeout;
    status = weft_wireup_join(wireup, comm->runtime->interfaces,
                              comm->runtime->services.interface_count);
    comm->control = wireup->control;
    if (status == WEFT_OK)
        status = weft_agree(comm, wireup);
    if (status == WEFT_OK)
        status = weft_links_create(comm);
    if (status == WEFT_OK)
        status = meet(wireup);
    if (status == WEFT_OK)
        status = attach_colls(comm, &creation->team);
    return status == WEFT_OK ? meet(wireup) : status;
}

weft_status weft_comm_create(int nranks, const weft_unique_id *id, int rank,
                             const weft_config *config, struct weft_comm **comm)
{
    struct creation creation = {
        .team = { .size = sizeof(struct weft_team),
                  .all_gather = team_all_gather,
                  .pause = team_pause },
        .wireup.setup = { .rank = rank, .nranks = nranks, .answer = answer_from_history },
    };
    struct weft_wireup *wireup = &creation.wireup;

    weft_status status = weft_id_read(id, &wireup->id);
    if (status == WEFT_OK && wireup->id.opened_by_rank_0 && rank == 0)
        status = weft_rendezvous_open(&wireup->id.rendezvous);
    if (status != WEFT_OK)
        return status;

    struct weft_comm *made = calloc(1, sizeof(*made));
    if (!made) {
        weft_wireup_fail(wireup, weft_fail_memory());
        return WEFT_SYSTEM_ERROR;
    }
    made->layout = (struct weft_layout){ .size = sizeof(made->layout), rank, nranks };
    snprintf(made->name, sizeof(made->name), "%s", config->name ? config->name : "");
    creation.team.layout = &made->layout;
    wireup->setup.health = &made->health;
    wireup->setup.owner = made;

    status = build(made, &creation, config->settings);
    if (status != WEFT_OK) {
        weft_wireup_fail(wireup, status);
        weft_comm_free(made);
        return status;
    }
    weft_log(rank ? WEFT_LOG_INFO : WEFT_LOG_VERSION,
             "Weft %d.%d.%d: rank %d of %d is ready, on %d host%s with accelerator %s", WEFT_MAJOR,
             WEFT_MINOR, WEFT_PATCH, rank, nranks, made->layout.nhosts,
             made->layout.nhosts == 1 ? "" : "s", made->accel->name);
    *comm = made;
    return WEFT_OK;
}

void weft_comm_clear(struct weft_comm *comm)
{
    weft_control_close(comm->control);
    weft_links_free(comm);
    weft_pins_free(&comm->pins);
    weft_runtime_free(comm->runtime);
    free(comm->table.choices.items);
    free(comm->host_of);
    free(comm->process_of);
    free(comm->nets_of);
    free(comm->placement);
}

void weft_comm_free(struct weft_comm *comm)
{
    weft_comm_clear(comm);
    free(comm);
}
