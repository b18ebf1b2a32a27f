/* The calls that move data, and what they use. */
#include "nccl/forward.h"

DEFINE(ncclResult_t, AllReduce, const void *send, void *recv, size_t count, ncclDataType_t type,
       ncclRedOp_t op, ncclComm_t comm, void *stream)
{
    return result_of(weft_all_reduce(send, recv, count, TYPE, OP, COMM, stream));
}

DEFINE(ncclResult_t, Reduce, const void *send, void *recv, size_t count, ncclDataType_t type,
       ncclRedOp_t op, int root, ncclComm_t comm, void *stream)
{
    return result_of(weft_reduce(send, recv, count, TYPE, OP, root, COMM, stream));
}

DEFINE(ncclResult_t, ReduceScatter, const void *send, void *recv, size_t count, ncclDataType_t type,
       ncclRedOp_t op, ncclComm_t comm, void *stream)
{
    return result_of(weft_reduce_scatter(send, recv, count, TYPE, OP, COMM, stream));
}

DEFINE(ncclResult_t, Broadcast, const void *send, void *recv, size_t count, ncclDataType_t type,
       int root, ncclComm_t comm, void *stream)
{
    return result_of(weft_broadcast(send, recv, count, TYPE, root, COMM, stream));
}

DEFINE(ncclResult_t, Bcast, void *buffer, size_t count, ncclDataType_t type, int root,
       ncclComm_t comm, void *stream)
{
    return result_of(weft_broadcast(buffer, buffer, count, TYPE, root, COMM, stream));
}

DEFINE(ncclResult_t, AllGather, const void *send, void *recv, size_t count, ncclDataType_t type,
       ncclComm_t comm, void *stream)
{
    return result_of(weft_all_gather(send, recv, count, TYPE, COMM, stream));
}

DEFINE(ncclResult_t, Gather, const void *send, void *recv, size_t count, ncclDataType_t type,
       int root, ncclComm_t comm, void *stream)
{
    return result_of(weft_gather(send, recv, count, TYPE, root, COMM, stream));
}

DEFINE(ncclResult_t, Scatter, const void *send, void *recv, size_t count, ncclDataType_t type,
       int root, ncclComm_t comm, void *stream)
{
    return result_of(weft_scatter(send, recv, count, TYPE, root, COMM, stream));
}

DEFINE(ncclResult_t, AlltoAll, const void *send, void *recv, size_t count, ncclDataType_t type,
       ncclComm_t comm, void *stream)
{
    return result_of(weft_all_to_all(send, recv, count, TYPE, COMM, stream));
}

DEFINE(ncclResult_t, AllToAll, const void *send, void *recv, size_t count, ncclDataType_t type,
       ncclComm_t comm, void *stream)
{
    return pncclAlltoAll(send, recv, count, type, comm, stream);
}

DEFINE(ncclResult_t, AlltoAllv, const void *send, const size_t send_counts[],
       const size_t send_displs[], void *recv, const size_t recv_counts[],
       const size_t recv_displs[], ncclDataType_t type, ncclComm_t comm, void *stream)
{
    return result_of(weft_all_to_allv(send, send_counts, send_displs, recv, recv_counts,
                                      recv_displs, TYPE, COMM, stream));
}

DEFINE(ncclResult_t, AllToAllv, const void *send, const size_t send_counts[],
       const size_t send_displs[], void *recv, const size_t recv_counts[],
       const size_t recv_displs[], ncclDataType_t type, ncclComm_t comm, void *stream)
{
    return pncclAlltoAllv(send, send_counts, send_displs, recv, recv_counts, recv_displs, type,
                          comm, stream);
}

DEFINE(ncclResult_t, Send, const void *send, size_t count, ncclDataType_t type, int peer,
       ncclComm_t comm, void *stream)
{
    return result_of(weft_send(send, count, TYPE, peer, COMM, stream));
}

DEFINE(ncclResult_t, Recv, void *recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
       void *stream)
{
    return result_of(weft_recv(recv, count, TYPE, peer, COMM, stream));
}

DEFINE(ncclResult_t, GroupStart, void)
{
    return result_of(weft_group_start());
}

DEFINE(ncclResult_t, GroupEnd, void)
{
    return result_of(weft_group_end());
}

DEFINE(ncclResult_t, GroupSimulateEnd, ncclSimInfo_t *info)
{
    double seconds = 0;

    if (info && (info->magic != NCCL_SIM_INFO_MAGIC || info->size < sizeof(*info))) {
        weft_refuse_call(WEFT_INVALID_ARGUMENT,
                         "ncclGroupSimulateEnd: start from NCCL_SIM_INFO_INITIALIZER");
        weft_group_estimate(&seconds);
        return ncclInvalidArgument;
    }
    weft_status status = weft_group_estimate(&seconds);
    if (info && status == WEFT_OK)
        info->estimatedTime = (float)(seconds * 1e6);
    return result_of(status);
}

DEFINE(ncclResult_t, RedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar, ncclDataType_t type,
       ncclScalarResidence_t residence, ncclComm_t comm)
{
    return result_of(weft_red_op_create_pre_mul_sum((weft_red_op *)op, scalar, TYPE,
                                                    (weft_scalar_residence)residence, COMM));
}

DEFINE(ncclResult_t, RedOpDestroy, ncclRedOp_t op, ncclComm_t comm)
{
    return result_of(weft_red_op_destroy(OP, COMM));
}

DEFINE(ncclResult_t, MemAlloc, void **pointer, size_t bytes)
{
    return result_of(weft_mem_alloc_on(pointer, bytes, WEFT_DEVICE_DEFAULT));
}

DEFINE(ncclResult_t, MemFree, void *pointer)
{
    return result_of(weft_mem_free(pointer));
}

DEFINE(ncclResult_t, CommRegister, ncclComm_t comm, void *buffer, size_t bytes, void **handle)
{
    return result_of(weft_comm_register(COMM, buffer, bytes, handle));
}

DEFINE(ncclResult_t, CommDeregister, ncclComm_t comm, void *handle)
{
    return result_of(weft_comm_deregister(COMM, handle));
}
