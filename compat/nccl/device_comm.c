/* Device communicators: what a kernel needs for NCCL's barriers and LL all-to-all. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "nccl/windows.h"

#define MOST_REQUIREMENTS 65536
#define MOST_ALIGNMENT ((size_t)2 << 20)
#define MOST_RESOURCE_BYTES ((size_t)UINT32_MAX * RESOURCE_UNIT)

struct creation {
    weft_comm *comm;
    unsigned version;
    const struct comm_layout *layout;
    char *result;
    struct barrier_handle lsa_barrier, hybrid_barrier;
    void *buffer;
    size_t bytes;
    bool is_cleared;
    weft_window *window;
};

/* Requirements */

/* Each barrier has two epochs, an inbox for multimem, and an inbox for each rank. */
static struct resource_requirement require_barriers(int nranks, int count,
                                                    struct barrier_handle *handle)
{
    handle->count = count;
    return (struct resource_requirement){ .bytes = (size_t)count * (3 + (size_t)nranks) *
                                                   sizeof(uint32_t),
                                          .alignment = sizeof(uint32_t),
                                          .buffer = &handle->buffer };
}

DEFINE(ncclResult_t, LsaBarrierCreateRequirement, ncclTeam_t team, int count, void *handle,
       void *requirement)
{
    if (!handle || !requirement || count < 0 || team.nRanks < 1)
        return refuse(WEFT_INVALID_ARGUMENT,
                      "ncclLsaBarrierCreateRequirement takes a team, a count "
                      "that is not negative, and no NULL");
    *(struct resource_requirement *)requirement = require_barriers(team.nRanks, count, handle);
    return ncclSuccess;
}

/* A slot is an LL line, with 8 bytes of data. */
DEFINE(int, LLA2ACalcSlots, int elements, int element_bytes)
{
    return (int)(elements * howmany((int64_t)element_bytes, 8));
}

/* Each block has a line for its epoch, and two banks of slots. */
DEFINE(ncclResult_t, LLA2ACreateRequirement, int blocks, int slots, void *handle, void *requirement)
{
    struct all_to_all_handle *all_to_all = handle;
    size_t lines = (size_t)blocks * (1 + 2 * (size_t)slots);

    if (!handle || !requirement || blocks < 0 || slots < 0 || lines > MOST_RESOURCE_BYTES / 16)
        return refuse(WEFT_INVALID_ARGUMENT, "ncclLLA2ACreateRequirement takes counts that are not "
                                             "negative and fit 512 GiB, and no NULL");
    all_to_all->slots = (uint32_t)slots;
    *(struct resource_requirement *)requirement = (struct resource_requirement){
        .bytes = 16 * lines, .alignment = 16, .buffer = &all_to_all->buffer
    };
    return ncclSuccess;
}

/* Where a versioned structure has its magic number, which is odd, that of 2.28 has a pointer. */
static ncclResult_t read_requirements(const struct requirements *given, struct requirements *read)
{
    const size_t start = offsetof(struct requirements, resources);

    if (given->magic == NCCL_API_MAGIC) {
        memcpy(read, given, MIN(MAX(given->size, start), sizeof(*read)));
        if (comm_layout_of(read->version))
            return ncclSuccess;
        return refuse(
            WEFT_INVALID_USAGE,
            "ncclDevCommCreate: Weft does not know the device API of NCCL %u.%u.%u; build "
            "the program with the headers of a release from 2.28.7 to 2.32.3",
            read->version / 10000, read->version / 100 % 100, read->version % 100);
    }
    read->version = UNSTATED_VERSION;
    memcpy((char *)read + start, given, offsetof(struct requirements, lsa_barriers) - start);
    if (read->barriers)
        return refuse(
            WEFT_INVALID_USAGE,
            "ncclDevCommCreate: the program is built with NCCL 2.28.3, which Weft does not "
            "serve, or sets barrierCount with a later 2.28; build it with 2.29 or later");
    memcpy((char *)read + start, given, offsetof(struct requirements, gin_connection) - start);
    return ncclSuccess;
}

