/* What programs link but Weft does not have. None reads its arguments, so none declares them. */
#include "nccl/forward.h"

#define REFUSE_WITH(result, name, reason, ...)                                                     \
    WEFT_EXPORT result name(void), p##name(void);                                                  \
    result name(void) __attribute__((weak, alias("p" #name)));                                     \
    result p##name(void)                                                                           \
    {                                                                                              \
        weft_refuse_call(WEFT_INVALID_USAGE, #name ": Weft has no " reason);                       \
        return __VA_ARGS__;                                                                        \
    }
#define REFUSE(name, reason) REFUSE_WITH(ncclResult_t, name, reason, ncclInvalidUsage)

#define GIN "kernel-initiated networking (GIN); call ncclPutSignal from the host"
#define MULTIMEM "multicast memory; use ncclGetPeerDevicePointer for each peer"
#define CFT "compute fabric transport; use ncclGetPeerDevicePointer or ncclPutSignal"
#define PARAMS                                                                                     \
    "registry of NCCL's parameters; `weft info` and weft_inspect_runtime() give the settings"
#define MSCCL "MSCCL; write the algorithm as a coll component"

REFUSE(ncclGinBarrierCreateRequirement, GIN)
REFUSE(ncclGinInboxA2ACreateRequirement, GIN)
REFUSE(ncclGinOutboxCreateRequirement, GIN)
REFUSE(ncclGetMultimemDevicePointer, MULTIMEM)
REFUSE(ncclGetLsaMultimemDevicePointer, MULTIMEM)
REFUSE(ncclGetCftDeviceLeInfo, CFT)
REFUSE(ncclGetPeerDeviceLeInfo, CFT)
REFUSE(ncclGetMultimemDeviceLeInfo, CFT)
REFUSE_WITH(ncclTeam_t, ncclTeamCft, CFT, (ncclTeam_t){ 0 })
REFUSE_WITH(ncclTeam_t, ncclTeamCftMultimem, CFT, (ncclTeam_t){ 0 })
REFUSE(ncclParamBind, PARAMS)
REFUSE(ncclParamGet, PARAMS)
REFUSE(ncclParamGetI8, PARAMS)
REFUSE(ncclParamGetI16, PARAMS)
REFUSE(ncclParamGetI32, PARAMS)
REFUSE(ncclParamGetI64, PARAMS)
REFUSE(ncclParamGetU8, PARAMS)
REFUSE(ncclParamGetU16, PARAMS)
REFUSE(ncclParamGetU32, PARAMS)
REFUSE(ncclParamGetU64, PARAMS)
REFUSE(ncclParamGetStr, PARAMS)
REFUSE(ncclParamGetParameter, PARAMS)
REFUSE(ncclParamGetAllParameterKeys, PARAMS)
REFUSE_WITH(void, ncclParamDumpAll, PARAMS, )
REFUSE(ncclAllReduceWithBias, "all-reduce with a bias; add the bias after ncclAllReduce")
REFUSE(mscclLoadAlgo, MSCCL)
REFUSE(mscclRunAlgo, MSCCL)
REFUSE(mscclUnloadAlgo, MSCCL)
