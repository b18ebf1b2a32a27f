/* Puts, signals and waits, and the pointers of windows. */
#include <weft/one_sided.h>

#include "nccl/windows.h"

#define SIGNALS_PER_CONTEXT 32
#define CONTEXTS (WEFT_SIGNALS / SIGNALS_PER_CONTEXT)
#define WINDOW window_of(window)

/*
 * Contexts are NCCL's separate queues. One ordered queue serves them all, with separate counters.
 */
static ncclResult_t find_signal(const char *call, int signal, int context, unsigned flags,
                                int *ours)
{
    *ours = 0;
    if (flags)
        return refuse(WEFT_INVALID_ARGUMENT, "%s takes no flag", call);
    if (signal < 0 || signal >= SIGNALS_PER_CONTEXT || context < 0 || context >= CONTEXTS)
        return refuse(WEFT_INVALID_ARGUMENT,
                      "%s: there is no signal %d in context %d; Weft has %d contexts of %d signals",
                      call, signal, context, CONTEXTS, SIGNALS_PER_CONTEXT);
    *ours = context * SIGNALS_PER_CONTEXT + signal;
    return ncclSuccess;
}

DEFINE(ncclResult_t, PutSignal, const void *send, size_t count, ncclDataType_t type, int peer,
       ncclWindow_t window, size_t offset, int signal, int context, unsigned flags, ncclComm_t comm,
       void *stream)
{
    ncclResult_t result = find_signal("ncclPutSignal", signal, context, flags, &signal);

    return result != ncclSuccess ? result
                                 : result_of(weft_put_signal(send, count, TYPE, peer, WINDOW,
                                                             offset, signal, COMM, stream));
}

DEFINE(ncclResult_t, Signal, int peer, int signal, int context, unsigned flags, ncclComm_t comm,
       void *stream)
{
    ncclResult_t result = find_signal("ncclSignal", signal, context, flags, &signal);

    return result != ncclSuccess ? result : result_of(weft_signal(peer, signal, COMM, stream));
}

static ncclResult_t wait_for(const ncclWaitSignalDesc_t *wait, ncclComm_t comm, void *stream)
{
    int signal;

    if (wait->opCnt < 1)
        return refuse(WEFT_INVALID_ARGUMENT,
                      "ncclWaitSignal: opCnt is %d; wait for at least one signal", wait->opCnt);
    ncclResult_t result = find_signal("ncclWaitSignal", wait->sigIdx, wait->ctx, 0, &signal);
    return result != ncclSuccess
               ? result
               : result_of(weft_wait_signal(wait->peer, signal, (size_t)wait->opCnt, COMM, stream));
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is NCCL's */
DEFINE(ncclResult_t, WaitSignal, int count, ncclWaitSignalDesc_t *waits, ncclComm_t comm,
       void *stream)
{
    ncclResult_t result = ncclSuccess;

    if (count < 1 || !waits)
        return refuse(WEFT_INVALID_ARGUMENT, "ncclWaitSignal needs at least one descriptor");
    if (count == 1)
        return wait_for(waits, comm, stream);
    /* In a group, so that a bad descriptor keeps the ones before it from taking signals. */
    weft_group_start();
    for (int i = 0; i < count && result == ncclSuccess; i++)
        result = wait_for(&waits[i], comm, stream);
    weft_status status = weft_group_end();
    return result == ncclSuccess ? result_of(status) : result;
}

DEFINE(ncclResult_t, GetPeerDevicePointer, ncclWindow_t window, size_t offset, int peer,
       void **pointer)
{
    return result_of(weft_window_pointer(WINDOW, offset, peer, pointer));
}

DEFINE(ncclResult_t, GetLsaDevicePointer, ncclWindow_t window, size_t offset, int lsa_rank,
       void **pointer)
{
    weft_comm *owner;

    weft_status status = weft_window_comm(WINDOW, &owner);
    if (status != WEFT_OK)
        return result_of(status);
    ncclTeam_t team = pncclTeamLsa((ncclComm_t)owner);
    if (lsa_rank < 0 || lsa_rank >= team.nRanks)
        return refuse(
            WEFT_INVALID_ARGUMENT,
            "ncclGetLsaDevicePointer: there is no rank %d in a team of %d; see ncclTeamLsa",
            lsa_rank, team.nRanks);
    status = weft_window_pointer(WINDOW, offset,
                                 pncclTeamRankToWorld((ncclComm_t)owner, team, lsa_rank), pointer);
    if (status == WEFT_OK && !*pointer)
        return refuse(WEFT_INVALID_USAGE, "ncclGetLsaDevicePointer: that rank's buffer cannot be "
                                          "mapped; take it from ncclMemAlloc");
    return result_of(status);
}

DEFINE(ncclResult_t, WinGetUserPtr, ncclComm_t comm, ncclWindow_t window, void **pointer)
{
    weft_comm *owner = NULL;
    int rank;

    weft_status status = weft_comm_user_rank(COMM, &rank);
    if (status == WEFT_OK)
        status = weft_window_comm(WINDOW, &owner);
    if (status == WEFT_OK && owner != COMM)
        return refuse(WEFT_INVALID_ARGUMENT,
                      "ncclWinGetUserPtr: the window is of another communicator");
    return result_of(status == WEFT_OK ? weft_window_pointer(WINDOW, 0, rank, pointer) : status);
}
