#include "diagnosis/audit.h"

#include <inttypes.h>

#include "base/clock.h"
#include "diagnosis/failure.h"
#include "diagnosis/summary.h"
#include "transfer/channel.h"
#include "wireup/tree_shape.h"

#define LAST_ANSWER_SECONDS 0.2
#define SIGHTINGS 2 /* a rank that stalls on the mismatch gets time to say more of it */

static bool is_audited(const struct weft_comm *comm)
{
    return comm->runtime->core.diagnose && !weft_comm_has_failed(comm) &&
           weft_error_status(&comm->health.loss) == WEFT_OK;
}

void weft_audit_step(struct weft_comm *comm)
{
    int parent = weft_tree_parent(comm->layout.rank);
    uint64_t latest = comm->status_page->history.latest;
    struct weft_summary theirs;

    if (parent < 0 || !is_audited(comm))
        return;
    if (weft_take_summary(comm, parent, WEFT_TAG_AUDIT, 0, &theirs)) {
        comm->audit.is_asking = false;
        if (weft_compare_calls(comm, parent, &theirs) == WEFT_OK)
            comm->audit.compared = theirs.latest < theirs.asked ? theirs.latest : theirs.asked;
        else if (++comm->audit.sightings == SIGHTINGS)
            weft_control_fail(comm->wireup.control, WEFT_INVALID_USAGE);
    }
    if (!comm->audit.is_asking && comm->audit.compared != latest)
        comm->audit.is_asking =
            weft_ask_for_summary(comm, parent, WEFT_TAG_AUDIT, latest) == WEFT_OK;
}

static bool is_neighbor(int a, int b)
{
    return weft_tree_parent(a) == b || weft_tree_parent(b) == a;
}

static bool has_dealings(const struct weft_comm *comm, int peer)
{
    const _Atomic uint64_t *posted = comm->peer_counters[peer].posted;
    const _Atomic uint64_t *tagged = comm->peer_states[peer].tagged;

    return peer != comm->layout.rank &&
           (posted[false] || posted[true] || tagged[false] || tagged[true] ||
            weft_puts_counted(comm, peer, true) || is_neighbor(comm->layout.rank, peer) ||
            comm->host_of[peer] != comm->host_of[comm->layout.rank]);
}

static weft_status check_all_received(const struct weft_comm *comm, int peer, const char *kind,
                                      uint64_t sent, uint64_t received)
{
    if (sent <= received)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "rank %d has made %" PRIu64 " %ssends to rank %d, which ends after %" PRIu64
                     " receives from it; every send needs its receive",
                     peer, sent, kind, comm->layout.rank, received);
}

static weft_status compare_at_the_end(const struct weft_comm *comm, int peer,
                                      const struct weft_summary *theirs)
{
    weft_status status = weft_compare_calls(comm, peer, theirs);

    /* Graphs repeat calls uncounted. */
    if (status != WEFT_OK || comm->memory->graphs.has_had_any || theirs->has_graphs)
        return status;
    status = check_all_received(comm, peer, "", theirs->posted[true],
                                comm->peer_counters[peer].posted[false]);
    return status == WEFT_OK ? check_all_received(comm, peer, "tagged ", theirs->tagged[true],
                                                  comm->peer_states[peer].tagged[false])
                             : status;
}

/* A rank that left during an outage would take its last messages along, and seem cut off. */
static bool await_farewell(const struct weft_comm *comm, int peer, double seconds,
                           struct weft_summary *summary)
{
    double until = weft_now() + comm->runtime->core.host_timeout;
    bool has_come = weft_take_summary(comm, peer, WEFT_TAG_FAREWELL, seconds, summary);

    while (!has_come && is_audited(comm) && weft_now() < until &&
           weft_control_is_out_of_reach(comm->control, peer))
        has_come = weft_take_summary(comm, peer, WEFT_TAG_FAREWELL, LAST_ANSWER_SECONDS, summary);
    return has_come;
}

static bool has_made_calls(const struct weft_status_page *page)
{
    return page->history.latest || page->counters[WEFT_KIND_SEND].calls ||
           page->counters[WEFT_KIND_RECV].calls;
}

/* Of two ranks, the later to leave has the other's farewell, so at least that one finds out. */
weft_status weft_audit_finish(struct weft_comm *comm)
{
    const struct weft_question_of_calls all = { UINT64_MAX, { UINT64_MAX, UINT64_MAX } };
    uint64_t latest = comm->status_page->history.latest;
    double until = weft_now() + LAST_ANSWER_SECONDS;
    weft_status status = WEFT_OK;
    struct weft_summary summary;

    if (!is_audited(comm) || !(has_made_calls(comm->status_page) || comm->channels))
        return WEFT_OK;
    for (int peer = 0; peer < comm->layout.nranks; peer++) {
        if (!weft_control_is_connected(comm->control, peer))
            continue;
        weft_summarize(comm, peer, &all, &summary);
        weft_control_send(comm->control, peer, WEFT_FRAME_MAIL, WEFT_TAG_FAREWELL, &summary,
                          sizeof(summary));
        if (has_dealings(comm, peer))
            weft_ask_for_summary(comm, peer, WEFT_TAG_FAREWELL, latest);
    }
    for (int peer = 0; peer < comm->layout.nranks && status == WEFT_OK; peer++) {
        bool is_asked = has_dealings(comm, peer) && weft_control_is_connected(comm->control, peer);
        if (is_asked ? await_farewell(comm, peer, until - weft_now(), &summary)
                     : weft_take_summary(comm, peer, WEFT_TAG_FAREWELL, 0, &summary))
            status = compare_at_the_end(comm, peer, &summary);
    }
    if (status != WEFT_OK)
        weft_comm_fail(comm, status);
    /* The peer may have found it first. */
    return weft_error_status(&comm->health.failure) == WEFT_INVALID_USAGE ? weft_comm_raise(comm)
                                                                          : WEFT_OK;
}