/* NULL if there is none. Up to 2.29.3, a barrier along the rail did not ask for GIN. */
static const char *absent_feature(const struct requirements *wanted)
{
    bool gin = wanted->forces_gin || wanted->gin_connection || wanted->gin_signals > 0 ||
               wanted->gin_counters > 0 || wanted->world_gin_barriers > 0 ||
               (wanted->rail_gin_barriers > 0 && wanted->version > NCCL_VERSION(2, 29, 3));
    bool multimem = wanted->multimem;
    const struct resource_requirement *resource = wanted->resources;
    const struct team_requirement *team = wanted->teams;

    for (int i = 0; resource && i < MOST_REQUIREMENTS; i++, resource = resource->next)
        gin |= resource->gin_signals > 0 || resource->gin_counters > 0;
    for (int i = 0; team && i < MOST_REQUIREMENTS; i++, team = team->next)
        multimem |= team->multimem;
    if (resource || team)
        return "room for a list of more than 65536 requirements";
    if (gin)
        return "kernel-initiated networking (GIN); see ginType of ncclCommQueryProperties";
    if (multimem)
        return "multimem; see multimemSupport of ncclCommQueryProperties";
    if (wanted->cft_capabilities || wanted->cft_barriers)
        return "compute fabric transport; see cftSupport of ncclCommQueryProperties";
    return NULL;
}

static bool place_resource(struct creation *self, const struct resource_requirement *resource)
{
    size_t alignment = MAX(resource->alignment, RESOURCE_UNIT);

    if (alignment > MOST_ALIGNMENT || !powerof2(alignment))
        return false;
    size_t offset = roundup(self->bytes, alignment);
    if (offset > MOST_RESOURCE_BYTES || resource->bytes > MOST_RESOURCE_BYTES - offset)
        return false;
    if (resource->buffer)
        *resource->buffer = (uint32_t)(offset / RESOURCE_UNIT);
    self->bytes = offset + resource->bytes;
    return true;
}

/* Before 2.30, the barriers of all kinds of team share those of the LSA team. */
static bool place_resources(struct creation *self, const struct requirements *wanted, int team_size)
{
    bool has_hybrid = self->layout->hybrid_barrier != 0;

    if (wanted->barriers < 0 || wanted->lsa_barriers < 0)
        return false;
    struct resource_requirement hybrid =
        require_barriers(team_size, has_hybrid ? wanted->barriers : 0, &self->hybrid_barrier);
    struct resource_requirement lsa =
        require_barriers(team_size, MAX(wanted->lsa_barriers, has_hybrid ? 0 : wanted->barriers),
                         &self->lsa_barrier);

    lsa.next = &hybrid;
    hybrid.next = wanted->resources;
    for (const struct resource_requirement *each = &lsa; each; each = each->next)
        if (!place_resource(self, each))
            return false;
    self->bytes = MAX(self->bytes, RESOURCE_UNIT);
    return true;
}

/* Creation */

/* Before the registration, after which a peer may write there. */
static weft_status clear_resources(void *argument, const struct weft_extension_services *with)
{
    struct creation *self = argument;

    if (!with)
        return WEFT_OK;
    void *zeros = calloc(1, self->bytes);
    weft_status status =
        zeros
            ? with->accel->memory->upload(with->accel->context, self->buffer, zeros, self->bytes)
            : with->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot make a device communicator");
    free(zeros);
    self->is_cleared = status == WEFT_OK;
    return status;
}

/* 2^32 / divisor, rounded down and cut to 32 bits, with which NCCL's kernels divide. */
static uint32_t reciprocal_of(int divisor)
{
    return (uint32_t)(((uint64_t)1 << 32) / (uint64_t)divisor);
}

static void write_comm(const struct creation *self, const struct published_window *resources,
                       uint32_t *abort_flag)
{
    const struct comm_layout *layout = self->layout;
    ncclTeam_t world = pncclTeamWorld((ncclComm_t)self->comm);
    ncclTeam_t team = pncclTeamLsa((ncclComm_t)self->comm);
    const unsigned stamp[2] = { NCCL_API_MAGIC, self->version };
    const struct comm_head head = { .rank = world.rank,
                                    .nranks = world.nRanks,
                                    .nranks_reciprocal = reciprocal_of(MAX(world.nRanks, 1)),
                                    .team_rank = team.rank,
                                    .team_size = team.nRanks,
                                    .team_size_reciprocal = reciprocal_of(MAX(team.nRanks, 1)),
                                    .window_table = resources->table,
                                    .resource_window = resources->handle };
    char *to = self->result;

    memset(to, 0, layout->bytes);
    memcpy(to, stamp, layout->head);
    memcpy(to + layout->head, &head, sizeof(head));
    memcpy(to + layout->flat, (const void *)&resources->record.flat, sizeof(uintptr_t));
    memcpy(to + layout->stride_in_4g, &resources->record.stride_in_4g, sizeof(uint32_t));
    memcpy(to + layout->lsa_barrier, &self->lsa_barrier, sizeof(self->lsa_barrier));
    if (layout->abort_flag)
        memcpy(to + layout->abort_flag, (const void *)&abort_flag, sizeof(abort_flag));
    if (layout->hybrid_barrier)
        memcpy(to + layout->hybrid_barrier, &self->hybrid_barrier, sizeof(self->hybrid_barrier));
}

