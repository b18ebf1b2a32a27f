/* The public calls of weft/elastic.h. */
#include <weft/elastic.h>

#include "api/connect.h"
#include "api/create.h"
#include "api/group.h"
#include "base/clock.h"
#include "wireup/consensus.h"
#include "wireup/id.h"

#define ATTEMPTS 3 /* with the same survivors */

weft_status weft_comm_get_failed_ranks(weft_comm *comm, int ranks[], int capacity, int *count)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm || !count || (!ranks && capacity > 0))
        return weft_report_null(__func__, "comm, ranks or count");
    weft_status status = weft_comm_check_made(comm);
    if (status != WEFT_OK)
        return weft_report(status);
    *count = 0;
    if (weft_control_first_failed(comm->control) < 0)
        return WEFT_OK;
    for (int rank = 0; rank < comm->layout.nranks; rank++)
        if (weft_has_failed(weft_control_presence(comm->control, rank)) && (*count)++ < capacity)
            ranks[*count - 1] = rank;
    return WEFT_OK;
}

/* A creation fails on all living ranks or on none, so they all come back for the next attempt. */
static weft_status adopt_survivors(struct weft_async_job *job, struct weft_subset *subset)
{
    int attempts = 0;

    for (int before = 0;; weft_handle_reset(job->made)) {
        weft_subset_free(subset);
        weft_status status = weft_subset_of_survivors(job->comm, job->made, subset);
        if (status != WEFT_OK)
            return status;
        attempts = subset->nranks == before ? attempts + 1 : 1;
        before = subset->nranks;
        status = weft_handle_adopt(job->made, subset);
        if (status != WEFT_REMOTE_ERROR || attempts == ATTEMPTS)
            return status;
        weft_pass_on_doubts(&job->made->wireup, subset->old_ranks, &job->comm->wireup);
        weft_log(WEFT_LOG_INFO, "the survivors start over: %s", weft_error_text());
    }
}

static weft_status run_shrink(struct weft_async_job *job)
{
    struct weft_comm *comm = job->comm;
    struct weft_subset subset = { 0 };

    /* A rank in a split or a listed shrink would wait for this one in vain. */
    weft_control_abandon(comm->control, WEFT_EVERY_EXCHANGE,
                         weft_fail(WEFT_REMOTE_ERROR, 0, "%s",
                                   weft_error_status(&comm->health.loss) != WEFT_OK
                                       ? comm->health.loss.text
                                       : "it has called weft_comm_shrink_to_survivors"));
    comm->wireup.started = weft_now();
    comm->wireup.warned_at = 0;
    job->made->handle->agrees_on_outcome = true;
    weft_status status = adopt_survivors(job, &subset);
    *comm->wireup.waiting = '\0';
    if (status == WEFT_OK) {
        weft_control_retire(comm->control);
        if (job->old_ranks)
            memcpy(job->old_ranks, subset.old_ranks, (size_t)subset.nranks * sizeof(int));
    } else {
        weft_control_withdraw(comm->control,
                              WEFT_LEFT); /* or the others would wait for this rank */
        weft_while(status, "%s", job->call);
    }
    weft_subset_free(&subset);
    return status;
}

weft_status weft_comm_shrink_to_survivors(weft_comm *comm, weft_comm **rest, int old_ranks[],
                                          const weft_config *config)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_config in_effect;

    if (weft_inherit_config(comm, rest, config, &in_effect) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (comm->handle->is_shrunk)
        return WEFT_REFUSE_ARGUMENT(
            "%s: the communicator has been given to it before; use the one that it made", __func__);
    struct weft_async_job job = {
        .run = run_shrink, .call = __func__, .comm = comm, .result = rest
    };
    job.old_ranks = old_ranks;
    comm->handle->is_shrunk = true;
    weft_comm_revoke(comm);
    return weft_submit_job(&job, &in_effect);
}

weft_status weft_comm_get_unique_id(weft_comm *comm, weft_unique_id *id)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm || !id)
        return weft_report_null(__func__, "comm or id");
    weft_status status = weft_comm_check_made(comm);
    return weft_report(status == WEFT_OK ? weft_id_open(comm->runtime, id) : status);
}

/** What each member passed to weft_comm_grow(). */
struct proposal {
    int32_t nranks, has_id;
    weft_unique_id id;
};

