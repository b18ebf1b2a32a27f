/* A communicator's properties, teams and memory. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/inspect.h>
#include <weft/resources.h>

#include "nccl/device_layouts.h"
#include "nccl/forward.h"

/* NVML numbers all GPUs of the machine, whichever of them CUDA shows. -1 if it does not answer. */
static int nvml_index_of(const char *bus_id)
{
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
    unsigned index = (unsigned)-1;
    void *device;

    if (!nvml)
        return -1;
    int (*init)(void) = dlsym(nvml, "nvmlInit_v2");
    int (*find)(const char *, void **) = dlsym(nvml, "nvmlDeviceGetHandleByPciBusId_v2");
    int (*index_of)(void *, unsigned *) = dlsym(nvml, "nvmlDeviceGetIndex");
    int (*shutdown)(void) = dlsym(nvml, "nvmlShutdown");
    if (init && find && index_of && shutdown && init() == 0) {
        if (find(bus_id, &device) == 0)
            index_of(device, &index);
        shutdown();
    }
    dlclose(nvml);
    return (int)index;
}

DEFINE(ncclResult_t, CommQueryProperties, ncclComm_t comm, ncclCommProperties_t *properties)
{
    struct weft_comm_properties ours = { .size = sizeof(ours) };

    weft_status status = weft_comm_get_properties(COMM, properties ? &ours : NULL);
    if (status != WEFT_OK || !properties)
        return result_of(status);
    if (properties->magic != NCCL_API_MAGIC)
        return refuse(
            WEFT_INVALID_USAGE,
            "the ncclCommProperties_t does not start from NCCL_COMM_PROPERTIES_INITIALIZER");
    size_t size = properties->size;
    ncclCommProperties_t all;

    memset(&all, 0, sizeof(all));
    memcpy(&all, properties, offsetof(ncclCommProperties_t, rank));
    all.rank = ours.rank;
    all.nRanks = ours.nranks;
    all.cudaDev = MAX(ours.device, -1);
    all.nvmlDev = strncmp(ours.arch, "sm_", 3) == 0 ? nvml_index_of(ours.bus_id) : -1;
    /* As in NCCL, a communicator of several teams would need GIN to count. */
    all.deviceApiSupport = ours.has_flat_windows && ours.team_size == ours.nranks &&
                           comm_layout_of(properties->version);
    all.devCommRuntimeVersionSize = comm_layout_of(NCCL_VERSION_CODE)->bytes;
    all.nLsaTeams = ours.nranks / ours.team_size;
    all.hostRmaSupport = ours.has_one_sided;
    all.commHash = ours.hash;
    /* What a later version has added is a feature that Weft lacks, and 0 says so. */
    memset(properties, 0, size);
    memcpy(properties, &all, MIN(size, sizeof(all)));
    return ncclSuccess;
}

/* All zero after an error. */
static struct weft_comm_properties properties_of(ncclComm_t comm)
{
    struct weft_comm_properties properties = { .size = sizeof(properties) };

    weft_comm_get_properties(COMM, &properties);
    return properties;
}

DEFINE(ncclTeam_t, TeamWorld, ncclComm_t comm)
{
    struct weft_comm_properties ours = properties_of(comm);

    return (ncclTeam_t){ ours.nranks, ours.rank, 1 };
}

DEFINE(ncclTeam_t, TeamLsa, ncclComm_t comm)
{
    struct weft_comm_properties ours = properties_of(comm);

    return (ncclTeam_t){ ours.team_size, ours.rank % MAX(ours.team_size, 1), 1 };
}

DEFINE(ncclTeam_t, TeamRail, ncclComm_t comm)
{
    struct weft_comm_properties ours = properties_of(comm);
    int stride = MAX(ours.team_size, 1);

    return (ncclTeam_t){ ours.nranks / stride, ours.rank / stride, stride };
}

static int translate_rank(ncclTeam_t to, ncclTeam_t from, int rank)
{
    return to.nRanks ? to.rank + (rank - from.rank) * from.stride : -1;
}

DEFINE(int, TeamRankToWorld, ncclComm_t comm, ncclTeam_t team, int rank)
{
    return translate_rank(pncclTeamWorld(comm), team, rank);
}

DEFINE(int, TeamRankToLsa, ncclComm_t comm, ncclTeam_t team, int rank)
{
    return translate_rank(pncclTeamLsa(comm), team, rank);
}

DEFINE(ncclResult_t, CommSuspend, ncclComm_t comm, int flags)
{
    int count;

    if (flags & ~NCCL_SUSPEND_MEM)
        return refuse(WEFT_INVALID_ARGUMENT, "ncclCommSuspend takes no flag but NCCL_SUSPEND_MEM");
    /* With no flag it is asked to free nothing, and NCCL then only checks the handle. */
    return result_of(flags ? weft_comm_suspend(COMM) : weft_comm_count(COMM, &count));
}

DEFINE(ncclResult_t, CommResume, ncclComm_t comm)
{
    return result_of(weft_comm_resume(COMM));
}

DEFINE(ncclResult_t, CommMemStats, ncclComm_t comm, ncclCommMemStat_t which, uint64_t *value)
{
    struct weft_memory_stats stats = { .size = sizeof(stats) };

    weft_status status = weft_comm_memory_stats(COMM, value ? &stats : NULL);
    if (status != WEFT_OK || !value)
        return result_of(status);
    if ((unsigned)which > ncclStatGpuMemTotal)
        return refuse(WEFT_INVALID_ARGUMENT, "ncclCommMemStats: there is no statistic %d",
                      (int)which);
    const uint64_t values[] = { stats.suspendable, stats.is_suspended, stats.persistent,
                                stats.suspendable + stats.persistent };
    *value = values[which];
    return ncclSuccess;
}

/*
 * RCCL's ncclCommDump(), which takes a C++ map. PyTorch calls it while it reports a timeout, and
 * gives that report up after an error. As RCCL does, this logs the state and leaves the map alone.
 */
WEFT_EXPORT ncclResult_t dump_comm(ncclComm_t comm, void *map) __asm__(
    "_Z12ncclCommDumpP8ncclCommRSt13unordered_mapINSt7__cxx1112basic_stringIcSt11char_"
    "traitsIcESaIcEEE"
    "S7_St4hashIS7_ESt8equal_toIS7_ESaISt4pairIKS7_S7_EEE");
ncclResult_t dump_comm(ncclComm_t comm, void *map)
{
    char *json;

    (void)comm;
    (void)map;
    weft_status status = weft_inspect_process(getpid(), &json);
    if (status != WEFT_OK)
        return result_of(status);
    fprintf(stderr, "weft dump: %s\n", json);
    free(json);
    return ncclSuccess;
}
