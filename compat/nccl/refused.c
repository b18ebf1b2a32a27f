/* What programs link but Weft does not have. None reads its arguments, so none declares them. */
#include "nccl/forward.h"

#define REFUSE(name, reason)                                                                       \
    WEFT_EXPORT ncclResult_t name(void), p##name(void);                                            \
    ncclResult_t name(void) __attribute__((weak, alias("p" #name)));                               \
    ncclResult_t p##name(void)                                                                     \
    {                                                                                              \
        return result_of(weft_refuse_call(WEFT_INVALID_USAGE, #name ": Weft has no " reason));     \
    }

#define DEVICE_API "device-side API; call the collectives from the host"
#define MSCCL "MSCCL; write the algorithm as a coll component"

REFUSE(ncclDevCommCreate, DEVICE_API)
REFUSE(ncclDevCommDestroy, DEVICE_API)
REFUSE(ncclLsaBarrierCreateRequirement, DEVICE_API)
REFUSE(ncclLLA2ACreateRequirement, DEVICE_API)
REFUSE(ncclGinBarrierCreateRequirement, DEVICE_API)
REFUSE(ncclAllReduceWithBias, "all-reduce with a bias; add the bias after ncclAllReduce")
REFUSE(mscclLoadAlgo, MSCCL)
REFUSE(mscclRunAlgo, MSCCL)
REFUSE(mscclUnloadAlgo, MSCCL)
