/* The public calls that make communicators. */
#include "api/create.h"

#include <sys/param.h>

#include "api/group.h"
#include "wireup/id.h"

weft_status weft_read_config(const weft_config *given, weft_config *config)
{
    if (given && given->size < offsetof(weft_config, settings) + sizeof(given->settings))
        return WEFT_REFUSE_ARGUMENT("config has no size; start from WEFT_CONFIG_INITIALIZER");
    if (given)
        memcpy(config, given, MIN(given->size, sizeof(*config)));
    if (config->device < WEFT_DEVICE_DEFAULT)
        return WEFT_REFUSE_ARGUMENT("device %d is neither an ordinal nor a WEFT_DEVICE_*",
                                    config->device);
    if (config->min_blocks < 0 || config->max_blocks < 0)
        return WEFT_REFUSE_ARGUMENT("min_blocks or max_blocks is negative; 0 leaves it unset");
    return WEFT_OK;
}

static weft_status run_init(struct weft_async_job *job)
{
    return weft_handle_connect(job->made, &job->init.id, job->init.rank, job->init.nranks);
}

weft_status weft_comm_init_rank_config(weft_comm **comm, int nranks, weft_unique_id id, int rank,
                                       const weft_config *config)
{
    weft_config in_effect = WEFT_CONFIG_INITIALIZER;

    if (!comm)
        return weft_refuse(weft_report_null("weft_comm_init_rank", "comm"));
    *comm = NULL;
    if (nranks < 1 || nranks > WEFT_MAX_RANKS || rank < 0 || rank >= nranks)
        return WEFT_REFUSE_ARGUMENT(
            "there is no rank %d of %d: ranks count from 0, and there can be 1 to %d", rank, nranks,
            WEFT_MAX_RANKS);
    if (weft_read_config(config, &in_effect) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    struct weft_async_job job = { .run = run_init,
                                  .result = comm,
                                  .init = { id, rank, nranks, true } };
    return weft_submit_job(&job, &in_effect);
}

weft_status weft_comm_init_rank(weft_comm **comm, int nranks, weft_unique_id id, int rank)
{
    return weft_comm_init_rank_config(comm, nranks, id, rank, NULL);
}

weft_status weft_comm_init_rank_scalable(weft_comm **comm, int nranks, int rank, int nids,
                                         const weft_unique_id ids[], const weft_config *config)
{
    if (!ids || nids < 1)
        return WEFT_REFUSE_ARGUMENT("%s needs at least one id", __func__);
    for (int64_t spare = (int64_t)rank + 1; rank >= 0 && nranks > 0 && spare < nids;
         spare += nranks)
        if (memcmp(&ids[spare], &ids[0], sizeof(*ids)) != 0)
            weft_id_dismiss(&ids[spare]);
    return weft_comm_init_rank_config(comm, nranks, ids[0], rank, config);
}

weft_status weft_comm_init_all(weft_comm *comms[], int nranks, const int devices[])
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_unique_id id;

    if (!comms || nranks < 1 || nranks > WEFT_MAX_RANKS)
        return WEFT_REFUSE_ARGUMENT("%s needs an array for 1 to %d communicators", __func__,
                                    WEFT_MAX_RANKS);
    memset((void *)comms, 0, (size_t)nranks * sizeof(void *));
    weft_status status = weft_get_unique_id(&id);
    if (status != WEFT_OK)
        return weft_refuse(status);
    weft_group_start();
    for (int rank = 0; rank < nranks && status == WEFT_OK; rank++) {
        config.device = devices ? devices[rank] : rank;
        status = weft_comm_init_rank_config(&comms[rank], nranks, id, rank, &config);
    }
    if (status != WEFT_OK)
        weft_id_dismiss(&id);
    return weft_group_end();
}

static weft_status join_subset(struct weft_async_job *job, weft_status status,
                               struct weft_subset *subset)
{
    if (status == WEFT_OK && job->made)
        status = weft_handle_adopt(job->made, subset);
    int missed =
        job->made && job->made->control ? weft_control_first_failed(job->made->control) : -1;
    if (status == WEFT_REMOTE_ERROR && missed >= 0)
        status = weft_wireup_find_cause(&job->comm->wireup, subset->old_ranks[missed], status);
    weft_subset_free(subset);
    return status == WEFT_OK ? WEFT_OK : weft_while(status, "%s", job->call);
}

static weft_status run_split(struct weft_async_job *job)
{
    struct weft_subset subset = { 0 };
    weft_status status =
        weft_subset_by_color(job->comm, job->split.color, job->split.key, job->made, &subset);
    return join_subset(job, status, &subset);
}

static weft_status run_shrink(struct weft_async_job *job)
{
    struct weft_subset subset = { 0 };
    weft_status status = weft_subset_without(job->comm, job->excluded, job->made, &subset);
    return join_subset(job, status, &subset);
}

weft_status weft_inherit_config(const weft_comm *comm, weft_comm **child, const weft_config *given,
                                weft_config *config)
{
    if (!comm || !child)
        return WEFT_REFUSE_ARGUMENT("the communicator, or the place for the new one, is NULL");
    *child = NULL;
    if (weft_comm_check_live(comm) != WEFT_OK)
        return weft_refuse(WEFT_INVALID_ARGUMENT);
    if (!comm->handle->is_made)
        return WEFT_REFUSE_ARGUMENT("the communicator is not ready, or its creation has failed");
    *config = comm->handle->config;
    weft_status status = weft_read_config(given, config);
    config->device = comm->handle->config.device;
    return status;
}

weft_status weft_comm_split(weft_comm *comm, int color, int key, weft_comm **part,
                            const weft_config *config)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_config in_effect;

    if (weft_inherit_config(comm, part, config, &in_effect) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (color < WEFT_SPLIT_NOCOLOR)
        return WEFT_REFUSE_ARGUMENT("color %d is neither WEFT_SPLIT_NOCOLOR nor 0 or above", color);
    struct weft_async_job job = {
        .run = run_split, .call = __func__, .comm = comm, .result = part, .split = { color, key }
    };
    return weft_submit_job(&job, color == WEFT_SPLIT_NOCOLOR ? NULL : &in_effect);
}

weft_status weft_comm_shrink(weft_comm *comm, const int excluded[], int count, weft_comm **rest,
                             const weft_config *config, int flags)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    weft_config in_effect;

    if (weft_inherit_config(comm, rest, config, &in_effect) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    if (!excluded || count < 1 || flags & ~WEFT_SHRINK_ABORT)
        return WEFT_REFUSE_ARGUMENT(
            "a shrink takes at least one rank to exclude, and no flag but WEFT_SHRINK_ABORT");
    for (int i = 0; i < count; i++)
        if (excluded[i] < 0 || excluded[i] >= comm->layout.nranks ||
            excluded[i] == comm->layout.rank)
            return WEFT_REFUSE_ARGUMENT(
                "rank %d cannot exclude rank %d of %d; only the ranks that stay call",
                comm->layout.rank, excluded[i], comm->layout.nranks);
    struct weft_async_job job = { .run = run_shrink,
                                  .call = __func__,
                                  .comm = comm,
                                  .result = rest,
                                  .excluded = calloc((size_t)comm->layout.nranks, sizeof(bool)) };
    if (!job.excluded)
        return weft_refuse(weft_fail_memory());
    for (int i = 0; i < count; i++)
        job.excluded[excluded[i]] = true;
    if (flags & WEFT_SHRINK_ABORT)
        weft_comm_revoke(comm);
    return weft_submit_job(&job, &in_effect);
}
