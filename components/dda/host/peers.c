#include "dda/host/peers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/shm/fd_channel.h"
#include "common/shm/segment.h"

#define BANK_BYTES (2U << 20) /* the most that a rank stages per round, whatever the rank count */
#define MAX_MAPPINGS 4096

struct process_info {
    int64_t pid;
    uint64_t segment, cookie_address, cookie;
    int64_t error; /* of this rank's trial reads */
};

static int read_process(pid_t pid, const void *from, void *to, size_t bytes)
{
    struct iovec local = { to, bytes };
    struct iovec remote = { (void *)from, bytes };

    ssize_t got = process_vm_readv(pid, &local, 1, &remote, 1, 0);
    return got < 0 ? errno : (size_t)got < bytes ? EFAULT : 0;
}

static const char *as_pointer(uint64_t address)
{
    return (const char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* In another pid namespace the number may be someone else's, so the cookie has to match too. */
static int try_reading(const struct dda_peers *peers, const struct process_info *all)
{
    for (int rank = 0; rank < peers->layout->nranks; rank++) {
        uint64_t cookie = 0;
        if (peers->of[rank].same_process)
            continue;
        int error = read_process(peers->of[rank].pid, as_pointer(all[rank].cookie_address), &cookie,
                                 sizeof(cookie));
        if (error || cookie != all[rank].cookie)
            return error ? error : ESRCH;
    }
    return 0;
}

static weft_status probe_single_copy(struct dda_peers *peers, struct weft_team *team, bool wanted)
{
    const struct weft_layout *layout = peers->layout;
    struct process_info own = { .pid = getpid(),
                                .segment = (uintptr_t)peers->of[layout->rank].segment,
                                .cookie_address = (uintptr_t)&own.cookie };
    struct process_info *all = calloc((size_t)layout->nranks, sizeof(*all));
    int error = 0;

    if (!all || getrandom(&own.cookie, sizeof(own.cookie), 0) < 0) {
        free(all);
        return peers->services->fail(WEFT_SYSTEM_ERROR, errno, "cannot greet the other ranks");
    }
    weft_status status = team->all_gather(team, &own, all, sizeof(own));
    for (int rank = 0; rank < layout->nranks; rank++) {
        peers->of[rank].pid = (pid_t)all[rank].pid;
        peers->of[rank].owner_address = as_pointer(all[rank].segment);
        peers->of[rank].same_process = layout->process_of[rank] == layout->process_of[layout->rank];
    }
    if (status == WEFT_OK) {
        own.error = wanted ? try_reading(peers, all) : ECANCELED;
        status = team->all_gather(team, &own, all, sizeof(own));
    }
    for (int rank = 0; rank < layout->nranks && !error; rank++)
        error = (int)all[rank].error;
    free(all);

    peers->single_copy = !error;
    if (status == WEFT_OK && error && error != ECANCELED && layout->rank == 0)
        peers->services->log(WEFT_LOG_WARN,
                             "ranks cannot read each other's memory (process_vm_readv: %s), so "
                             "large buffers are copied twice; allow ptrace, use weft_mem_alloc, or "
                             "set coll.dda.single_copy_min to unlimited",
                             strerror(error));
    return status;
}

static weft_status map_segments(struct dda_peers *peers, struct weft_team *team, int *fds)
{
    const struct weft_layout *layout = peers->layout;
    size_t bytes = dda_shm_segment_bytes(peers->chunk_bytes, layout->nranks);
    int own;

    weft_status status = segment_create_reserved(peers->services, "weft-dda", bytes, &own);
    if (status != WEFT_OK)
        return status;
    status = fd_channel_exchange(peers->services, team, own, fds);
    fds[layout->rank] = own;
    for (int rank = 0; rank < layout->nranks; rank++) {
        void *base = NULL;
        if (status == WEFT_OK)
            status = segment_map(peers->services, fds[rank], 0, bytes,
                                 rank == layout->rank ? PROT_READ | PROT_WRITE : PROT_READ, &base);
        peers->of[rank].segment = base;
        if (fds[rank] >= 0)
            close(fds[rank]);
    }
    return status;
}

weft_status dda_peers_open(struct dda_peers *peers, const struct dda_config *config,
                           struct weft_team *team)
{
    size_t nranks = (size_t)peers->layout->nranks;
    int *fds = calloc(nranks, sizeof(int));

    peers->chunk_bytes = MAX(MIN(config->chunk_bytes, BANK_BYTES / nranks) / 256, 1) * 256;
    peers->mappings_per_peer = MAX(MIN(MAX_MAPPINGS / nranks, 256), 1);
    peers->mappings = calloc(nranks * peers->mappings_per_peer, sizeof(*peers->mappings));
    peers->of = calloc(nranks, sizeof(*peers->of));
    if (!fds || !peers->mappings || !peers->of) {
        free(fds);
        return peers->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot list the other ranks");
    }
    for (size_t rank = 0; rank < nranks; rank++)
        peers->of[rank].mappings = peers->mappings + rank * peers->mappings_per_peer;

    weft_status status = map_segments(peers, team, fds);
    free(fds);
    if (status == WEFT_OK)
        status = peers->accel->memory->meet_peers(peers->accel->context, team);
    if (status == WEFT_OK)
        status = probe_single_copy(peers, team, config->single_copy_min != WEFT_SIZE_UNLIMITED);
    return status;
}

static void forget(const struct dda_peers *peers, struct dda_mapping *mapping)
{
    if (mapping->base)
        peers->accel->memory->unmap(peers->accel->context, mapping->base, mapping->bytes);
    *mapping = (struct dda_mapping){ 0 };
}

void dda_peers_close(struct dda_peers *peers)
{
    for (int rank = 0; peers->of && peers->mappings && rank < peers->layout->nranks; rank++) {
        for (size_t i = 0; i < peers->mappings_per_peer; i++)
            if (peers->mappings[(size_t)rank * peers->mappings_per_peer + i].base)
                forget(peers, &peers->of[rank].mappings[i]);
        if (peers->of[rank].segment)
            munmap(peers->of[rank].segment,
                   dda_shm_segment_bytes(peers->chunk_bytes, peers->layout->nranks));
    }
    free(peers->mappings);
    free(peers->of);
}

weft_status dda_peer_locate(struct dda_peers *peers, int rank, const struct dda_slot *slot)
{
    const struct dda_location *location = (const struct dda_location *)slot->contents;
    struct dda_peer *peer = &peers->of[rank];

    peer->needs_system_call = peer->access == DDA_ADDRESSED && !peer->same_process;
    peer->block = as_pointer(location->address);
    if (peer->refusal == EFAULT)
        peer->refusal = 0;
    if (peer->access == DDA_ADDRESSED || peer->same_process || slot->bytes == 0)
        return WEFT_OK;

    struct dda_mapping *mapping = &peer->mappings[location->shared.id % peers->mappings_per_peer];
    if (mapping->id != location->shared.id) {
        struct weft_shared shared = location->shared;
        void *base;
        forget(peers, mapping);
        weft_status status = peers->accel->memory->map(peers->accel->context, rank, &shared, &base);
        if (status != WEFT_OK)
            return status;
        *mapping = (struct dda_mapping){ shared.id, shared.address, shared.bytes, base };
    }
    uint64_t offset = location->address - mapping->address;
    if (offset > mapping->bytes || slot->bytes > mapping->bytes - offset)
        return peers->services->fail(WEFT_INTERNAL_ERROR, 0,
                                     "the input of rank %d lies outside its allocation", rank);
    peer->block = mapping->base + offset;
    return WEFT_OK;
}

void dda_peer_read(const struct dda_peers *peers, int rank, size_t offset, void *to, size_t bytes)
{
    struct dda_peer *peer = &peers->of[rank];
    peer->refusal = read_process(peer->pid, peer->block + offset, to, bytes);
}
