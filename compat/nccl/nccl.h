/*
 * The host interface of NCCL 2.32 and RCCL's additions, as Weft's drop-in libraries export it.
 * It needs no CUDA or HIP header: a stream is passed as a pointer, and on the host is NULL.
 */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NCCL_MAJOR 2
#define NCCL_MINOR 32
#define NCCL_PATCH 3
#define NCCL_VERSION(major, minor, patch) ((major)*10000 + (minor)*100 + (patch))
#define NCCL_VERSION_CODE NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH)

#define NCCL_COMM_NULL NULL
#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096 /* NCCL's; Weft takes any */
#define NCCL_SUSPEND_MEM 1

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;

typedef struct {
    char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
    ncclSuccess,
    ncclUnhandledCudaError,
    ncclSystemError,
    ncclInternalError,
    ncclInvalidArgument,
    ncclInvalidUsage,
    ncclRemoteError,
    ncclInProgress,
    ncclTimeout, /* never returned: programs older than it know ncclRemoteError */
    ncclNumResults
} ncclResult_t;

typedef enum {
    ncclInt8,
    ncclUint8,
    ncclInt32,
    ncclUint32,
    ncclInt64,
    ncclUint64,
    ncclFloat16,
    ncclFloat32,
    ncclFloat64,
    ncclBfloat16,
    ncclFloat8e4m3,
    ncclFloat8e5m2,
    ncclNumTypes,
    ncclChar = ncclInt8,
    ncclInt = ncclInt32,
    ncclHalf = ncclFloat16,
    ncclFloat = ncclFloat32,
    ncclDouble = ncclFloat64,
    ncclFp8E4M3 = ncclFloat8e4m3,
    ncclFp8E5M2 = ncclFloat8e5m2
} ncclDataType_t;

typedef enum {
    ncclSum,
    ncclProd,
    ncclMax,
    ncclMin,
    ncclAvg,
    ncclNumOps,
    ncclMaxRedOp = INT_MAX
} ncclRedOp_t;

typedef enum {
    ncclScalarDevice,
    ncclScalarHostImmediate
} ncclScalarResidence_t;

#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_CONFIG_MAGIC 0xcafebeefU
#define NCCL_API_MAGIC NCCL_CONFIG_MAGIC
#define NCCL_SIM_INFO_MAGIC 0x74685283U

/** Weft reads blocking, netName, commName and rmaEagerInit. */
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking, cgaClusterSize, minCTAs, maxCTAs;
    const char *netName;
    int splitShare, trafficClass;
    const char *commName;
    int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
    int graphUsageMode, numRmaCtx, maxP2pPeers, graphStreamOrdering, launchOrderImplicit;
    int numRmaSig, rmaEagerInit, hostCftMode, nvlsHostMode;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                    \
    {                                                                                              \
        sizeof(ncclConfig_t), NCCL_CONFIG_MAGIC, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN,     \
            INT_MIN, NULL, INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN,    \
            INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN,       \
            INT_MIN                                                                                \
    }

/** Weft reads algSelection and forceAlgSelection, and refuses a launchCompletionEvent. */
typedef struct {
    size_t size;
    unsigned magic, version;
    struct ncclConfigExt *ext;
    int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
    const char *algSelection;
    int forceAlgSelection, CTAPolicy;
    uint64_t userProfilerTag;
    void *launchCompletionEvent;
} ncclCollConfig_t;

#define NCCL_COLLCONFIG_INITIALIZER                                                                \
    {                                                                                              \
        sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, INT_MIN, INT_MIN,       \
            INT_MIN, INT_MIN, NULL, 1, INT_MIN, 0, NULL                                            \
    }

/** All that concerns multimem, GIN and CFT is 0. */
typedef struct ncclCommProperties {
    size_t size;
    unsigned magic, version;
    int rank, nRanks, cudaDev, nvmlDev;
    bool deviceApiSupport, multimemSupport;
    int ginType, nLsaTeams;
    bool hostRmaSupport;
    int railedGinType;
    uint64_t commHash;
    int ginMinStride, ginConnectionType;
    bool ginSupport[64];
    size_t devCommRuntimeVersionSize;
    bool cftSupport, cftMulticastSupport, cftCountedSupport;
} ncclCommProperties_t;

