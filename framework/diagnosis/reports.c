#include "diagnosis/reports.h"

pthread_mutex_t weft_reports_lock = PTHREAD_MUTEX_INITIALIZER;

weft_status weft_reports_add(struct weft_comm *comm, const void *owner, size_t count,
                             const char *awaited, struct weft_kernel_report **reports)
{
    const struct weft_accel *accel = &comm->accel;

    if (!accel->gpu)
        return weft_fail(WEFT_INVALID_USAGE, 0, "only kernels on a GPU write reports");
    struct weft_report_set *set = malloc(sizeof(*set));
    if (!set)
        return weft_fail_memory();
    weft_status status = accel->memory->reserve(accel->context, WEFT_SPACE_PINNED,
                                                count * sizeof(**reports), (void **)reports);
    if (status != WEFT_OK) {
        free(set);
        return status;
    }
    *set = (struct weft_report_set){ .next = comm->report_sets,
                                     .owner = owner,
                                     .awaited = awaited,
                                     .reports = *reports,
                                     .count = count };
    pthread_mutex_lock(&weft_reports_lock);
    comm->report_sets = set;
    pthread_mutex_unlock(&weft_reports_lock);
    return WEFT_OK;
}

weft_status weft_ask_for_kernel_errors(struct weft_comm *comm)
{
    const struct weft_module *module;
    weft_status status = WEFT_OK;
    size_t cursor = 0;

    while (status == WEFT_OK &&
           (module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor)))
        if (module->ops.coll.kernel_error)
            status = module->ops.coll.kernel_error(module->context);
    return status;
}

void weft_reports_remove(struct weft_comm *comm, const void *owner)
{
    for (struct weft_report_set **at = &comm->report_sets; *at;) {
        struct weft_report_set *set = *at;
        if (set->owner != owner) {
            at = &set->next;
            continue;
        }
        pthread_mutex_lock(&weft_reports_lock);
        *at = set->next;
        pthread_mutex_unlock(&weft_reports_lock);
        comm->accel.memory->release(comm->accel.context, WEFT_SPACE_PINNED, set->reports);
        free(set);
    }
}
