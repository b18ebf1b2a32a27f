/* The calls of weft/extension.h. */
#include <weft/extension.h>

#include "api/group.h"

static weft_status run_turn(struct weft_async_job *job)
{
    struct weft_comm *comm = job->comm;
    weft_turn *turn = job->turn;

    job->turn = NULL;
    return turn(job->turn_argument,
                &(struct weft_extension_services){ .services = &comm->runtime->services,
                                                   .accel = &comm->accel });
}

weft_status weft_comm_take_turn(weft_comm *comm, weft_turn *turn, void *argument)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!turn)
        return weft_refuse(weft_report_null(__func__, "turn"));
    weft_status status = comm ? weft_comm_check_made(comm) : weft_report_null(__func__, "comm");
    if (status != WEFT_OK) {
        turn(argument, NULL);
        return weft_refuse(status);
    }
    struct weft_async_job job = {
        .run = run_turn, .comm = comm, .turn = turn, .turn_argument = argument
    };
    return weft_submit_job(&job, NULL);
}

weft_status weft_comm_at_close(weft_comm *comm, void (*call)(void *), void *argument)
{
    if (!comm || !call)
        return weft_report_null(__func__, "comm or call");
    struct weft_closer *closer = malloc(sizeof(*closer));
    if (!closer)
        return weft_report(weft_fail_memory());
    *closer = (struct weft_closer){ comm->memory->closers, call, argument };
    comm->memory->closers = closer;
    return WEFT_OK;
}

static void free_abort_flag(void *argument)
{
    struct weft_comm *comm = argument;

    comm->accel.memory->release(comm->accel.context, WEFT_SPACE_PINNED,
                                atomic_exchange(&comm->memory->users_abort_flag, NULL));
}

weft_status weft_comm_abort_flag(weft_comm *comm, uint32_t **flag)
{
    if (!comm || !flag)
        return weft_report_null(__func__, "comm or flag");
    if (!comm->accel.gpu)
        return weft_report(
            weft_fail(WEFT_INVALID_USAGE, 0, "%s: the communicator has no GPU", __func__));
    *flag = comm->memory->users_abort_flag;
    if (*flag)
        return WEFT_OK;
    weft_status status = weft_comm_at_close(comm, free_abort_flag, comm);
    if (status == WEFT_OK)
        status = comm->accel.memory->reserve(comm->accel.context, WEFT_SPACE_PINNED, sizeof(**flag),
                                             (void **)flag);
    comm->memory->users_abort_flag = *flag;
    return weft_report(status);
}
