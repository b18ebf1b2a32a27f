/* What a component of each kind must do, as cases that `weft verify` and the tests both run. */
#ifndef WEFT_CONFORMANCE_SUITE_H
#define WEFT_CONFORMANCE_SUITE_H

#include "conformance/check.h"

/** A case that the component has no feature for skips with this. */
#define NOT_APPLICABLE "it does not apply"

/** The component under test, and the processes that run each case together. */
struct subject {
    const char *name;
    bool thorough; /* run the long variants */
    int rank, nranks;
    weft_unique_id id; /* a new one for each case; unused by one process alone */
};

struct net;

struct conformance_case {
    const char *name;
    unsigned needs;       /* by kind, such as NET_FUSES */
    const char *settings; /* JSON members for the component's own section, or NULL */
    void (*run)(const struct subject *subject);
    void (*run_net)(const struct net *net);
};

/** Each list ends with a NULL name, and the list of lists with NULL. */
extern const struct conformance_case *const net_suite[],
    *const coll_suite[], *const accel_suite[], *const topo_suite[];

#define PLAIN_CASE(function)                                                                       \
    {                                                                                              \
        .name = #function, .run = (function)                                                       \
    }

void net_run(const struct conformance_case *each, const struct subject *subject);

static inline void conformance_run(const struct conformance_case *each,
                                   const struct subject *subject)
{
    if (each->run_net)
        net_run(each, subject);
    else
        each->run(subject);
}

#endif