static weft_status merge_proposals(const struct proposal *all, int count, struct proposal *merged)
{
    int holder = -1;

    for (int rank = 0; rank < count; rank++) {
        if (all[rank].nranks != all->nranks)
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "rank 0 grows to %d ranks and rank %d to %d; pass the same nranks "
                             "everywhere",
                             all->nranks, rank, all[rank].nranks);
        if (all[rank].has_id && holder >= 0 &&
            memcmp(&all[rank].id, &all[holder].id, sizeof(all->id)) != 0)
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "ranks %d and %d pass different ids; pass the newcomers', or NULL",
                             holder, rank);
        holder = holder < 0 && all[rank].has_id ? rank : holder;
    }
    if (holder < 0)
        return weft_fail(WEFT_INVALID_USAGE, 0, "no member passes the id; at least one must");
    *merged = all[holder];
    return WEFT_OK;
}

static weft_status agree_on_id(struct weft_comm *comm, struct proposal *proposal)
{
    struct proposal *all = calloc((size_t)comm->layout.nranks, sizeof(*all));

    weft_wireup_resume(&comm->wireup, false);
    weft_status status = all ? weft_wireup_all_gather(&comm->wireup, proposal, all, sizeof(*all))
                             : weft_fail_memory();
    if (all && status == WEFT_OK)
        status = merge_proposals(all, comm->layout.nranks, proposal);
    weft_wireup_end(&comm->wireup, status);
    free(all);
    return status;
}

/* They wait at the rendezvous, for members that will not come. */
static void turn_newcomers_away(struct weft_async_job *job, weft_status status)
{
    char cause[WEFT_MESSAGE_BYTES];

    memcpy(cause, weft_error_text(), sizeof(cause));
    weft_comm_take_rank(job->made, job->init.rank, job->init.nranks);
    weft_status taken = weft_comm_take_id(job->made, &job->init.id);
    weft_fail(status, 0, "%s", cause);
    if (taken == WEFT_OK)
        weft_wireup_fail(&job->made->wireup, status);
}

static weft_status run_grow(struct weft_async_job *job)
{
    struct proposal proposal = { job->init.nranks, job->init.has_id, job->init.id };
    weft_status status = job->comm ? agree_on_id(job->comm, &proposal) : WEFT_OK;

    if (status != WEFT_OK && job->init.has_id)
        turn_newcomers_away(job, status);
    if (status != WEFT_OK)
        return weft_while(status, "%s", job->call);
    job->made->handle->agrees_on_outcome = true;
    job->made->wireup.parent = job->comm ? &job->comm->wireup : NULL;
    status = weft_handle_connect(job->made, &proposal.id, job->init.rank, job->init.nranks);
    if (status != WEFT_OK && job->comm)
        weft_pass_on_doubts(&job->made->wireup, NULL, &job->comm->wireup);
    return status == WEFT_REMOTE_ERROR && job->comm
               ? weft_wireup_find_cause(&job->comm->wireup, -1, status)
               : status;
}

static weft_status check_growth(const weft_comm *comm, int nranks, const weft_unique_id *id,
                                int rank)
{
    if (nranks > WEFT_MAX_RANKS || (comm && nranks <= comm->layout.nranks))
        return WEFT_REFUSE_ARGUMENT(
            "weft_comm_grow: nranks is %d; it counts members and newcomers, up to %d", nranks,
            WEFT_MAX_RANKS);
    if (comm && rank != -1)
        return WEFT_REFUSE_ARGUMENT(
            "weft_comm_grow: a member keeps its rank, and so passes -1, not %d", rank);
    if (!comm && (!id || rank < 1 || rank >= nranks))
        return WEFT_REFUSE_ARGUMENT(
            "weft_comm_grow: a newcomer passes the id, and a rank after the members' and "
            "below %d",
            nranks);
    return WEFT_OK;
}

weft_status weft_comm_grow(weft_comm *comm, int nranks, const weft_unique_id *id, int rank,
                           weft_comm **grown, const weft_config *config)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_config in_effect = WEFT_CONFIG_INITIALIZER;

    if (!grown)
        return weft_refuse(weft_report_null(__func__, "grown"));
    *grown = NULL;
    if ((comm ? weft_inherit_config(comm, grown, config, &in_effect)
              : weft_read_config(config, &in_effect)) != WEFT_OK ||
        check_growth(comm, nranks, id, rank) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    struct weft_async_job job = {
        .run = run_grow,
        .call = __func__,
        .comm = comm,
        .result = grown,
        .init = { id ? *id : (weft_unique_id){ "" }, comm ? comm->layout.rank : rank, nranks,
                  id != NULL },
    };
    return weft_submit_job(&job, &in_effect);
}
