/* The collectives that take a configuration. */
#include <string.h>
#include <sys/param.h>
#include <weft/configured.h>

#include "nccl/forward.h"

static ncclResult_t call(enum weft_collective collective, const void *send, void *recv,
                         size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                         ncclComm_t comm, void *stream, const ncclCollConfig_t *given)
{
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;

    if (given && given->magic != NCCL_API_MAGIC)
        return refuse(WEFT_INVALID_ARGUMENT,
                      "the ncclCollConfig_t does not start from NCCL_COLLCONFIG_INITIALIZER");
    if (given)
        memcpy(&config, given, MIN(given->size, sizeof(config)));
    if (config.forceAlgSelection != 0 && config.forceAlgSelection != 1)
        return refuse(WEFT_INVALID_ARGUMENT,
                      "forceAlgSelection in the ncclCollConfig_t is neither 0 nor 1");
    if (config.launchCompletionEvent)
        return refuse(WEFT_INVALID_USAGE,
                      "Weft does not record a launchCompletionEvent; record the event on the "
                      "stream before the call, as NCCL does before CUDA 12.3");
    struct weft_call_config ours = { .size = sizeof(ours),
                                     .algorithms = config.algSelection,
                                     .is_required = config.forceAlgSelection,
                                     .max_blocks = config.maxCTAs };
    return result_of(
        weft_collective_with(collective, send, recv, count, TYPE, OP, root, COMM, stream, &ours));
}

DEFINE(ncclResult_t, AllReduceConfig, const void *send, void *recv, size_t count,
       ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, void *stream,
       const ncclCollConfig_t *config)
{
    return call(WEFT_ALL_REDUCE, send, recv, count, type, op, 0, comm, stream, config);
}

DEFINE(ncclResult_t, ReduceConfig, const void *send, void *recv, size_t count, ncclDataType_t type,
       ncclRedOp_t op, int root, ncclComm_t comm, void *stream, const ncclCollConfig_t *config)
{
    return call(WEFT_REDUCE, send, recv, count, type, op, root, comm, stream, config);
}

DEFINE(ncclResult_t, ReduceScatterConfig, const void *send, void *recv, size_t count,
       ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, void *stream,
       const ncclCollConfig_t *config)
{
    return call(WEFT_REDUCE_SCATTER, send, recv, count, type, op, 0, comm, stream, config);
}

DEFINE(ncclResult_t, BroadcastConfig, const void *send, void *recv, size_t count,
       ncclDataType_t type, int root, ncclComm_t comm, void *stream, const ncclCollConfig_t *config)
{
    return call(WEFT_BROADCAST, send, recv, count, type, ncclSum, root, comm, stream, config);
}

DEFINE(ncclResult_t, AllGatherConfig, const void *send, void *recv, size_t count,
       ncclDataType_t type, ncclComm_t comm, void *stream, const ncclCollConfig_t *config)
{
    return call(WEFT_ALL_GATHER, send, recv, count, type, ncclSum, 0, comm, stream, config);
}

DEFINE(ncclResult_t, GatherConfig, const void *send, void *recv, size_t count, ncclDataType_t type,
       int root, ncclComm_t comm, void *stream, const ncclCollConfig_t *config)
{
    return call(WEFT_GATHER, send, recv, count, type, ncclSum, root, comm, stream, config);
}

DEFINE(ncclResult_t, ScatterConfig, const void *send, void *recv, size_t count, ncclDataType_t type,
       int root, ncclComm_t comm, void *stream, const ncclCollConfig_t *config)
{
    return call(WEFT_SCATTER, send, recv, count, type, ncclSum, root, comm, stream, config);
}

DEFINE(ncclResult_t, AlltoAllConfig, const void *send, void *recv, size_t count,
       ncclDataType_t type, ncclComm_t comm, void *stream, const ncclCollConfig_t *config)
{
    return call(WEFT_ALL_TO_ALL, send, recv, count, type, ncclSum, 0, comm, stream, config);
}
