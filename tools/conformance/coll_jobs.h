#ifndef WEFT_CONFORMANCE_COLL_JOBS_H
#define WEFT_CONFORMANCE_COLL_JOBS_H

#include "conformance/suite.h"

extern const struct conformance_case coll_job_cases[], coll_put_cases[];

#endif
