/* The public calls that make, query and end communicators. */
#include <sys/param.h>

#include "base/clock.h"
#include "engine/engine.h"
#include "engine/group.h"

#define POLL_SECONDS 100e-6
#define RELEASE_SECONDS 0.8

weft_status weft_get_version(int *version)
{
    if (!version)
        return weft_report_null(__func__, "version");
    *version = WEFT_VERSION_CODE;
    return WEFT_OK;
}

const char *weft_get_last_error(weft_comm *comm)
{
    if (comm && weft_trouble_status(&comm->health.failure) != WEFT_OK)
        return comm->health.failure.text;
    return weft_error_text();
}

weft_status weft_comm_init_rank_config(weft_comm **comm, int nranks, weft_unique_id id, int rank,
                                       const weft_config *config)
{
    struct weft_init init = {
        .comm = comm, .nranks = nranks, .rank = rank, .id = id, .config = WEFT_CONFIG_INITIALIZER
    };

    if (!comm)
        return weft_refuse(weft_report_null("weft_comm_init_rank", "comm"));
    *comm = NULL;
    if (nranks < 1 || nranks > WEFT_MAX_RANKS || rank < 0 || rank >= nranks)
        return weft_refuse(weft_fail(WEFT_INVALID_ARGUMENT, 0,
                                     "there is no rank %d of %d: ranks count from 0, and there can "
                                     "be 1 to %d",
                                     rank, nranks, WEFT_MAX_RANKS));
    if (config && config->size < offsetof(weft_config, settings) + sizeof(config->settings))
        return weft_refuse(weft_fail(WEFT_INVALID_ARGUMENT, 0,
                                     "config has no size; start from WEFT_CONFIG_INITIALIZER"));
    if (config)
        memcpy(&init.config, config, MIN(config->size, sizeof(init.config)));
    return weft_submit_init(&init);
}

weft_status weft_comm_init_rank(weft_comm **comm, int nranks, weft_unique_id id, int rank)
{
    return weft_comm_init_rank_config(comm, nranks, id, rank, NULL);
}

/*
 * A running batch lets go within moments, and then nothing uses its buffers. One that is queued
 * behind other work may take any time, but never starts, so it can be left to do the freeing.
 */
static void release_when_unused(weft_comm *comm)
{
    double until = weft_now() + RELEASE_SECONDS;
    while (comm->engine->references > 1 && weft_now() < until)
        weft_sleep(POLL_SECONDS);
    weft_comm_release(comm);
}

weft_status weft_comm_destroy(weft_comm *comm)
{
    if (!comm)
        return WEFT_OK;
    while (comm->engine->finished != comm->engine->issued)
        weft_sleep(POLL_SECONDS);
    release_when_unused(comm);
    return WEFT_OK;
}

weft_status weft_comm_abort(weft_comm *comm)
{
    if (!comm)
        return WEFT_OK;
    weft_control_abort(comm->control);
    release_when_unused(comm);
    return WEFT_OK;
}

weft_status weft_comm_count(const weft_comm *comm, int *count)
{
    if (!comm || !count)
        return weft_report_null(__func__, "comm or count");
    *count = comm->layout.nranks;
    return WEFT_OK;
}

weft_status weft_comm_user_rank(const weft_comm *comm, int *rank)
{
    if (!comm || !rank)
        return weft_report_null(__func__, "comm or rank");
    *rank = comm->layout.rank;
    return WEFT_OK;
}

weft_status weft_comm_get_async_error(weft_comm *comm, weft_status *error)
{
    if (!comm || !error)
        return weft_report_null(__func__, "comm or error");
    *error = weft_trouble_status(&comm->health.loss);
    if (weft_trouble_status(&comm->health.failure) != WEFT_OK)
        *error = weft_comm_raise(comm);
    else if (*error != WEFT_OK)
        weft_error_adopt(*error, comm->health.loss.text);
    return WEFT_OK;
}
