#ifndef WEFT_CONFORMANCE_COLL_JOBS_H
#define WEFT_CONFORMANCE_COLL_JOBS_H

#include "conformance/job.h"

extern const struct conformance_case coll_job_cases[], coll_put_cases[], coll_moe_cases[];

/**
 * Try each algorithm that is offered for the ranks of @p job, on calls of up to @p bytes. Returns
 * how many there are.
 */
int coll_sweep_algorithms(const struct subject *subject, struct trial_job job, uint64_t bytes);

#endif
