#include "common/cast/scheduler.h"

#include <string.h>
#include <sys/param.h>

#define MEMORY_NS 100e6  /* after which a sample counts half */
#define HORIZON_NS 50e6  /* the most work that split messages queue on a QP */
#define HEADER_BYTES 128 /* what even an empty message costs */
#define LEAST_SHARE 0.01 /* of an even one, so that a slow QP is still measured */
#define MAX_TOKENS (1 << 20)
#define TIE 1e-9

#define LEAST_WINDOW_BYTES 262144 /* that a QP may have queued, however slow it seems */
#define LEAST_SHARE_BYTES 1024
#define PROBE_BYTES 4096 /* that a QP too slow for a share gets now and then, to be measured */
#define PROBE_NS 500000000U
#define ALIKE_RATIO 1.15 /* paces this close differ by noise, and following it costs 3% */
#define SMALL_BACKLOG_BYTES 32768

void cast_init(struct cast *cast, const struct cast_settings *settings, int count,
               const int speeds[])
{
    memset(cast, 0, sizeof(*cast));
    cast->settings = *settings;
    cast->count = count;
    for (int i = 0; i < count; i++) {
        cast->usable[i] = true;
        cast->qps[i].speed = MAX(speeds[i], 1);
    }
}

/* Tokens */

/* The usable QP that is furthest below (@p sign 1) or above (-1) its exact share of tokens. */
static struct weft_cast_qp *furthest_off(struct cast *cast, int sign)
{
    struct weft_cast_qp *found = NULL;
    double most = 0;

    for (int i = 0; i < cast->count; i++) {
        struct weft_cast_qp *qp = &cast->qps[i].stats;
        double off = sign * (CAST_TOKENS * qp->weight - qp->tokens);
        if (cast->usable[i] && qp->tokens + sign > 0 && (!found || off > most + TIE)) {
            found = qp;
            most = off;
        }
    }
    return found;
}

/* By largest remainder, and at least one each. */
static void deal_tokens(struct cast *cast)
{
    struct weft_cast_qp *qp;
    int total = 0;

    for (int i = 0; i < cast->count; i++) {
        qp = &cast->qps[i].stats;
        qp->tokens = cast->usable[i] ? MAX((int)(CAST_TOKENS * qp->weight), 1) : 0;
        total += qp->tokens;
    }
    for (; total < CAST_TOKENS && (qp = furthest_off(cast, 1)); total++)
        qp->tokens++;
    for (; total > CAST_TOKENS && (qp = furthest_off(cast, -1)); total--)
        qp->tokens--;
    for (int i = 0; i < cast->count; i++) {
        qp = &cast->qps[i].stats;
        qp->active_tokens = MIN(qp->active_tokens, qp->tokens);
    }
}

static void normalise_weights(struct cast *cast, double least_share)
{
    for (int pass = 0; pass < 2; pass++) {
        double sum = 0;
        for (int i = 0; i < cast->count; i++)
            sum += cast->qps[i].stats.weight;
        for (int i = 0; i < cast->count; i++) {
            double *weight = &cast->qps[i].stats.weight;
            *weight = sum ? *weight / sum : 0;
            if (pass == 0)
                *weight = cast->usable[i] ? MAX(*weight, least_share / cast->count) : 0;
        }
    }
}

bool cast_set_tokens(struct cast *cast, const int tokens[])
{
    bool any = false;

    for (int i = 0; i < cast->count; i++) {
        if (tokens[i] < 0 || tokens[i] > MAX_TOKENS)
            return false;
        any |= tokens[i] && cast->usable[i];
    }
    if (!any)
        return false;
    for (int i = 0; i < cast->count; i++) {
        struct weft_cast_qp *qp = &cast->qps[i].stats;
        qp->weight = qp->active_tokens = qp->tokens = cast->usable[i] ? tokens[i] : 0;
    }
    normalise_weights(cast, 0);
    cast->cursor = 0;
    cast->armed = true;
    return true;
}

