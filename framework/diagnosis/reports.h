/* The pinned reports in which a communicator's kernels say why they do not go on. */
#ifndef WEFT_DIAGNOSIS_REPORTS_H
#define WEFT_DIAGNOSIS_REPORTS_H

#include <pthread.h>

#include "base/list.h"
#include "comm/comm.h"

struct weft_report_set {
    struct weft_report_set *next;
    const void *owner;
    const char *awaited; /* by a kernel whose report names no rank; may be NULL */
    struct weft_kernel_report *reports;
    size_t count;
};

/** For whoever reads a communicator's sets. */
extern pthread_mutex_t weft_reports_lock;

weft_status weft_reports_add(struct weft_comm *comm, const void *owner, size_t count,
                             const char *awaited, struct weft_kernel_report **reports);

/** An error if a component says that its kernel has given up over bad input. */
weft_status weft_ask_for_kernel_errors(struct weft_comm *comm);

/** Free all that @p owner has added. */
void weft_reports_remove(struct weft_comm *comm, const void *owner);

#endif
