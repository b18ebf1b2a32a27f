/* A program that knows only NCCL, and calls all of it: three ranks in one thread, on the host. */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RANKS 3
#define EXPECT(condition)                                                                          \
    (failures += !(condition) && printf("line %d: %s\n", __LINE__, ncclGetLastError(NULL)))
#define OK(call) EXPECT((call) == ncclSuccess)
#define ON_RANKS(count, call)                                                                      \
    do {                                                                                           \
        OK(ncclGroupStart());                                                                      \
        for (int rank = 0; rank < (count); rank++)                                                 \
            OK(call);                                                                              \
        OK(ncclGroupEnd());                                                                        \
    } while (0)
#define ON_ALL(call) ON_RANKS(RANKS, call)

/* The results of all ranks, in a row. They are then cleared. */
#define EXPECT_OUT(...)                                                                            \
    (EXPECT(memcmp(out, (int[RANKS * RANKS]){ __VA_ARGS__ }, sizeof(out)) == 0),                   \
     memset(out, 0, sizeof(out)))

static const int in[RANKS][RANKS] = { { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } };
static int out[RANKS][RANKS];
static ncclComm_t comms[RANKS];
static int failures;

static void check_sum(ncclComm_t *group, int count, int sum)
{
    int number = 0;

    ON_RANKS(count, pncclAllReduce(in[rank], out[rank], 1, ncclInt, ncclSum, group[rank], NULL));
    for (int rank = 0; rank < count; rank++)
        EXPECT(out[rank][0] == sum && ncclCommCount(group[rank], &number) == ncclSuccess &&
               number == count);
    memset(out, 0, sizeof(out));
}

static void destroy(ncclComm_t *group, int count)
{
    for (int rank = 0; rank < count; rank++)
        OK(ncclCommDestroy(group[rank]));
}

static void check_collectives(void)
{
    ON_ALL(ncclAllReduce(in[rank], out[rank], 2, ncclInt, ncclProd, comms[rank], NULL));
    EXPECT_OUT(28, 80, 0, 28, 80, 0, 28, 80, 0);
    ON_ALL(ncclReduce(in[rank], out[rank], 3, ncclInt, ncclMax, 1, comms[rank], NULL));
    EXPECT_OUT(0, 0, 0, 7, 8, 9, 0, 0, 0);
    ON_ALL(ncclReduceScatter(in[rank], out[rank], 1, ncclInt, ncclAvg, comms[rank], NULL));
    EXPECT_OUT(4, 0, 0, 5, 0, 0, 6, 0, 0);
    ON_ALL(ncclBroadcast(in[rank], out[rank], 2, ncclInt, 1, comms[rank], NULL));
    EXPECT_OUT(4, 5, 0, 4, 5, 0, 4, 5, 0);
    out[2][0] = 11;
    ON_ALL(ncclBcast(out[rank], 1, ncclInt, 2, comms[rank], NULL));
    EXPECT_OUT(11, 0, 0, 11, 0, 0, 11, 0, 0);
    ON_ALL(ncclAllGather(in[rank], out[rank], 1, ncclInt, comms[rank], NULL));
    EXPECT_OUT(1, 4, 7, 1, 4, 7, 1, 4, 7);
    ON_ALL(ncclGather(in[rank], out[rank], 1, ncclInt, 2, comms[rank], NULL));
    EXPECT_OUT(0, 0, 0, 0, 0, 0, 1, 4, 7);
    ON_ALL(ncclScatter(in[rank], out[rank], 1, ncclInt, 1, comms[rank], NULL));
    EXPECT_OUT(4, 0, 0, 5, 0, 0, 6, 0, 0);
}

