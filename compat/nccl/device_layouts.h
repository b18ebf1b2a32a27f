/*
 * NCCL's device code is all in its headers, and so is compiled into the program. The library only
 * fills the structures that this code reads. Here is where each release has their members.
 */
#ifndef WEFT_COMPAT_DEVICE_LAYOUTS_H
#define WEFT_COMPAT_DEVICE_LAYOUTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** ncclWindow_vidmem, to which an ncclWindow_t points. All releases agree on what is used here. */
struct window_record {
    void *on_host;
    char *flat;
    int32_t team_rank, rank;
    uint32_t stride_in_4g;
    uint8_t for_multimem_and_gin[68];
};

#define WINDOWS_PER_TABLE 32

/** ncclDevCommWindowTable, which ncclFindWindow() searches. */
struct window_table {
    struct window_entry {
        void *buffer;
        size_t bytes;
        void *record;
    } entries[WINDOWS_PER_TABLE];
    void *next;
};

/** ncclLsaBarrierHandle. A buffer is given by its offset in the resources, in these units. */
#define RESOURCE_UNIT 128
struct barrier_handle {
    uint32_t buffer;
    int32_t count;
};

/** ncclLLA2AHandle. */
struct all_to_all_handle {
    uint32_t buffer, slots;
};

/** ncclDevResourceRequirements. */
struct resource_requirement {
    struct resource_requirement *next;
    size_t bytes, alignment;
    uint32_t *buffer;
    int gin_signals, gin_counters;
    uint32_t *first_gin_signal, *first_gin_counter;
};

/** ncclTeamRequirements. */
struct team_requirement {
    struct team_requirement *next;
    int nranks, rank, stride;
    bool multimem;
    void *multimem_handle;
};

/** ncclDevCommRequirements. Each release has appended to it, and 2.28 lacks the first three. */
struct requirements {
    size_t size;
    unsigned magic, version;
    struct resource_requirement *resources;
    struct team_requirement *teams;
    bool multimem;
    int barriers, lsa_barriers, rail_gin_barriers;
    int unused_counts[2];
    bool forces_gin;
    int gin_contexts, gin_signals, gin_counters; /* 2.28 and 2.29.2 end here */
    int gin_connection;
    int gin_hints[3];
    int world_gin_barriers;
    int more_gin_hints[3];
    bool uses_runtime_version;
    int cft_capabilities, cft_barriers;
};

/** The part of ncclDevComm that all releases have in one run. */
struct comm_head {
    int32_t rank, nranks;
    uint32_t nranks_reciprocal;
    int32_t team_rank, team_size;
    uint32_t team_size_reciprocal;
    void *window_table, *resource_window;
};

/** Offsets in ncclDevComm. From `abort_flag` on, 0 says that the release lacks the member. */
struct comm_layout {
    unsigned first_version, last_version;
    size_t bytes;
    size_t head;               /* if it is not 0, the magic number and the version come first */
    size_t flat, stride_in_4g; /* of the resources */
    size_t lsa_barrier, abort_flag, hybrid_barrier;
};

/* Callers do not state a version before 2.29. 2.28.3, which has other layouts, is not served. */
#define UNSTATED_VERSION 22807

static const struct comm_layout comm_layouts[] = {
    { UNSTATED_VERSION, 22903, 200, .head = 0, .flat = 48, .stride_in_4g = 64, .lsa_barrier = 120 },
    { 22905, 22907, 224, .head = 0, .flat = 48, .stride_in_4g = 64, .lsa_barrier = 120,
      .abort_flag = 216 },
    { 23000, 23007, 240, .head = 8, .flat = 56, .stride_in_4g = 72, .lsa_barrier = 128,
      .abort_flag = 208, .hybrid_barrier = 216 },
    { 23100, 23203, 248, .head = 8, .flat = 48, .stride_in_4g = 56, .lsa_barrier = 80,
      .abort_flag = 168, .hybrid_barrier = 176 },
};

/** NULL if the table lacks it. */
static inline const struct comm_layout *comm_layout_of(unsigned version)
{
    for (size_t i = 0; i < sizeof(comm_layouts) / sizeof(comm_layouts[0]); i++)
        if (version >= comm_layouts[i].first_version && version <= comm_layouts[i].last_version)
            return &comm_layouts[i];
    return NULL;
}

#endif
