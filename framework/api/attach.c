#include "api/attach.h"

#include <stdio.h>

#include "diagnosis/reports.h"
#include "select/table.h"

struct weft_attachment {
    struct weft_comm_services services; /* first, so that its calls can find the rest */
    struct weft_attachment *next;
    struct weft_team team;
    struct weft_comm *comm;
    struct weft_module *module;
    bool is_attached, has_declined;
    int decliner; /* the lowest rank that is known to have declined, or -1 */
    char reason[WEFT_MESSAGE_BYTES];
};

/* It goes ahead of each exchange, so a rank that declines meets the others wherever they are. */
static weft_status vote(struct weft_attachment *self)
{
    int nranks = self->comm->layout.nranks;
    bool *votes = calloc((size_t)nranks, sizeof(*votes));

    if (!votes)
        return weft_fail_memory();
    weft_status status =
        weft_wireup_all_gather(&self->comm->wireup, &self->has_declined, votes, sizeof(*votes));
    for (int rank = nranks - 1; status == WEFT_OK && rank >= 0; rank--)
        if (votes[rank])
            self->decliner = rank;
    free(votes);
    return status;
}

static weft_status all_gather(struct weft_team *team, const void *mine, void *all, size_t bytes)
{
    struct weft_attachment *self = WEFT_CONTAINER(team, struct weft_attachment, team);

    weft_status status = self->is_attached || self->decliner >= 0 ? WEFT_OK : vote(self);
    if (status == WEFT_OK && self->decliner >= 0)
        return weft_fail(WEFT_REMOTE_ERROR, 0, "rank %d has declined", self->decliner);
    return status == WEFT_OK ? weft_wireup_all_gather(&self->comm->wireup, mine, all, bytes)
                             : status;
}

static weft_status pause_briefly(struct weft_team *team)
{
    struct weft_team *comms = &WEFT_CONTAINER(team, struct weft_attachment, team)->comm->team;

    return comms->pause(comms);
}

static weft_status decline(struct weft_comm_services *services, const char *reason)
{
    struct weft_attachment *self = (struct weft_attachment *)services;

    self->has_declined = true;
    snprintf(self->reason, sizeof(self->reason), "%s", reason ? reason : "it gave no reason");
    return weft_fail(WEFT_INVALID_USAGE, 0, "%s", self->reason);
}

static weft_status add_reports(struct weft_comm_services *services, size_t count,
                               const char *awaited, struct weft_kernel_report **reports)
{
    const struct weft_attachment *self = (struct weft_attachment *)services;

    return weft_reports_add(self->comm, self->module, count, awaited, reports);
}

static struct weft_attachment *attachment_of(struct weft_comm *comm, struct weft_module *module)
{
    struct weft_attachment *self = comm->attachments;

    while (self && self->module != module)
        self = self->next;
    if (self || !(self = calloc(1, sizeof(*self))))
        return self;
    self->services = (struct weft_comm_services){ .size = sizeof(self->services),
                                                  .name = comm->name,
                                                  .team = &self->team,
                                                  .accel = &comm->accel,
                                                  .decline = decline,
                                                  .add_reports = add_reports };
    self->team = comm->team;
    self->team.all_gather = all_gather;
    self->team.pause = pause_briefly;
    self->comm = comm;
    self->module = module;
    self->decliner = -1;
    self->next = comm->attachments;
    comm->attachments = self;
    return self;
}

static weft_status do_without(struct weft_attachment *self)
{
    struct weft_comm *comm = self->comm;
    struct weft_module *module = self->module;

    weft_fail(WEFT_INVALID_USAGE, 0, "it has declined on rank %d%s%s",
              weft_control_name(comm->wireup.control, self->decliner),
              self->decliner == comm->layout.rank ? ": " : "",
              self->decliner == comm->layout.rank ? self->reason : "");
    /* Calls that are waiting in a group may have been given its algorithms. */
    if (comm->is_suspended)
        return weft_while(WEFT_INVALID_USAGE, "cannot set up %s again", module->name);
    if (self->decliner == comm->layout.rank)
        weft_log(WEFT_LOG_WARN, "no rank uses %s: %s", module->name, weft_error_text());
    weft_table_drop(comm->table, module);
    weft_module_set_aside(module, WEFT_MODULE_UNAVAILABLE);
    weft_reports_remove(comm, module);
    return weft_runtime_require(comm->runtime, WEFT_KIND_COLL);
}

static weft_status attach(struct weft_attachment *self)
{
    const struct weft_module *module = self->module;

    weft_status status = module->ops.coll.attach(module->context, &self->services);
    if (self->decliner < 0 && (status == WEFT_OK || self->has_declined))
        status = vote(self);
    if (self->decliner >= 0)
        return do_without(self);
    self->is_attached = status == WEFT_OK;
    if (status != WEFT_OK && weft_error_status(&self->comm->health.failure) == WEFT_OK)
        weft_while(status, "cannot set up %s (WEFT_COLL=^%s does without it)", module->name,
                   module->name);
    return status;
}

weft_status weft_attach_components(struct weft_comm *comm)
{
    weft_status status = WEFT_OK;
    struct weft_module *module;
    size_t cursor = 0;

    while (status == WEFT_OK &&
           (module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor))) {
        if (module->ops.coll.plan)
            continue;
        struct weft_attachment *self = attachment_of(comm, module);
        if (!self)
            return weft_fail_memory();
        if (!self->is_attached)
            status = attach(self);
    }
    return status;
}

void weft_detach_components(struct weft_comm *comm)
{
    for (struct weft_attachment *each = comm->attachments; each; each = each->next) {
        if (!each->is_attached || !each->module->ops.coll.detach)
            continue;
        each->module->ops.coll.detach(each->module->context);
        each->is_attached = false;
        weft_reports_remove(comm, each->module);
    }
}

void weft_attachments_free(struct weft_comm *comm)
{
    while (comm->attachments) {
        struct weft_attachment *self = comm->attachments;
        comm->attachments = self->next;
        if (self->module->state == WEFT_MODULE_READY)
            weft_module_set_aside(self->module, WEFT_MODULE_UNAVAILABLE);
        weft_reports_remove(comm, self->module);
        free(self);
    }
}