static void check_exchanges(void)
{
    /* Rank 0 keeps nothing for itself, and every block moves to another place. */
    static const size_t counts[RANKS][RANKS] = { { 0, 1, 1 }, { 1, 1, 0 }, { 1, 0, 1 } };
    static const size_t send_at[] = { 2, 1, 0 };
    static const size_t recv_at[] = { 1, 2, 0 };

    ON_ALL(ncclAlltoAll(in[rank], out[rank], 1, ncclInt, comms[rank], NULL));
    EXPECT_OUT(1, 4, 7, 2, 5, 8, 3, 6, 9);
    ON_ALL(ncclAllToAll(in[rank], out[rank], 1, ncclInt, comms[rank], NULL));
    EXPECT_OUT(1, 4, 7, 2, 5, 8, 3, 6, 9);
    ON_ALL(ncclAlltoAllv(in[rank], counts[rank], send_at, out[rank], counts[rank], recv_at, ncclInt,
                         comms[rank], NULL));
    EXPECT_OUT(9, 0, 6, 0, 2, 5, 7, 1, 0);
    ON_ALL(ncclAllToAllv(in[rank], counts[rank], send_at, out[rank], counts[rank], recv_at, ncclInt,
                         comms[rank], NULL));
    EXPECT_OUT(9, 0, 6, 0, 2, 5, 7, 1, 0);

    OK(ncclGroupStart());
    ON_ALL(ncclSend(in[rank], 2, ncclInt, (rank + 1) % RANKS, comms[rank], NULL));
    ON_ALL(ncclRecv(out[rank], 2, ncclInt, (rank + 2) % RANKS, comms[rank], NULL));
    EXPECT_OUT(0); /* nothing moves before the outermost group ends */
    OK(ncclGroupEnd());
    EXPECT_OUT(7, 8, 0, 1, 2, 0, 4, 5, 0);
}

static void check_operators(void)
{
    ncclRedOp_t ops[RANKS];
    int scalars[RANKS] = { 100, 10, 1 };

    /* Rank 0's scalar is read when the call runs, and the others' at once. */
    for (int rank = 0; rank < RANKS; rank++) {
        OK(ncclRedOpCreatePreMulSum(&ops[rank], &scalars[rank], ncclInt,
                                    rank ? ncclScalarHostImmediate : ncclScalarDevice,
                                    comms[rank]));
        scalars[rank] *= 2;
    }
    ON_ALL(ncclAllReduce(in[rank], out[rank], 1, ncclInt, ops[rank], comms[rank], NULL));
    EXPECT_OUT(247, 0, 0, 247, 0, 0, 247, 0, 0);
    for (int rank = 0; rank < RANKS; rank++)
        OK(ncclRedOpDestroy(ops[rank], comms[rank]));
    EXPECT(ncclRedOpDestroy(*ops, *comms) == ncclInvalidArgument);
}

static void check_estimate(void)
{
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;

    OK(ncclGroupStart());
    ON_ALL(ncclAllGather(in[rank], out[rank], 1, ncclInt, comms[rank], NULL));
    EXPECT(ncclGroupSimulateEnd(&estimate) == ncclSuccess && estimate.estimatedTime > 0);
    EXPECT_OUT(0);
    EXPECT(ncclGroupEnd() == ncclInvalidUsage);
}

static void check_memory(void)
{
    int *buffers[RANKS] = { NULL };
    void *handles[RANKS] = { NULL };
    ncclWindow_t windows[RANKS] = { NULL };

    for (int rank = 0; rank < RANKS; rank++) {
        if (ncclMemAlloc((void **)&buffers[rank], 8192) != ncclSuccess)
            exit(EXPECT(0));
        buffers[rank][2047] = rank + 1;
        OK(ncclCommRegister(comms[rank], buffers[rank], 8192, &handles[rank]));
    }
    ON_ALL(ncclCommWindowRegister(comms[rank], buffers[rank], 8192, &windows[rank],
                                  NCCL_WIN_COLL_SYMMETRIC));
    ON_ALL(ncclAllReduce(buffers[rank], buffers[rank], 2048, ncclInt, ncclSum, comms[rank], NULL));
    for (int rank = 0; rank < RANKS; rank++) {
        EXPECT(windows[rank] && buffers[rank][2047] == 6);
        OK(ncclCommWindowDeregister(comms[rank], windows[rank]));
        OK(ncclCommDeregister(comms[rank], handles[rank]));
        OK(ncclMemFree(buffers[rank]));
    }
    EXPECT(ncclCommWindowDeregister(*comms, *windows) != ncclSuccess);
    EXPECT(ncclCommDeregister(*comms, handles) == ncclInvalidArgument);
    EXPECT(ncclMemFree(*buffers) == ncclInvalidArgument);
}

