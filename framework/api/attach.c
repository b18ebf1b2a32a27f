#include "api/attach.h"

#include <stdio.h>

#include "api/handle.h"
#include "diagnosis/reports.h"
#include "select/table.h"
#include "transfer/channel.h"

struct weft_attachment {
    struct weft_comm_services services; /* first, so that its calls can find the rest */
    struct weft_attachment *next;
    struct weft_team team;
    struct weft_comm *comm;
    struct weft_module *module;
    unsigned number; /* the same on all ranks */
    bool is_attached, has_declined;
    int decliner; /* the lowest rank that is known to have declined, or -1 */
    char reason[WEFT_MESSAGE_BYTES];
};

/* Later, calls that wait in a group may have been given its algorithms. */
static bool may_decline(const struct weft_attachment *self)
{
    return !self->is_attached && !self->comm->handle->is_made &&
           !weft_module_is_one_sided(self->module);
}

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

    weft_status status = may_decline(self) && self->decliner < 0 ? vote(self) : WEFT_OK;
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

static weft_status reserve_window(struct weft_comm_services *services, size_t bytes, unsigned flags,
                                  const struct weft_window **window)
{
    struct weft_attachment *self = (struct weft_attachment *)services;
    struct weft_reservation reservation = { .owner = self->module,
                                            .team = &self->team,
                                            .bytes = bytes,
                                            .reach = WEFT_REACH_POSSIBLE,
                                            .takes_puts = flags & WEFT_WINDOW_TAKES_PUTS };

    return weft_window_reserve(self->comm, reservation, (struct weft_window **)window);
}

static void release_window(struct weft_comm_services *services, const struct weft_window *window)
{
    (void)services;
    weft_window_close((struct weft_window *)window);
}

static weft_status open_channel(struct weft_comm_services *services, size_t staging_bytes,
                                size_t signals, struct weft_channel **channel)
{
    const struct weft_attachment *self = (struct weft_attachment *)services;

    return weft_channel_open(self->comm, self->number, staging_bytes, signals, channel);
}

static void release_resources(const struct weft_attachment *self)
{
    weft_reports_remove(self->comm, self->module);
    weft_windows_release(self->comm, self->module);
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
                                                  .add_reports = add_reports,
                                                  .reserve_window = reserve_window,
                                                  .open_channel = open_channel,
                                                  .release_window = release_window };
    self->team = comm->team;
    self->team.all_gather = all_gather;
    self->team.pause = pause_briefly;
    self->comm = comm;
    self->module = module;
    self->decliner = -1;
    self->number = comm->attachments ? comm->attachments->number + 1 : 0;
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
    if (self->decliner == comm->layout.rank)
        weft_log(WEFT_LOG_WARN, "no rank uses %s: %s", module->name, weft_error_text());
    weft_table_drop(comm->table, module);
    weft_module_set_aside(module, WEFT_MODULE_UNAVAILABLE);
    release_resources(self);
    return WEFT_OK;
}

static weft_status attach(struct weft_attachment *self)
{
    const struct weft_module *module = self->module;

    weft_status status = module->ops.coll.attach(module->context, &self->services);
    if (may_decline(self) && self->decliner < 0 && (status == WEFT_OK || self->has_declined))
        status = vote(self);
    if (self->decliner >= 0)
        return do_without(self);
    self->is_attached = status == WEFT_OK;
    if (status != WEFT_OK && weft_error_status(&self->comm->health.failure) == WEFT_OK)
        weft_while(status, "cannot set up %s (WEFT_COLL=^%s does without it)", module->name,
                   module->name);
    return status;
}

weft_status weft_serve_open_channels(struct weft_comm *comm)
{
    return weft_takes_puts(comm) && comm->executor->serve_channels
               ? comm->executor->serve_channels(comm)
               : WEFT_OK;
}

static weft_status attach_all(struct weft_comm *comm, bool one_sided)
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
        if (!self->is_attached && weft_module_is_one_sided(module) == one_sided)
            status = attach(self);
    }
    return status == WEFT_OK ? weft_serve_open_channels(comm) : status;
}

weft_status weft_attach_module(struct weft_comm *comm, struct weft_module *module)
{
    struct weft_attachment *self = attachment_of(comm, module);

    if (!self)
        return weft_fail_memory();
    return self->is_attached ? WEFT_OK : attach(self);
}

weft_status weft_attach_components(struct weft_comm *comm)
{
    const struct weft_module *module;

    weft_status status = attach_all(comm, false);
    if (status != WEFT_OK)
        return status;
    for (size_t cursor = 0; (module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor));)
        if (!weft_module_is_one_sided(module))
            return WEFT_OK;
    return weft_runtime_require(comm->runtime, WEFT_KIND_COLL);
}

weft_status weft_attach_one_sided(struct weft_comm *comm)
{
    uint64_t before = weft_comm_reserved_bytes(comm);

    weft_status status = attach_all(comm, true);
    comm->handle->persistent_bytes += weft_comm_reserved_bytes(comm) - before;
    return status;
}

bool weft_is_attached(const struct weft_comm *comm, const struct weft_module *module)
{
    const struct weft_attachment *each = comm->attachments;

    while (each && each->module != module)
        each = each->next;
    return each && each->is_attached;
}

void weft_detach_components(struct weft_comm *comm)
{
    for (struct weft_attachment *each = comm->attachments; each; each = each->next) {
        const struct weft_module *module = each->module;
        if (!each->is_attached || weft_module_is_one_sided(module))
            continue;
        if (module->ops.coll.detach)
            module->ops.coll.detach(module->context);
        each->is_attached = false;
        release_resources(each);
    }
}

void weft_attachments_free(struct weft_comm *comm)
{
    while (comm->attachments) {
        struct weft_attachment *self = comm->attachments;
        comm->attachments = self->next;
        release_resources(self);
        if (self->module->state == WEFT_MODULE_READY)
            weft_module_set_aside(self->module, WEFT_MODULE_UNAVAILABLE);
        free(self);
    }
}