static int spend_token(struct cast *cast)
{
    int left = 0;

    for (int i = 0; i < cast->count; i++)
        left += cast->qps[i].stats.active_tokens;
    for (int i = 0; !left && i < cast->count; i++)
        cast->qps[i].stats.active_tokens = cast->qps[i].stats.tokens;
    int qp = cast->cursor;
    for (int tried = 1; tried < cast->count && !cast->qps[qp].stats.active_tokens; tried++)
        qp = (qp + 1) % cast->count;
    cast->qps[qp].stats.active_tokens--;
    cast->cursor = (qp + 1) % cast->count;
    return qp;
}

/* Routes */

/* What is queued cannot be taken back, so a long queue would outlast a change in the rails. */
static bool has_enough_queued(const struct cast *cast)
{
    for (const struct cast_qp *each = cast->qps; each < cast->qps + cast->count; each++)
        if (each->queued_chunks >= 2 &&
            (!each->ns_per_byte || (double)each->queued_bytes * each->ns_per_byte > HORIZON_NS))
            return true;
    return false;
}

bool cast_route(struct cast *cast, uint64_t sequence, size_t bytes, struct route *route)
{
    const struct weft_cast_parameters *parameters = &cast->settings.parameters;
    int count = cast->count;

    if (!parameters->enable || count == 1) {
        route_evenly(route, cast->usable, count, (int)(sequence % (uint64_t)count), count);
    } else if (parameters->split && bytes / (size_t)count >= parameters->split_min) {
        if (has_enough_queued(cast))
            return false;
        route_evenly(route, cast->usable, count, 0, count);
        route->is_weighted = cast->armed;
        for (int i = 0; i < route->count; i++)
            route->weights[i] = cast->qps[route->qps[i]].stats.weight;
    } else if (parameters->round_robin && cast->armed) {
        route_evenly(route, cast->usable, count, spend_token(cast), 1);
    } else {
        route_evenly(route, cast->usable, count, cast->fallback_cursor, 1);
        cast->fallback_cursor = (route->qps[0] + 1) % count;
    }
    return true;
}

/* Routes by backlog */

static double pace_of(const struct cast_qp *qp)
{
    return qp->ns_per_byte ? qp->ns_per_byte : 8000.0 / qp->speed;
}

static double finish_ns(const struct cast_qp *qp, size_t more)
{
    return (double)(qp->queued_bytes + more) * pace_of(qp);
}

int cast_soonest(const struct cast *cast, size_t bytes)
{
    int best = -1;

    for (int i = 0; i < cast->count; i++)
        if (cast->usable[i] &&
            (best < 0 || finish_ns(&cast->qps[i], bytes) < finish_ns(&cast->qps[best], bytes)))
            best = i;
    return best;
}

static bool is_full(const struct cast_qp *qp)
{
    return qp->queued_bytes > LEAST_WINDOW_BYTES &&
           (!qp->ns_per_byte || finish_ns(qp, 0) > HORIZON_NS + 2 * (double)qp->stats.min_rtt_ns);
}

/* Short messages keep to one QP, whose answers then carry their acknowledgements. */
static int keep_or_switch(struct cast *cast, size_t bytes)
{
    const struct cast_qp *last = &cast->qps[cast->cursor];
    int soonest = cast_soonest(cast, bytes);

    if (!cast->usable[cast->cursor] || last->queued_bytes > SMALL_BACKLOG_BYTES ||
        pace_of(last) > 2 * pace_of(&cast->qps[soonest]))
        cast->cursor = soonest;
    return cast->cursor;
}