static void check_configured(void)
{
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;

    config.algSelection = "Ring";
    ON_ALL(
        ncclAllReduceConfig(in[rank], out[rank], 2, ncclInt, ncclProd, comms[rank], NULL, &config));
    EXPECT_OUT(28, 80, 0, 28, 80, 0, 28, 80, 0);
    ON_ALL(
        ncclReduceConfig(in[rank], out[rank], 3, ncclInt, ncclMax, 1, comms[rank], NULL, &config));
    EXPECT_OUT(0, 0, 0, 7, 8, 9, 0, 0, 0);
    ON_ALL(ncclReduceScatterConfig(in[rank], out[rank], 1, ncclInt, ncclAvg, comms[rank], NULL,
                                   &config));
    EXPECT_OUT(4, 0, 0, 5, 0, 0, 6, 0, 0);
    ON_ALL(ncclBroadcastConfig(in[rank], out[rank], 2, ncclInt, 1, comms[rank], NULL, &config));
    EXPECT_OUT(4, 5, 0, 4, 5, 0, 4, 5, 0);
    ON_ALL(ncclAllGatherConfig(in[rank], out[rank], 1, ncclInt, comms[rank], NULL, &config));
    EXPECT_OUT(1, 4, 7, 1, 4, 7, 1, 4, 7);
    ON_ALL(ncclGatherConfig(in[rank], out[rank], 1, ncclInt, 2, comms[rank], NULL, NULL));
    EXPECT_OUT(0, 0, 0, 0, 0, 0, 1, 4, 7);

    config.algSelection = "NVLS";
    EXPECT(ncclAllReduceConfig(in, out, 1, ncclInt, ncclSum, *comms, NULL, &config) ==
               ncclInvalidArgument &&
           strstr(ncclGetLastError(NULL), "NVLS"));
    config.forceAlgSelection = 0;
    ON_ALL(ncclScatterConfig(in[rank], out[rank], 1, ncclInt, 1, comms[rank], NULL, &config));
    EXPECT_OUT(4, 0, 0, 5, 0, 0, 6, 0, 0);

    /* The structure of 2.31 ends before the event. */
    config.launchCompletionEvent = &config;
    EXPECT(ncclAlltoAllConfig(in, out, 1, ncclInt, *comms, NULL, &config) == ncclInvalidUsage);
    config.size = offsetof(ncclCollConfig_t, launchCompletionEvent);
    ON_ALL(ncclAlltoAllConfig(in[rank], out[rank], 1, ncclInt, comms[rank], NULL, &config));
    EXPECT_OUT(1, 4, 7, 2, 5, 8, 3, 6, 9);
    config.magic = 0;
    EXPECT(ncclAlltoAllConfig(in, out, 1, ncclInt, *comms, NULL, &config) == ncclInvalidArgument);
}

