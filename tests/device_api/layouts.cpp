// Compiles only if compat/nccl/device_layouts.h agrees with the headers of one release of NCCL.
#include <stddef.h> // which those of 2.30 forget

#include <cstdio>
#include <nccl_device.h>

#include "nccl/device_layouts.h"

#define SAME(ours, member, theirs, their_member, shift)                                            \
    static_assert(offsetof(ours, member) == offsetof(theirs, their_member) + (shift), #member)
#define HAS(major, minor, patch) (NCCL_VERSION_CODE >= NCCL_VERSION(major, minor, patch))
#define REQUIREMENT(member, their_member)                                                          \
    SAME(requirements, member, ncclDevCommRequirements, their_member, HAS(2, 29, 0) ? 0 : 16)
#define HEAD(member, their_member)                                                                 \
    SAME(comm_head, member, ncclDevComm, their_member, -offsetof(ncclDevComm, rank))

SAME(window_record, flat, ncclWindow_vidmem, lsaFlatBase, 0);
SAME(window_record, team_rank, ncclWindow_vidmem, lsaRank, 0);
SAME(window_record, rank, ncclWindow_vidmem, worldRank, 0);
SAME(window_record, stride_in_4g, ncclWindow_vidmem, stride4G, 0);
static_assert(sizeof(window_record) >= sizeof(ncclWindow_vidmem));
SAME(window_table, next, ncclDevCommWindowTable, next, 0);
SAME(window_table, entries[1].bytes, ncclDevCommWindowTable, entries[1].size, 0);
SAME(window_table, entries[1].record, ncclDevCommWindowTable, entries[1].window, 0);
SAME(barrier_handle, count, ncclLsaBarrierHandle, nBarriers, 0);
SAME(all_to_all_handle, slots, ncclLLA2AHandle, nSlots, 0);
SAME(resource_requirement, alignment, ncclDevResourceRequirements, bufferAlign, 0);
SAME(resource_requirement, buffer, ncclDevResourceRequirements, outBufferHandle, 0);
SAME(resource_requirement, gin_counters, ncclDevResourceRequirements, ginCounterCount, 0);
static_assert(sizeof(resource_requirement) == sizeof(ncclDevResourceRequirements));
SAME(team_requirement, multimem, ncclTeamRequirements, multimem, 0);

HEAD(nranks_reciprocal, nRanks_rcp32);
HEAD(team_rank, lsaRank);
HEAD(team_size_reciprocal, lsaSize_rcp32);
HEAD(window_table, windowTable);
HEAD(resource_window, resourceWindow);

REQUIREMENT(resources, resourceRequirementsList);
REQUIREMENT(multimem, lsaMultimem);
REQUIREMENT(barriers, barrierCount);
REQUIREMENT(lsa_barriers, lsaBarrierCount);
REQUIREMENT(rail_gin_barriers, railGinBarrierCount);
REQUIREMENT(forces_gin, ginForceEnable);
REQUIREMENT(gin_counters, ginCounterCount);
#if HAS(2, 29, 5)
REQUIREMENT(gin_connection, ginConnectionType);
#define ABORT_FLAG offsetof(ncclDevComm, abortFlag)
#else
#define ABORT_FLAG 0
#endif
#if HAS(2, 30, 0)
REQUIREMENT(world_gin_barriers, worldGinBarrierCount);
#define HYBRID_BARRIER offsetof(ncclDevComm, hybridLsaBarrier)
#else
#define HYBRID_BARRIER 0
#endif
#if HAS(2, 32, 0)
REQUIREMENT(uses_runtime_version, useRuntimeVersion);
REQUIREMENT(cft_barriers, cftBarrierCount);
#endif

int main()
{
    const comm_layout *ours = comm_layout_of(NCCL_VERSION_CODE);
    bool agrees = ours && ours->bytes == sizeof(ncclDevComm) &&
                  ours->head == offsetof(ncclDevComm, rank) &&
                  ours->flat == offsetof(ncclDevComm, resourceWindow_inlined.lsaFlatBase) &&
                  ours->stride_in_4g == offsetof(ncclDevComm, resourceWindow_inlined.stride4G) &&
                  ours->lsa_barrier == offsetof(ncclDevComm, lsaBarrier) &&
                  ours->abort_flag == ABORT_FLAG && ours->hybrid_barrier == HYBRID_BARRIER;

    std::printf("%d %s\n", NCCL_VERSION_CODE, agrees ? "agrees" : "differs");
}