/* Returns a QP of the route whose share would be too small, or -1. */
static int fill_to_one_level(const struct cast *cast, size_t bytes, struct route *route)
{
    double total = (double)bytes;
    double rates = 0;
    int least = 0;

    for (int i = 0; i < route->count; i++) {
        total += (double)cast->qps[route->qps[i]].queued_bytes;
        rates += 1 / pace_of(&cast->qps[route->qps[i]]);
    }
    for (int i = 0; i < route->count; i++) {
        const struct cast_qp *qp = &cast->qps[route->qps[i]];
        route->weights[i] =
            (total / rates / pace_of(qp) - (double)qp->queued_bytes) / (double)bytes;
        least = route->weights[i] < route->weights[least] ? i : least;
    }
    bool is_too_small = route->weights[least] * (double)bytes < LEAST_SHARE_BYTES;
    return is_too_small && route->count > 1 ? route->qps[least] : -1;
}

static void add_probe(int qp, size_t bytes, struct route *route)
{
    double share = (double)PROBE_BYTES / (double)bytes;

    for (int i = 0; i < route->count; i++)
        route->weights[i] *= 1 - share;
    route->weights[route->count] = share;
    route->qps[route->count++] = (uint8_t)qp;
}

static bool are_alike(const struct cast *cast, const struct route *route)
{
    double least = pace_of(&cast->qps[route->qps[0]]);
    double most = least;

    for (int i = 1; i < route->count; i++) {
        least = MIN(least, pace_of(&cast->qps[route->qps[i]]));
        most = MAX(most, pace_of(&cast->qps[route->qps[i]]));
    }
    return most < least * ALIKE_RATIO;
}

bool cast_level(struct cast *cast, size_t bytes, uint64_t now, struct route *route)
{
    bool chosen[WEFT_CAST_MAX_QPS];

    for (int i = 0; i < cast->count; i++)
        if (is_full(&cast->qps[i]))
            return false;
    route_evenly(route, cast->usable, cast->count, 0, cast->count);
    if (route->count && bytes < 2 * cast->settings.parameters.split_min)
        route_evenly(route, cast->usable, cast->count, keep_or_switch(cast, bytes), 1);
    if (route->count < 2 || !cast->settings.parameters.enable || are_alike(cast, route))
        return route->count > 0;

    memcpy(chosen, cast->usable, sizeof(chosen));
    for (int left_out; (left_out = fill_to_one_level(cast, bytes, route)) >= 0;) {
        chosen[left_out] = false;
        route_evenly(route, chosen, cast->count, 0, cast->count);
    }
    for (int i = 0; i < cast->count; i++)
        if (cast->usable[i] && !chosen[i] && !cast->qps[i].queued_bytes &&
            now - cast->qps[i].delivered_at > PROBE_NS)
            add_probe(i, bytes, route);
    route->is_weighted = true;
    return true;
}

double cast_share(const struct cast *cast, int qp)
{
    bool is_even = !cast->settings.parameters.enable;
    double rates = 0;

    for (int i = 0; i < cast->count; i++)
        rates += !cast->usable[i] ? 0
                 : is_even        ? 1
                                  : pace_of(&cast->qps[qp]) / pace_of(&cast->qps[i]);
    return cast->usable[qp] ? 1 / rates : 0;
}

/* Measurements */

void cast_queued(struct cast *cast, int qp, size_t bytes)
{
    cast->qps[qp].queued_bytes += bytes;
    cast->qps[qp].queued_chunks++;
}

static void reset_if_due(struct cast *cast, uint64_t now)
{
    if (!cast->settings.reset_ns || now < cast->reset_at)
        return;
    for (struct cast_qp *each = cast->qps; cast->reset_at && each < cast->qps + cast->count; each++)
        each->rtt_sum = each->rtt_samples = each->busy_ns = each->busy_bytes = 0;
    cast->reset_at = now + cast->settings.reset_ns;
}

static double blend(const struct cast *cast, double old, double sample, double mean)
{
    double share = cast->settings.sample_weight;
    return share && old ? (1 - share) * old + share * sample : mean;
}