static void check_one_sided(void)
{
    ncclWaitSignalDesc_t waits[RANKS][2];
    ncclWindow_t windows[RANKS] = { NULL };
    void *pointer = NULL;

    ON_ALL(ncclCommWindowRegister(comms[rank], out[rank], sizeof(*out), &windows[rank],
                                  NCCL_WIN_COLL_SYMMETRIC | NCCL_WIN_STRICT_ORDERING));
    for (int rank = 0; rank < RANKS; rank++) {
        waits[rank][0] = (ncclWaitSignalDesc_t){ 1, (rank + 2) % RANKS, 0, 0 };
        waits[rank][1] = (ncclWaitSignalDesc_t){ 1, (rank + 1) % RANKS, 31, 7 };
        OK(ncclPutSignal(in[rank], 2, ncclInt, (rank + 1) % RANKS, windows[rank], sizeof(int), 0, 0,
                         0, comms[rank], NULL));
        OK(ncclSignal((rank + 2) % RANKS, 31, 7, 0, comms[rank], NULL));
    }
    for (int rank = 0; rank < RANKS; rank++)
        OK(ncclWaitSignal(2, waits[rank], comms[rank], NULL));
    EXPECT_OUT(0, 7, 8, 0, 1, 2, 0, 4, 5);
    EXPECT(ncclSignal(1, 32, 0, 0, *comms, NULL) == ncclInvalidArgument);
    EXPECT(ncclSignal(1, 0, 0, 1, *comms, NULL) == ncclInvalidArgument);
    waits[0][1].opCnt = 0;
    EXPECT(ncclWaitSignal(2, waits[0], *comms, NULL) == ncclInvalidArgument);

    EXPECT(ncclWinGetUserPtr(comms[1], windows[1], &pointer) == ncclSuccess && pointer == out[1]);
    EXPECT(ncclWinGetUserPtr(comms[0], windows[1], &pointer) == ncclInvalidArgument);
    EXPECT(ncclGetPeerDevicePointer(windows[0], 4, 2, &pointer) == ncclSuccess &&
           pointer == &out[2][1]);
    EXPECT(ncclGetLsaDevicePointer(windows[2], 8, 1, &pointer) == ncclSuccess &&
           pointer == &out[1][2]);
    EXPECT(ncclGetLsaDevicePointer(windows[2], 0, RANKS, &pointer) == ncclInvalidArgument);
    for (int rank = 0; rank < RANKS; rank++)
        OK(ncclCommWindowDeregister(comms[rank], windows[rank]));
    EXPECT(ncclGetPeerDevicePointer(windows[0], 0, 0, &pointer) == ncclInvalidArgument);
}

static void check_properties(void)
{
    ncclCommProperties_t first = NCCL_COMM_PROPERTIES_INITIALIZER;
    ncclCommProperties_t second = first;
    ncclCommProperties_t old = { 40, NCCL_API_MAGIC, NCCL_VERSION(2, 29, 2), .nLsaTeams = 77 };

    second.deviceApiSupport = second.cftSupport = true;
    OK(ncclCommQueryProperties(comms[0], &first));
    OK(ncclCommQueryProperties(comms[1], &second));
    EXPECT(second.rank == 1 && second.nRanks == RANKS && second.cudaDev == -1 &&
           second.nLsaTeams == 1);
    EXPECT(second.hostRmaSupport && !second.deviceApiSupport && !second.cftSupport);
    EXPECT(second.commHash && second.commHash == first.commHash);
    EXPECT(ncclCommQueryProperties(comms[2], &old) == ncclSuccess && old.rank == 2 &&
           old.nLsaTeams == 77);
    old.magic = 0;
    EXPECT(ncclCommQueryProperties(comms[2], &old) == ncclInvalidUsage);

    EXPECT(ncclTeamWorld(comms[2]).rank == 2 && ncclTeamLsa(comms[2]).nRanks == RANKS);
    EXPECT(ncclTeamRail(comms[2]).nRanks == 1 && ncclTeamRail(comms[2]).stride == RANKS);
    EXPECT(ncclTeamRankToWorld(comms[2], ncclTeamRail(comms[2]), 0) == 2);
    EXPECT(ncclTeamRankToLsa(comms[2], ncclTeamWorld(comms[2]), 1) == 1);
    EXPECT(ncclTeamLsa(NULL).nRanks == 0 && ncclTeamRankToWorld(NULL, ncclTeamRail(NULL), 0) == -1);
}

static void check_suspension(void)
{
    uint64_t value = 0;

    EXPECT(ncclCommSuspend(*comms, 2) == ncclInvalidArgument);
    EXPECT(ncclCommResume(*comms) == ncclInvalidUsage);
    ON_ALL(ncclCommSuspend(comms[rank], NCCL_SUSPEND_MEM));
    EXPECT(ncclCommMemStats(*comms, ncclStatGpuMemSuspended, &value) == ncclSuccess && value == 1);
    EXPECT(ncclAllReduce(in, out, 1, ncclInt, ncclSum, *comms, NULL) == ncclInvalidUsage);
    ON_ALL(ncclCommResume(comms[rank]));
    EXPECT(ncclCommMemStats(*comms, ncclStatGpuMemTotal, &value) == ncclSuccess && value == 0);
    EXPECT(ncclCommMemStats(*comms, 4, &value) == ncclInvalidArgument);
    check_sum(comms, RANKS, 12);
}

