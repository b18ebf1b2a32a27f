/*
 * For a library on top of Weft that keeps something of its own on a communicator's GPU, as the
 * drop-in for NCCL does for its device API. Applications have no need of this.
 */
#ifndef WEFT_EXTENSION_H
#define WEFT_EXTENSION_H

#include <weft/accel.h>

#ifdef __cplusplus
extern "C" {
#endif

/** What a library may use of a communicator. Both members last until it closes. */
struct weft_extension_services {
    const struct weft_services *services;
    const struct weft_accel *accel;
};

/** @p services is NULL if its turn will never come, as when its group has failed. */
typedef weft_status weft_turn(void *argument, const struct weft_extension_services *services);

/**
 * Have @p turn called once the registrations that were made before it have ended, whether well or
 * not. In a group, or on a communicator that does not block, that is later and on another thread.
 * It is called exactly once, also if this fails, and its error is the call's or the group's.
 */
WEFT_EXPORT weft_status weft_comm_take_turn(weft_comm *comm, weft_turn *turn, void *argument);

/**
 * From a turn: have @p call made when the communicator is freed. The GPU's kernels have ended by
 * then, and the communicator takes no more calls.
 */
WEFT_EXPORT weft_status weft_comm_at_close(weft_comm *comm, void (*call)(void *), void *argument);

/**
 * From a turn, on a GPU: a pinned word for kernels whose waits Weft cannot see. It becomes 1 once
 * the communicator has failed or been aborted, or has lost any rank.
 */
WEFT_EXPORT weft_status weft_comm_abort_flag(weft_comm *comm, uint32_t **flag);

#ifdef __cplusplus
}
#endif

#endif
