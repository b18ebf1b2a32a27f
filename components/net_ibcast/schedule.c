#include "net_ibcast/schedule.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file_limit.h"
#include "net_ib/link.h"

#define MOST_ENTRY_BYTES 65536 /* that the links of a process may add at one time */

struct schedule {
    struct cast cast; /* first: the state is also a struct cast */
    FILE *log;
    uint64_t log_ns, log_at;
    unsigned number;
};

static FILE *open_log(const struct weft_services *services, const char *directory)
{
    char host[HOST_NAME_MAX + 1] = "";
    char path[PATH_MAX];

    gethostname(host, sizeof(host) - 1);
    snprintf(path, sizeof(path), "%s/cast_log_%s_%d", directory, host, (int)getpid());
    FILE *log = fopen(path, "ae");
    if (!log)
        services->log(WEFT_LOG_WARN, "cannot write %s (%s); change net.ibcast.sched.log_path", path,
                      strerror(errno));
    return log;
}

static void *create(const struct weft_services *services, const struct verbs_config *verbs,
                    int qp_count, int rail_count, const int speeds[])
{
    (void)rail_count;
    static _Atomic unsigned made;
    const struct cast_config *config = (const struct cast_config *)verbs;
    struct cast_settings settings = {
        .parameters = { config->enable, config->round_robin, verbs->split_data, config->split_min },
        .update_ns = (uint64_t)config->update_us * 1000,
        .reset_ns = (uint64_t)config->reset_ms * 1000000,
        .sample_weight = config->sample_weight,
    };
    struct schedule *schedule = calloc(1, sizeof(*schedule));

    if (!schedule)
        return NULL;
    cast_init(&schedule->cast, &settings, qp_count, speeds);
    schedule->log = *config->log_path ? open_log(services, config->log_path) : NULL;
    schedule->log_ns = (uint64_t)config->log_us * 1000;
    schedule->number = made++;
    return schedule;
}

static void destroy(void *state)
{
    struct schedule *schedule = state;

    if (schedule->log)
        fclose(schedule->log);
    free(schedule);
}

static bool route(void *state, uint64_t sequence, size_t bytes, uint64_t now, struct route *chosen)
{
    (void)now;
    return cast_route(state, sequence, bytes, chosen);
}

static void queued(void *state, int qp, size_t bytes)
{
    cast_queued(state, qp, bytes);
}

static void posted(void *state, uint64_t now)
{
    struct schedule *schedule = state;
    struct stat facts;

    cast_posted(state, now);
    if (!schedule->log || now < schedule->log_at)
        return;
    schedule->log_at = now + schedule->log_ns;
    if (fstat(fileno(schedule->log), &facts) != 0 ||
        !file_may_grow_to((size_t)facts.st_size + MOST_ENTRY_BYTES))
        return;
    for (int i = 0; i < schedule->cast.count; i++) {
        const struct weft_cast_qp *qp = &schedule->cast.qps[i].stats;
        fprintf(schedule->log,
                "time_us=%" PRIu64 " link=%u qp=%d weight_ppm=%d tokens=%d rtt_ns=%" PRIu64
                " min_rtt_ns=%" PRIu64 " bytes=%" PRIu64 "\n",
                now / 1000, schedule->number, i, (int)(qp->weight * 1e6), qp->tokens, qp->rtt_ns,
                qp->min_rtt_ns, qp->bytes);
        fflush(schedule->log); /* whole lines, since a process's links share the file */
    }
}

static void delivered(void *state, int qp, size_t bytes, uint64_t queued_at, uint64_t now)
{
    cast_delivered(state, qp, bytes, queued_at, now);
}

static void set_usable(void *state, int qp, bool usable)
{
    cast_set_usable(state, qp, usable);
}

static void figures(const void *state, int qp, double *weight, double *mbit)
{
    *weight = ((const struct cast *)state)->qps[qp].stats.weight;
    *mbit = cast_mbit(state, qp);
}

const struct verbs_scheduler cast_scheduler = {
    .create = create,
    .destroy = destroy,
    .route = route,
    .queued = queued,
    .posted = posted,
    .delivered = delivered,
    .set_usable = set_usable,
    .figures = figures,
};

static struct cast *cast_of(struct verbs_link *link, const void *argument)
{
    if (link && (!link->schedule || !argument))
        link->services->fail(WEFT_INVALID_ARGUMENT, 0, "%s",
                             argument ? "only a sending link has a scheduler"
                                      : "an argument is NULL");
    return link && argument ? link->schedule : NULL;
}

static weft_status get_state(void *link, struct weft_cast_state *state)
{
    const struct cast *cast = cast_of(link, state);
    struct weft_cast_state whole;

    if (!cast)
        return WEFT_INVALID_ARGUMENT;
    cast_state(cast, &whole);
    whole.size = state->size;
    memcpy(state, &whole, MIN(state->size, sizeof(whole)));
    return WEFT_OK;
}

static weft_status set_tokens(void *link, const int tokens[], int nqps)
{
    struct cast *cast = cast_of(link, tokens);

    if (!cast)
        return WEFT_INVALID_ARGUMENT;
    if (nqps == cast->count && cast_set_tokens(cast, tokens))
        return WEFT_OK;
    return ((struct verbs_link *)link)
        ->services->fail(WEFT_INVALID_ARGUMENT, 0,
                         "give tokens for all %d queue pairs, none negative and not all 0",
                         cast->count);
}

static weft_status set_parameters(void *link, const struct weft_cast_parameters *parameters)
{
    struct cast *cast = cast_of(link, parameters);

    if (!cast)
        return WEFT_INVALID_ARGUMENT;
    cast->settings.parameters = *parameters;
    return WEFT_OK;
}

const struct weft_cast_ops cast_ops = { sizeof(cast_ops), get_state, set_tokens, set_parameters };
