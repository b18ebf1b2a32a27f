/* This rank's means of reading the other ranks of its host. */
#ifndef WEFT_DDA_HOST_PEERS_H
#define WEFT_DDA_HOST_PEERS_H

#include <sys/types.h>

#include "dda/config.h"
#include "dda/host/shm_segment.h"

struct dda_mapping {
    uint64_t id, address, bytes; /* as in struct weft_shared */
    char *base;
};

struct dda_peer {
    struct dda_shm_segment *segment;
    const char *owner_address; /* where its owner has it */
    pid_t pid;
    bool same_process;
    int refusal; /* the errno with which process_vm_readv fails, or 0; EFAULT only for one call */
    struct dda_mapping *mappings; /* a cache, indexed by id */

    /* Its input to the current call. */
    enum dda_access access;
    bool needs_system_call;
    const char *block;
};

struct dda_peers {
    const struct weft_services *services;
    const struct weft_layout *layout;
    const struct weft_accel *accel;

    size_t chunk_bytes;
    bool single_copy;       /* process_vm_readv works between every pair */
    const void *unreadable; /* the latest input of this rank's that it did not work for */
    size_t mappings_per_peer;
    struct dda_mapping *mappings;
    struct dda_peer *of; /* by rank, this one's included */
};

/*
 * ThreadSanitizer pairs a release with an acquire by address, and each rank of a process maps a
 * segment at its own. So both are told to it once more, at the owner's.
 */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define DDA_TSAN_ANNOTATE(order, peer, flag)                                                       \
    if ((peer)->same_process)                                                                      \
    __tsan_##order((char *)(peer)->owner_address + ((char *)(flag) - (char *)(peer)->segment))
#else
#define DDA_TSAN_ANNOTATE(order, peer, flag) (void)0
#endif

/** Collective. The caller has set the first four members; close it even after a failure. */
weft_status dda_peers_open(struct dda_peers *peers, const struct dda_config *config,
                           struct weft_team *team);
void dda_peers_close(struct dda_peers *peers);

/** Note where the first slot of a call says that the input of @p rank is. */
weft_status dda_peer_locate(struct dda_peers *peers, int rank, const struct dda_slot *slot);

/** Copy from the block of a peer that needs a system call, or else set its refusal. */
void dda_peer_read(const struct dda_peers *peers, int rank, size_t offset, void *to, size_t bytes);

#endif
