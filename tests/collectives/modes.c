#include "collectives/modes.h"

/* Pieces are tiny, so that small buffers already take several chunks, slices and waves. */
#define DDA(settings) "{'coll': {'select': 'dda', 'dda': {'chunk_bytes': 256, " settings "}}}"
#define PLAN(net, settings)                                                                        \
    "{'engine': {'message_bytes': 512, 'lanes': 3}, 'net': {'select': '" net "', "                 \
    "'shm': {'ring_bytes': 4100}}, 'coll': {'select': 'plan', 'plan': {" settings "}}}"

#define STAGED "'mapped_min': 'unlimited', 'single_copy_min': 'unlimited', "
#define IN_PLACE "'mapped_min': 1, 'single_copy_min': 1, 'adapt': false, "
#define LATENCY "'latency_max': 'unlimited'"
#define DIRECT "'latency_max': 0"
#define RING "'latency_max': 0, 'direct_max_ranks': 0"

const struct mode modes[] = {
    { "defaults", NULL, MIXED, "dda/", "shm" },
    { "dda_staged_one_shot", DDA(STAGED "'one_shot_max': 'unlimited'"), MALLOC, "dda/one_shot",
      "shm" },
    { "dda_staged_two_shot", DDA(STAGED "'one_shot_max': 0, 'streaming_min': 0"), MALLOC,
      "dda/two_shot", "shm" },
    { "dda_single_copy", DDA(IN_PLACE "'one_shot_max': 300"), MALLOC, "dda/two_shot", "shm" },
    { "dda_mapped", DDA(IN_PLACE "'one_shot_max': 300"), MEM_ALLOC, "dda/two_shot", "shm" },
    { "dda_adapting", DDA("'mapped_min': 1, 'single_copy_min': 1, 'streaming_min': 0"), MIXED,
      "dda/", "shm" },
    { "dda_mapped_beside_staged",
      DDA("'mapped_min': 1, 'single_copy_min': 'unlimited', 'one_shot_max': 2000"), MIXED,
      "dda/two_shot", "shm" },
    { "plan_shm_latency", PLAN("shm", LATENCY), MALLOC, "plan/doubling", "shm" },
    { "plan_shm_direct", PLAN("shm", DIRECT), MALLOC, "plan/direct", "shm" },
    { "plan_shm_ring", PLAN("shm", RING), MALLOC, "plan/ring", "shm" },
    { "plan_tcp_latency", PLAN("tcp", LATENCY), MALLOC, "plan/doubling", "tcp" },
    { "plan_tcp_direct", PLAN("tcp", DIRECT), MALLOC, "plan/direct", "tcp" },
    { "plan_tcp_ring", PLAN("tcp", RING), MALLOC, "plan/ring", "tcp" },
    { 0 },
};

void modes_add(const char *suite, void (*run)(const void *mode))
{
    for (const struct mode *mode = modes; mode->name; mode++)
        test_add(suite, mode->name, run, mode);
}
