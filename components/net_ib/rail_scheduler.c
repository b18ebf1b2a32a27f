#include "net_ib/rail_scheduler.h"

#include <stdlib.h>

#include "common/cast/scheduler.h"

#define TIMED_BYTES 4096 /* a shorter chunk's time is the latency, and says little of the rate */

struct schedule {
    struct cast rails;
    const struct verbs_config *config;
    int qps_per_rail;
    bool usable[VERBS_MAX_QPS];
};

static void *create(const struct weft_services *services, const struct verbs_config *config,
                    int qp_count, int rail_count, const int speeds[])
{
    struct cast_settings settings = { .parameters = { .enable = true,
                                                      .split_min = services->stripe_bytes } };
    struct schedule *schedule = calloc(1, sizeof(*schedule));

    if (!schedule)
        return NULL;
    cast_init(&schedule->rails, &settings, rail_count, speeds);
    schedule->config = config;
    schedule->qps_per_rail = qp_count / rail_count;
    for (int qp = 0; qp < qp_count; qp++)
        schedule->usable[qp] = true;
    return schedule;
}

/* List up to @p most of the rail's usable QPs, from its number @p turn on. Returns how many. */
static int qps_of_rail(const struct schedule *schedule, int rail, uint64_t turn, int most,
                       uint8_t qps[])
{
    int count = 0;

    for (int i = 0; i < schedule->qps_per_rail && count < most; i++) {
        int round = (int)((turn + (uint64_t)i) % (uint64_t)schedule->qps_per_rail);
        int qp = round * schedule->rails.count + rail;
        if (schedule->usable[qp])
            qps[count++] = (uint8_t)qp;
    }
    return count;
}

static bool route(void *state, uint64_t sequence, size_t bytes, uint64_t now, struct route *chosen)
{
    struct schedule *schedule = state;
    bool splits = schedule->config->split_data && bytes >= schedule->config->split_threshold;
    struct route rails;

    if (!cast_level(&schedule->rails, bytes, now, &rails))
        return false;
    chosen->count = 0;
    chosen->is_weighted = rails.is_weighted;
    for (int i = 0; i < rails.count; i++) {
        int count = qps_of_rail(schedule, rails.qps[i], sequence, splits ? VERBS_MAX_QPS : 1,
                                chosen->qps + chosen->count);
        for (int j = 0; rails.is_weighted && j < count; j++)
            chosen->weights[chosen->count + j] = rails.weights[i] / count;
        chosen->count += count;
    }
    return true;
}

static void queued(void *state, int qp, size_t bytes)
{
    struct cast *rails = &((struct schedule *)state)->rails;
    cast_queued(rails, qp % rails->count, bytes);
}

static void posted(void *state, uint64_t now)
{
    (void)state;
    (void)now;
}

static void delivered(void *state, int qp, size_t bytes, uint64_t queued_at, uint64_t now)
{
    struct cast *rails = &((struct schedule *)state)->rails;
    cast_acknowledged(rails, qp % rails->count, bytes, queued_at, now, bytes < TIMED_BYTES);
}

static int count_usable(const struct schedule *schedule, int rail)
{
    uint8_t qps[VERBS_MAX_QPS];
    return qps_of_rail(schedule, rail, 0, VERBS_MAX_QPS, qps);
}

static void set_usable(void *state, int qp, bool usable)
{
    struct schedule *schedule = state;
    int rail = qp % schedule->rails.count;

    schedule->usable[qp] = usable;
    cast_set_usable(&schedule->rails, rail, count_usable(schedule, rail) > 0);
}

static void figures(const void *state, int qp, double *weight, double *mbit)
{
    const struct schedule *schedule = state;
    int rail = qp % schedule->rails.count;
    double part = schedule->usable[qp] ? 1.0 / count_usable(schedule, rail) : 0;

    *weight = part * cast_share(&schedule->rails, rail);
    *mbit = part * cast_mbit(&schedule->rails, rail);
}

const struct verbs_scheduler verbs_rail_scheduler = {
    .needs_several_rails = true,
    .create = create,
    .destroy = free,
    .route = route,
    .queued = queued,
    .posted = posted,
    .delivered = delivered,
    .set_usable = set_usable,
    .figures = figures,
};
