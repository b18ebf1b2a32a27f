/* A program that knows only NCCL: three ranks in one thread, on host memory. */
#include <nccl.h>
#include <stdio.h>
#include <string.h>

#define RANKS 3
#define EXPECT(condition)                                                                          \
    (failures += !(condition) && printf("line %d: %s\n", __LINE__, ncclGetLastError(NULL)))
#define ON_ALL(call)                                                                               \
    for (int rank = ncclGroupStart(); rank < RANKS; rank++)                                        \
        (call);                                                                                    \
    EXPECT(ncclGroupEnd() == ncclSuccess)

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void *requirements, void *made);

int main(void)
{
    ncclConfig_t old = { 20, NCCL_CONFIG_MAGIC, NCCL_VERSION(2, 14, 0), 1,
                         .netName = "past its size" };
    ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
    int values[RANKS][RANKS] = { { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } };
    int results[RANKS][RANKS] = { { 0 } };
    ncclComm_t comms[RANKS] = { NULL };
    ncclComm_t parts[RANKS] = { NULL };
    int failures = 0;
    int number = 0;

    EXPECT(ncclGetVersion(&number) == ncclSuccess && number == NCCL_VERSION_CODE &&
           sizeof(ncclConfig_t) == 80);
    EXPECT(ncclCommInitAll(comms, RANKS, NULL) == ncclSuccess);
    ON_ALL(ncclAllToAll(values[rank], results[rank], 1, ncclInt, comms[rank], NULL));
    EXPECT(results[0][2] == 7 && results[2][1] == 6);
    ON_ALL(ncclCommSplit(comms[rank], rank / 2, -rank, &parts[rank], &old));
    EXPECT(ncclCommUserRank(parts[0], &number) == ncclSuccess && number == 1);
    ON_ALL(pncclAllReduce(values[rank], results[rank], 1, ncclInt, ncclSum, parts[rank], NULL));
    EXPECT(results[0][0] == 5 && results[2][0] == 7);

    ncclGroupStart();
    ncclBcast(values, RANKS, ncclInt, 0, *comms, NULL);
    EXPECT(ncclGroupSimulateEnd(&estimate) == ncclSuccess && estimate.estimatedTime > 0);
    EXPECT(ncclDevCommCreate(*comms, NULL, NULL) == ncclInvalidUsage &&
           strstr(ncclGetLastError(NULL), "device-side"));
    for (int rank = 0; rank < RANKS; rank++)
        EXPECT(ncclCommDestroy(parts[rank]) == ncclSuccess &&
               ncclCommDestroy(comms[rank]) == ncclSuccess);
    return failures;
}