static void check_encryption(void)
{
    ncclEncryptionConfig_t config = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
    ncclComm_t comm = NULL;
    ncclUniqueId id;

    config.mode = NCCL_ENCRYPTION_MODE_PSK;
    config.psk = "a key of more than thirty-two bytes";
    EXPECT(ncclSetEncryption(&config) == ncclInvalidUsage);
    EXPECT(ncclGetUniqueId(&id) == ncclInvalidUsage);
    EXPECT(ncclCommInitAll(&comm, 1, NULL) == ncclInvalidUsage &&
           strstr(ncclGetLastError(NULL), "cannot encrypt"));
    config.mode = NCCL_ENCRYPTION_MODE_NONE;
    OK(ncclSetEncryption(&config));
}

static void check_growth(void)
{
    ncclComm_t pair[2] = { NULL };
    ncclComm_t grown[RANKS] = { NULL };
    ncclUniqueId id;

    OK(ncclCommInitAll(pair, 2, NULL));
    OK(ncclCommGetUniqueId(*pair, &id));
    ON_ALL(ncclCommGrow(rank < 2 ? pair[rank] : NULL, RANKS, rank == 1 ? NULL : &id,
                        rank < 2 ? -1 : rank, &grown[rank], NULL));
    check_sum(grown, RANKS, 12);
    destroy(grown, RANKS);
    destroy(pair, 2);
}

static void check_creation(void)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t made[RANKS] = { NULL };
    ncclResult_t state = ncclInProgress;
    ncclUniqueId ids[2];
    int number = 0;

    OK(ncclGetUniqueId(ids));
    ON_ALL(ncclCommInitRank(&made[rank], RANKS, *ids, RANKS - 1 - rank));
    EXPECT(ncclCommUserRank(*made, &number) == ncclSuccess && number == 2);
    EXPECT(ncclCommCuDevice(*made, &number) == ncclSuccess && number == -1);
    check_sum(made, RANKS, 12);
    ON_ALL(ncclCommFinalize(made[rank]));
    EXPECT(ncclAllReduce(in, out, 1, ncclInt, ncclSum, *made, NULL) != ncclSuccess);
    destroy(made, RANKS);

    OK(ncclGetUniqueId(&ids[0]));
    OK(ncclGetUniqueId(&ids[1]));
    ON_RANKS(2, ncclCommInitRankScalable(&made[rank], 2, rank, 2, ids, &config));
    check_sum(made, 2, 5);
    destroy(made, 2);

    /* Only a communicator that does not block lets one thread make the ranks one by one. */
    OK(ncclGetUniqueId(ids));
    config.blocking = 0;
    EXPECT(ncclCommInitRankConfig(&made[0], 2, *ids, 0, &config) == ncclInProgress);
    EXPECT(ncclCommGetAsyncError(*made, &state) == ncclSuccess && state == ncclInProgress);
    OK(ncclCommInitRankConfig(&made[1], 2, *ids, 1, NULL));
    while (ncclCommGetAsyncError(*made, &state) == ncclSuccess && state == ncclInProgress)
        continue;
    OK(state);
    destroy(made, 2);

    /* Signals need no window if the configuration asks for them. */
    OK(ncclGetUniqueId(ids));
    config.blocking = config.rmaEagerInit = 1;
    EXPECT(ncclCommInitRankConfig(made, 1, *ids, 0, &config) == ncclSuccess &&
           ncclSignal(0, 0, 0, 0, *made, NULL) == ncclSuccess);
    destroy(made, 1);

    config.blocking = 2;
    EXPECT(ncclCommInitRankConfig(made, 1, *ids, 0, &config) == ncclInvalidArgument);
    OK(ncclGetUniqueId(ids));
    config.blocking = 1;
    config.netName = "absent";
    EXPECT(ncclCommInitRankConfig(made, 1, *ids, 0, &config) != ncclSuccess &&
           strstr(ncclGetLastError(NULL), "absent"));
}