static weft_status publish_comm(struct creation *self, const struct weft_extension_services *with)
{
    struct published_window resources;
    uint32_t *abort_flag;

    /* Even one that is of no use is listed, so that its buffer is freed with the communicator. */
    weft_status status = publish_window(self->comm, with, self->window, true, &resources);
    if (status != WEFT_OK)
        return status;
    self->buffer = NULL;
    if (!self->window->flat)
        return with->services->fail(WEFT_SYSTEM_ERROR, 0,
                                    "ncclDevCommCreate: this rank cannot map its peers' virtual "
                                    "memory; let the ranks of a host see each other's GPUs, and "
                                    "share a network namespace");
    status = weft_comm_abort_flag(self->comm, &abort_flag);
    if (status == WEFT_OK && self->is_cleared)
        write_comm(self, &resources, abort_flag);
    return status;
}

static weft_status finish_creation(void *argument, const struct weft_extension_services *with)
{
    struct creation *self = argument;

    weft_status status = with && self->window ? publish_comm(self, with) : WEFT_OK;
    weft_mem_free(self->buffer);
    free(self);
    return status;
}

static weft_status submit(struct creation *self)
{
    weft_comm *comm = self->comm;

    /* A step that is refused fails the group, and the last still has its turn, to clean up. */
    weft_group_start();
    weft_comm_take_turn(comm, clear_resources, self);
    weft_comm_window_register(comm, self->buffer, self->bytes, &self->window, 0);
    weft_status status = weft_comm_take_turn(comm, finish_creation, self);
    weft_status ended = weft_group_end();
    return status == WEFT_OK ? ended : status;
}

DEFINE(ncclResult_t, DevCommCreate, ncclComm_t comm, const void *requirements, void *device_comm)
{
    struct weft_comm_properties ours = { .size = sizeof(ours) };
    struct creation creation = { .comm = COMM, .result = device_comm };
    struct requirements wanted = { 0 };

    if (!requirements || !device_comm)
        return refuse(WEFT_INVALID_ARGUMENT, "ncclDevCommCreate: an argument is NULL");
    weft_status status = weft_comm_get_properties(COMM, &ours);
    if (status != WEFT_OK)
        return refuse(status, "ncclDevCommCreate: %s", weft_get_last_error(NULL));
    ncclResult_t result = read_requirements(requirements, &wanted);
    if (result != ncclSuccess)
        return result;
    const char *absent = ours.has_flat_windows
                             ? absent_feature(&wanted)
                             : "device API on this communicator, which needs GPUs with virtual "
                               "memory; see deviceApiSupport of ncclCommQueryProperties";
    if (absent)
        return refuse(WEFT_INVALID_USAGE, "ncclDevCommCreate: Weft has no %s", absent);
    creation.version = wanted.uses_runtime_version ? NCCL_VERSION_CODE : wanted.version;
    creation.layout = comm_layout_of(creation.version);
    if (!place_resources(&creation, &wanted, ours.team_size))
        return refuse(WEFT_INVALID_ARGUMENT,
                      "ncclDevCommCreate takes no negative count, alignments that are powers of "
                      "two up to 2 MiB, and resources of up to 512 GiB");

    struct creation *kept = malloc(sizeof(*kept));
    status =
        kept ? weft_mem_alloc_on(&creation.buffer, creation.bytes, ours.device) : WEFT_SYSTEM_ERROR;
    if (status != WEFT_OK) {
        free(kept);
        return refuse(status,
                      "ncclDevCommCreate: cannot allocate %zu bytes of resources; free some memory",
                      creation.bytes);
    }
    *kept = creation;
    return result_of(submit(kept));
}

DEFINE(ncclResult_t, DevCommDestroy, ncclComm_t comm, const void *device_comm)
{
    const unsigned *stamp = device_comm;

    if (!device_comm)
        return refuse(WEFT_INVALID_ARGUMENT, "ncclDevCommDestroy: the device communicator is NULL");
    const struct comm_head *head = (const void *)(*stamp == NCCL_API_MAGIC ? stamp + 2 : stamp);
    /* PyTorch calls this at exit, when the communicator has gone and taken the resources along. */
    if (comm && head->resource_window && !has_windows(COMM))
        return ncclSuccess;
    return result_of(withdraw_window(COMM, head->resource_window, true));
}