void cast_delivered(struct cast *cast, int index, size_t bytes, uint64_t queued_at, uint64_t now)
{
    struct cast_qp *each = &cast->qps[index];
    struct weft_cast_qp *qp = &each->stats;
    double rtt = MAX((double)(now - queued_at) - (double)bytes * 8000 / each->speed, 1);
    double busy = MAX((double)(now - MAX(queued_at, each->delivered_at)), 1);
    double fade = MEMORY_NS / (MEMORY_NS + (double)(now - each->delivered_at));

    reset_if_due(cast, now);
    qp->min_rtt_ns = each->rtt_samples ? MIN(qp->min_rtt_ns, (uint64_t)rtt) : (uint64_t)rtt;
    each->rtt_sum += rtt;
    each->rtt_samples++;
    qp->rtt_ns = (uint64_t)blend(cast, (double)qp->rtt_ns, rtt, each->rtt_sum / each->rtt_samples);
    qp->bytes += bytes;

    each->busy_ns = each->busy_ns * fade + busy;
    each->busy_bytes = each->busy_bytes * fade + (double)(bytes + HEADER_BYTES);
    each->ns_per_byte = blend(cast, each->ns_per_byte, busy / (double)(bytes + HEADER_BYTES),
                              each->busy_ns / each->busy_bytes);
    each->delivered_at = now;
    each->queued_bytes -= MIN(each->queued_bytes, bytes);
    each->queued_chunks -= each->queued_chunks > 0;
}

/* A time that is too long can still show that the QP is faster than was thought. */
void cast_acknowledged(struct cast *cast, int index, size_t bytes, uint64_t queued_at, uint64_t now,
                       bool came_sooner)
{
    struct cast_qp *each = &cast->qps[index];

    if (!came_sooner ||
        (double)(now - MAX(queued_at, each->delivered_at)) < (double)bytes * pace_of(each)) {
        cast_delivered(cast, index, bytes, queued_at, now);
        return;
    }
    each->stats.bytes += bytes;
    each->queued_bytes -= MIN(each->queued_bytes, bytes);
}

void cast_posted(struct cast *cast, uint64_t now)
{
    bool is_first = !cast->update_at;

    if (!cast->settings.parameters.enable || cast->count == 1 || now < cast->update_at)
        return;
    cast->update_at = now + cast->settings.update_ns;
    for (int i = 0; i < cast->count; i++)
        if (is_first || (cast->usable[i] && !cast->qps[i].ns_per_byte))
            return;
    for (int i = 0; i < cast->count; i++)
        cast->qps[i].stats.weight = cast->usable[i] ? 1 / cast->qps[i].ns_per_byte : 0;
    normalise_weights(cast, LEAST_SHARE);
    deal_tokens(cast);
    cast->armed = true;
}

/* A QP that returns starts with an even share, as what was known of it is out of date. */
void cast_set_usable(struct cast *cast, int index, bool usable)
{
    struct cast_qp *each = &cast->qps[index];

    cast->usable[index] = usable;
    each->queued_bytes = each->queued_chunks = 0;
    each->busy_ns = each->busy_bytes = each->ns_per_byte = 0;
    if (!cast->armed)
        return;
    each->stats.weight = usable ? 1.0 / cast->count : 0;
    normalise_weights(cast, LEAST_SHARE);
    deal_tokens(cast);
}

double cast_mbit(const struct cast *cast, int qp)
{
    return cast->qps[qp].ns_per_byte ? 8000 / cast->qps[qp].ns_per_byte : 0;
}

void cast_state(const struct cast *cast, struct weft_cast_state *state)
{
    *state = (struct weft_cast_state){ .size = sizeof(*state),
                                       .parameters = cast->settings.parameters,
                                       .armed = cast->armed,
                                       .nqps = cast->count,
                                       .cursor = cast->cursor };
    for (int i = 0; i < cast->count; i++) {
        state->qps[i] = cast->qps[i].stats;
        state->qps[i].usable = cast->usable[i];
        state->tokens += state->qps[i].tokens;
        state->active_tokens += state->qps[i].active_tokens;
    }
}
