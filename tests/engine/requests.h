/* What the tests of requests share. */
#ifndef WEFT_TESTS_REQUESTS_H
#define WEFT_TESTS_REQUESTS_H

#include "harness/meet.h"

#define TCP "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}"

#define START(request, call)                                                                       \
    do {                                                                                           \
        weft_group_start();                                                                        \
        (void)(call);                                                                              \
        REQUIRE_OK(weft_group_submit(request));                                                    \
    } while (0)

static inline void on_each_net(int nranks, void (*run)(struct rank *self))
{
    job_run((struct job){ .nranks = nranks, .run = run, .argument = test_shared(sizeof(int)) });
    job_run((struct job){
        .nranks = nranks, .run = run, .argument = test_shared(sizeof(int)), .settings = TCP });
}

static inline void abort_rank(struct rank *self)
{
    weft_comm_abort(self->comm);
    self->comm = NULL;
}

#endif