#define NCCL_COMM_PROPERTIES_INITIALIZER                                                           \
    {                                                                                              \
        .size = sizeof(ncclCommProperties_t), .magic = NCCL_API_MAGIC,                             \
        .version = NCCL_VERSION_CODE                                                               \
    }

/** Every stride-th rank around this one, which is number `rank` of them. */
typedef struct ncclTeam {
    int nRanks, rank, stride;
} ncclTeam_t;

typedef enum {
    ncclStatGpuMemSuspend,
    ncclStatGpuMemSuspended,
    ncclStatGpuMemPersist,
    ncclStatGpuMemTotal
} ncclCommMemStat_t;

typedef struct {
    int opCnt, peer, sigIdx, ctx;
} ncclWaitSignalDesc_t;

typedef enum {
    NCCL_ENCRYPTION_MODE_NONE,
    NCCL_ENCRYPTION_MODE_PSK /* refused */
} ncclEncryptionMode_t;

typedef struct {
    size_t size;
    unsigned magic, version;
    int mode;
    const char *psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER                                                         \
    {                                                                                              \
        sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE,                         \
            NCCL_ENCRYPTION_MODE_NONE, NULL                                                        \
    }

typedef struct {
    size_t size;
    unsigned magic, version;
    float estimatedTime; /* microseconds */
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER                                                                  \
    {                                                                                              \
        sizeof(ncclSimInfo_t), NCCL_SIM_INFO_MAGIC, NCCL_VERSION_CODE, -1.0F                       \
    }

/* Each call has a twin whose name starts with p, for profilers that wrap the call itself. */
#define NCCL_CALL(result, name, ...)                                                               \
    __attribute__((visibility("default"))) result nccl##name(__VA_ARGS__);                         \
    __attribute__((visibility("default"))) result pnccl##name(__VA_ARGS__)

NCCL_CALL(const char *, GetErrorString, ncclResult_t result);
NCCL_CALL(const char *, GetLastError, ncclComm_t comm);
NCCL_CALL(void, ResetDebugInit, void);
NCCL_CALL(ncclResult_t, GetVersion, int *version);

NCCL_CALL(ncclResult_t, GetUniqueId, ncclUniqueId *id);
NCCL_CALL(ncclResult_t, CommInitRank, ncclComm_t *comm, int nranks, ncclUniqueId id, int rank);
NCCL_CALL(ncclResult_t, CommInitRankConfig, ncclComm_t *comm, int nranks, ncclUniqueId id, int rank,
          ncclConfig_t *config);
NCCL_CALL(ncclResult_t, CommInitRankScalable, ncclComm_t *comm, int nranks, int rank, int nids,
          ncclUniqueId *ids, ncclConfig_t *config);
NCCL_CALL(ncclResult_t, CommInitAll, ncclComm_t *comms, int nranks, const int *devices);
NCCL_CALL(ncclResult_t, CommSplit, ncclComm_t comm, int color, int key, ncclComm_t *part,
          ncclConfig_t *config);
NCCL_CALL(ncclResult_t, CommShrink, ncclComm_t comm, int *excluded, int count, ncclComm_t *rest,
          ncclConfig_t *config, int flags);
NCCL_CALL(ncclResult_t, CommGetUniqueId, ncclComm_t comm, ncclUniqueId *id);
NCCL_CALL(ncclResult_t, CommGrow, ncclComm_t comm, int nranks, const ncclUniqueId *id, int rank,
          ncclComm_t *grown, ncclConfig_t *config);
NCCL_CALL(ncclResult_t, SetEncryption, const ncclEncryptionConfig_t *config);
NCCL_CALL(ncclResult_t, CommFinalize, ncclComm_t comm);
NCCL_CALL(ncclResult_t, CommRevoke, ncclComm_t comm, int flags);
NCCL_CALL(ncclResult_t, CommDestroy, ncclComm_t comm);
NCCL_CALL(ncclResult_t, CommAbort, ncclComm_t comm);
NCCL_CALL(ncclResult_t, CommGetAsyncError, ncclComm_t comm, ncclResult_t *error);
NCCL_CALL(ncclResult_t, CommCount, ncclComm_t comm, int *count);
NCCL_CALL(ncclResult_t, CommUserRank, ncclComm_t comm, int *rank);
NCCL_CALL(ncclResult_t, CommCuDevice, ncclComm_t comm, int *device); /* -1 on the host */
NCCL_CALL(ncclResult_t, CommQueryProperties, ncclComm_t comm, ncclCommProperties_t *properties);
NCCL_CALL(ncclResult_t, CommSuspend, ncclComm_t comm, int flags);
NCCL_CALL(ncclResult_t, CommResume, ncclComm_t comm);
NCCL_CALL(ncclResult_t, CommMemStats, ncclComm_t comm, ncclCommMemStat_t which, uint64_t *value);

/* After an error, a team has no ranks, and a rank is -1. LSA: reached by loads and stores. */
NCCL_CALL(ncclTeam_t, TeamWorld, ncclComm_t comm);
NCCL_CALL(ncclTeam_t, TeamLsa, ncclComm_t comm);
NCCL_CALL(ncclTeam_t, TeamRail, ncclComm_t comm);
NCCL_CALL(int, TeamRankToWorld, ncclComm_t comm, ncclTeam_t team, int rank);
NCCL_CALL(int, TeamRankToLsa, ncclComm_t comm, ncclTeam_t team, int rank);

NCCL_CALL(ncclResult_t, MemAlloc, void **pointer, size_t bytes);
NCCL_CALL(ncclResult_t, MemFree, void *pointer);
NCCL_CALL(ncclResult_t, CommRegister, ncclComm_t comm, void *buffer, size_t bytes, void **handle);
NCCL_CALL(ncclResult_t, CommDeregister, ncclComm_t comm, void *handle);
NCCL_CALL(ncclResult_t, CommWindowRegister, ncclComm_t comm, void *buffer, size_t bytes,
          ncclWindow_t *window, int flags);
NCCL_CALL(ncclResult_t, CommWindowDeregister, ncclComm_t comm, ncclWindow_t window);
NCCL_CALL(ncclResult_t, WinGetUserPtr, ncclComm_t comm, ncclWindow_t window, void **pointer);
NCCL_CALL(ncclResult_t, GetPeerDevicePointer, ncclWindow_t window, size_t offset, int peer,
          void **pointer);
NCCL_CALL(ncclResult_t, GetLsaDevicePointer, ncclWindow_t window, size_t offset, int lsa_rank,
          void **pointer);

/* The device API. Its structures, and the kernels' side of it, are in NCCL's own nccl_device.h. */
NCCL_CALL(ncclResult_t, DevCommCreate, ncclComm_t comm, const void *requirements,
          void *device_comm);
NCCL_CALL(ncclResult_t, DevCommDestroy, ncclComm_t comm, const void *device_comm);
NCCL_CALL(ncclResult_t, LsaBarrierCreateRequirement, ncclTeam_t team, int count, void *handle,
          void *requirement);
NCCL_CALL(ncclResult_t, LLA2ACreateRequirement, int blocks, int slots, void *handle,
          void *requirement);
NCCL_CALL(int, LLA2ACalcSlots, int elements, int element_bytes);

/* There are 8 contexts of 32 signals each. */
NCCL_CALL(ncclResult_t, PutSignal, const void *send, size_t count, ncclDataType_t type, int peer,
          ncclWindow_t window, size_t offset, int signal, int context, unsigned flags,
          ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, Signal, int peer, int signal, int context, unsigned flags, ncclComm_t comm,
          void *stream);
NCCL_CALL(ncclResult_t, WaitSignal, int count, ncclWaitSignalDesc_t *waits, ncclComm_t comm,
          void *stream);

NCCL_CALL(ncclResult_t, RedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar, ncclDataType_t type,
          ncclScalarResidence_t residence, ncclComm_t comm);
NCCL_CALL(ncclResult_t, RedOpDestroy, ncclRedOp_t op, ncclComm_t comm);
NCCL_CALL(ncclResult_t, GroupStart, void);
NCCL_CALL(ncclResult_t, GroupEnd, void);
NCCL_CALL(ncclResult_t, GroupSimulateEnd, ncclSimInfo_t *info);

NCCL_CALL(ncclResult_t, AllReduce, const void *send, void *recv, size_t count, ncclDataType_t type,
          ncclRedOp_t op, ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, Reduce, const void *send, void *recv, size_t count, ncclDataType_t type,
          ncclRedOp_t op, int root, ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, ReduceScatter, const void *send, void *recv, size_t count,
          ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, Broadcast, const void *send, void *recv, size_t count, ncclDataType_t type,
          int root, ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, Bcast, void *buffer, size_t count, ncclDataType_t type, int root,
          ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, AllGather, const void *send, void *recv, size_t count, ncclDataType_t type,
          ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, Gather, const void *send, void *recv, size_t count, ncclDataType_t type,
          int root, ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, Scatter, const void *send, void *recv, size_t count, ncclDataType_t type,
          int root, ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, AlltoAll, const void *send, void *recv, size_t count, ncclDataType_t type,
          ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, Send, const void *send, size_t count, ncclDataType_t type, int peer,
          ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, Recv, void *recv, size_t count, ncclDataType_t type, int peer,
          ncclComm_t comm, void *stream);

NCCL_CALL(ncclResult_t, AllReduceConfig, const void *send, void *recv, size_t count,
          ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, void *stream,
          const ncclCollConfig_t *config);
NCCL_CALL(ncclResult_t, ReduceConfig, const void *send, void *recv, size_t count,
          ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, void *stream,
          const ncclCollConfig_t *config);
NCCL_CALL(ncclResult_t, ReduceScatterConfig, const void *send, void *recv, size_t count,
          ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, void *stream,
          const ncclCollConfig_t *config);
NCCL_CALL(ncclResult_t, BroadcastConfig, const void *send, void *recv, size_t count,
          ncclDataType_t type, int root, ncclComm_t comm, void *stream,
          const ncclCollConfig_t *config);
NCCL_CALL(ncclResult_t, AllGatherConfig, const void *send, void *recv, size_t count,
          ncclDataType_t type, ncclComm_t comm, void *stream, const ncclCollConfig_t *config);
NCCL_CALL(ncclResult_t, GatherConfig, const void *send, void *recv, size_t count,
          ncclDataType_t type, int root, ncclComm_t comm, void *stream,
          const ncclCollConfig_t *config);
NCCL_CALL(ncclResult_t, ScatterConfig, const void *send, void *recv, size_t count,
          ncclDataType_t type, int root, ncclComm_t comm, void *stream,
          const ncclCollConfig_t *config);
NCCL_CALL(ncclResult_t, AlltoAllConfig, const void *send, void *recv, size_t count,
          ncclDataType_t type, ncclComm_t comm, void *stream, const ncclCollConfig_t *config);

/* RCCL's. */
NCCL_CALL(ncclResult_t, AllToAll, const void *send, void *recv, size_t count, ncclDataType_t type,
          ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, AlltoAllv, const void *send, const size_t send_counts[],
          const size_t send_displs[], void *recv, const size_t recv_counts[],
          const size_t recv_displs[], ncclDataType_t type, ncclComm_t comm, void *stream);
NCCL_CALL(ncclResult_t, AllToAllv, const void *send, const size_t send_counts[],
          const size_t send_displs[], void *recv, const size_t recv_counts[],
          const size_t recv_displs[], ncclDataType_t type, ncclComm_t comm, void *stream);

#ifdef __cplusplus
}
#endif

#endif