static void check_split(void)
{
    ncclConfig_t old = { 20, NCCL_CONFIG_MAGIC, NCCL_VERSION(2, 14, 0), 1,
                         .netName = "past its size" };
    ncclComm_t parts[RANKS] = { NULL };
    int number = 0;

    ON_ALL(
        ncclCommSplit(comms[rank], rank < 2 ? 5 : NCCL_SPLIT_NOCOLOR, -rank, &parts[rank], &old));
    EXPECT(ncclCommUserRank(*parts, &number) == ncclSuccess && number == 1 && !parts[2]);
    check_sum(parts, 2, 5);

    OK(ncclCommAbort(parts[1]));
    EXPECT(ncclAllReduce(in, out, 1, ncclInt, ncclSum, *parts, NULL) == ncclRemoteError);
    ncclResult_t state = ncclSuccess;
    EXPECT(ncclCommGetAsyncError(*parts, &state) == ncclSuccess && state == ncclRemoteError);
    EXPECT(strstr(ncclGetLastError(*parts), "aborted"));
    OK(ncclCommAbort(*parts));
    memset(out, 0, sizeof(out));
}

static void check_recovery(void)
{
    ncclComm_t rest[RANKS] = { NULL };
    int excluded = 2;

    EXPECT(ncclCommRevoke(*comms, 1) == ncclInvalidArgument);
    for (int rank = 0; rank < RANKS; rank++)
        OK(ncclCommRevoke(comms[rank], NCCL_REVOKE_DEFAULT));
    EXPECT(ncclAllReduce(in, out, 1, ncclInt, ncclSum, *comms, NULL) != ncclSuccess);
    ON_RANKS(2, ncclCommShrink(comms[rank], &excluded, 1, &rest[rank], NULL, NCCL_SHRINK_DEFAULT));
    check_sum(rest, 2, 5);
    destroy(rest, 2);
}

/* The header lacks these, and none reads its arguments. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EXPECT_REFUSED_AS(result, name, gives)                                                     \
    do {                                                                                           \
        extern result name(void);                                                                  \
        EXPECT((name() gives) && strstr(ncclGetLastError(NULL), #name ": Weft has no"));           \
    } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */
#define EXPECT_REFUSED(name) EXPECT_REFUSED_AS(ncclResult_t, name, == ncclInvalidUsage)

static void check_refusals(void)
{
    size_t requirements[16] = { 0 }, device_comm[32] = { 0 }, handle;

    EXPECT(ncclDevCommCreate(comms[0], requirements, device_comm) == ncclInvalidUsage &&
           strstr(ncclGetLastError(NULL), "needs GPUs with virtual memory"));
    EXPECT(ncclDevCommDestroy(comms[0], device_comm) == ncclInvalidArgument);
    OK(ncclLsaBarrierCreateRequirement(ncclTeamLsa(comms[0]), 1, &handle, requirements));
    OK(ncclLLA2ACreateRequirement(1, ncclLLA2ACalcSlots(3, 12), &handle, requirements));
    EXPECT_REFUSED(ncclGinBarrierCreateRequirement);
    EXPECT_REFUSED(ncclGinInboxA2ACreateRequirement);
    EXPECT_REFUSED(ncclGinOutboxCreateRequirement);
    EXPECT_REFUSED(ncclGetMultimemDevicePointer);
    EXPECT_REFUSED(ncclGetLsaMultimemDevicePointer);
    EXPECT_REFUSED(ncclGetCftDeviceLeInfo);
    EXPECT_REFUSED(ncclGetPeerDeviceLeInfo);
    EXPECT_REFUSED(ncclGetMultimemDeviceLeInfo);
    EXPECT_REFUSED(ncclParamBind);
    EXPECT_REFUSED(ncclParamGet);
    EXPECT_REFUSED(ncclParamGetI8);
    EXPECT_REFUSED(ncclParamGetI16);
    EXPECT_REFUSED(ncclParamGetI32);
    EXPECT_REFUSED(ncclParamGetI64);
    EXPECT_REFUSED(ncclParamGetU8);
    EXPECT_REFUSED(ncclParamGetU16);
    EXPECT_REFUSED(ncclParamGetU32);
    EXPECT_REFUSED(ncclParamGetU64);
    EXPECT_REFUSED(ncclParamGetStr);
    EXPECT_REFUSED(ncclParamGetParameter);
    EXPECT_REFUSED(ncclParamGetAllParameterKeys);
    EXPECT_REFUSED(ncclAllReduceWithBias);
    EXPECT_REFUSED(mscclLoadAlgo);
    EXPECT_REFUSED(mscclRunAlgo);
    EXPECT_REFUSED(mscclUnloadAlgo);
    EXPECT_REFUSED_AS(ncclTeam_t, ncclTeamCft, .nRanks == 0);
    EXPECT_REFUSED_AS(ncclTeam_t, ncclTeamCftMultimem, .nRanks == 0);
    extern void ncclParamDumpAll(void);
    ncclParamDumpAll();
    EXPECT(strstr(ncclGetLastError(NULL), "ncclParamDumpAll: Weft has no"));
}

/* The header lacks these too. The second is a C++ function, whose map is never touched. */
void ncclResetDebugInitInternal(void);
ncclResult_t dump_comm(ncclComm_t comm,
                       void *map) __asm__("_Z12ncclCommDumpP8ncclCommRSt13unordered_mapINSt7__"
                                          "cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
                                          "S7_St4hashIS7_ESt8equal_toIS7_ESaISt4pairIKS7_S7_EEE");

static void check_stale_handle(ncclComm_t comm)
{
    ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
    ncclWindow_t window;
    ncclUniqueId id;
    uint64_t value;
    void *handle;
    const ncclResult_t results[] = {
        ncclCommDestroy(comm),
        ncclCommAbort(comm),
        ncclAllReduceConfig(in, out, 1, ncclInt, ncclSum, comm, NULL, NULL),
        ncclSignal(0, 0, 0, 0, comm, NULL),
        ncclCommRegister(comm, out, 1, &handle),
        ncclCommWindowRegister(comm, out, 1, &window, 0),
        ncclWinGetUserPtr(comm, NULL, &handle),
        ncclCommSuspend(comm, NCCL_SUSPEND_MEM),
        ncclCommResume(comm),
        ncclCommMemStats(comm, ncclStatGpuMemTotal, &value),
        ncclCommQueryProperties(comm, &properties),
        ncclCommGetUniqueId(comm, &id),
    };

    for (size_t i = 0; i < sizeof(results) / sizeof(*results); i++)
        EXPECT(results[i] == ncclInvalidArgument);
}

int main(void)
{
    int number = 0;

    EXPECT(ncclGetVersion(&number) == ncclSuccess && number == NCCL_VERSION_CODE &&
           sizeof(ncclConfig_t) == 120 && sizeof(ncclCollConfig_t) == 72 &&
           sizeof(ncclCommProperties_t) == 152);
    EXPECT(strstr(ncclGetErrorString(ncclInvalidArgument), "argument"));
    EXPECT(strstr(ncclGetErrorString(ncclRemoteError), "remote"));

    /* The test looks for the version line, which only this setting brings. */
    setenv("NCCL_DEBUG", "VERSION", 1);
    ncclResetDebugInit();
    ncclResetDebugInitInternal();
    OK(ncclCommInitAll(comms, RANKS, NULL));
    check_collectives();
    check_exchanges();
    check_operators();
    check_estimate();
    check_memory();
    check_configured();
    check_one_sided();
    check_properties();
    check_suspension();
    check_encryption();
    check_growth();
    OK(dump_comm(*comms, NULL));
    check_creation();
    check_split();
    check_recovery();
    check_refusals();
    destroy(comms, RANKS);
    check_stale_handle(*comms);
    return failures != 0;
}
