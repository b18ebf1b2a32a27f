/* A rank's side of the rendezvous. */
#include "wireup/wireup.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/interfaces.h"
#include "base/system.h"
#include "base/text.h"
#include "wireup/release.h"
#include "wireup/session.h"
#include "wireup/tree.h"

#define TICK_SECONDS 0.05
#define REPLY_TICK_MS 5
#define CLOSED_GRACE_SECONDS 1.0 /* for word of why it has closed */
#define REQUEST_SECONDS 2.0
#define WARN_SECONDS 30.0
#define UNREACHABLE "cannot reach the rendezvous, which serves once and must be running"

static weft_status start_request(const struct weft_wireup *wireup, struct weft_wire *wire,
                                 struct weft_frame_header header, const void *data)
{
    header.from = wireup->setup.rank;
    weft_status status = weft_wire_dial(wire, &wireup->id.rendezvous);
    return status == WEFT_OK ? weft_wire_queue(wire, header, data) : status;
}

static struct weft_join join_of(const struct weft_wireup *wireup)
{
    struct weft_join join = { .release = WEFT_VERSION_CODE,
                              .nranks = wireup->setup.nranks,
                              .host_timeout = (float)wireup->setup.host_timeout,
                              .member = wireup->own };

    snprintf(join.host, sizeof(join.host), "%s", weft_host_name());
    return join;
}

static void await_wire(const struct weft_wire *wire, int milliseconds)
{
    struct pollfd fds[WEFT_DIALER_FDS];

    poll(fds, (nfds_t)weft_wire_watch(wire, fds), milliseconds);
}

/* One message to the rendezvous. Returns whether it has replied. */
static bool request(const struct weft_wireup *wireup, struct weft_frame_header header,
                    const void *data)
{
    double deadline = weft_now() + REQUEST_SECONDS;
    struct weft_frame *reply = NULL;
    struct weft_wire wire;

    if (start_request(wireup, &wire, header, data) == WEFT_OK)
        while (weft_wire_pump(&wire, &reply) == WEFT_IN_PROGRESS && weft_now() < deadline)
            await_wire(&wire, (int)(TICK_SECONDS * 1000));
    weft_wire_close(&wire);
    bool has_replied = reply != NULL;
    free(reply);
    return has_replied;
}

/* What this rank last learnt from the rendezvous. */
struct join_state {
    struct weft_join join;
    struct weft_wire wire;
    bool is_asking, registered;
    double ask_at, answered_at, refused_at;
    char waiting_for[WEFT_MESSAGE_BYTES];
};

static weft_status take_reply(struct join_state *state, const struct weft_frame *reply)
{
    snprintf(state->waiting_for, sizeof(state->waiting_for), "%s%s",
             reply->data[0] ? "these ranks have not joined: "
                            : "all ranks have joined, but one has stopped answering",
             reply->data);
    state->registered = true;
    state->refused_at = 0;
    state->answered_at = weft_now();
    if (reply->header.kind == WEFT_FRAME_FAILED)
        return weft_fail(weft_status_from_peer(reply->header.tag), 0, "%s", reply->data);
    return WEFT_OK;
}

static weft_status check_rendezvous(const struct weft_wireup *wireup, struct join_state *state)
{
    const struct weft_wire *wire = &state->wire;
    int fd = wire->dialer ? weft_dialer_connected_socket(wire->dialer) : wire->fd;
    double now = weft_now();
    char ip[INET6_ADDRSTRLEN];

    /* A process that is stopped may take as long as it likes, but not its kernel. */
    if (state->is_asking && fd >= 0) {
        weft_socket_limit_silence(fd, wireup->setup.host_timeout * WEFT_CONNECTION_SILENCE);
        state->answered_at = now - weft_socket_silence(fd);
    }
    if (state->refused_at && now - state->refused_at > CLOSED_GRACE_SECONDS)
        return weft_fail(
            WEFT_REMOTE_ERROR, 0,
            "the process that made the id has died or exited, or a firewall rejects it; "
            "it must live until all ranks have joined");
    if ((state->registered || !wireup->id.opened_by_rank_0) &&
        now - state->answered_at > wireup->setup.host_timeout * WEFT_HOST_SILENCE &&
        now - state->ask_at > REQUEST_SECONDS && state->is_asking)
        return weft_fail(WEFT_REMOTE_ERROR, 0,
                         "the host that made the id (%s) does not answer; check it and its links, "
                         "or raise wait.host_timeout from %g s",
                         weft_ip_text(wireup->id.rendezvous.ips[0], ip),
                         wireup->setup.host_timeout);
    return WEFT_OK;
}

/* Asking again is how a rank learns of a failure, and how the rendezvous knows that it lives. */
static weft_status keep_asking(const struct weft_wireup *wireup, struct join_state *state)
{
    struct weft_frame_header header = { .kind = WEFT_FRAME_JOIN, .bytes = sizeof(state->join) };
    struct weft_frame *reply = NULL;
    weft_status status = WEFT_OK;

    if (!state->is_asking && weft_now() < state->ask_at)
        return WEFT_OK;
    if (!state->is_asking) {
        state->ask_at = weft_now();
        status = start_request(wireup, &state->wire, header, &state->join);
    }
    if (status == WEFT_OK)
        status = weft_wire_pump(&state->wire, &reply);
    state->is_asking = status == WEFT_IN_PROGRESS;
    if (state->is_asking)
        return WEFT_OK;

    const struct weft_dialer *dialer = state->wire.dialer;
    bool was_refused = dialer && weft_dialer_was_refused(dialer);
    bool was_dropped = dialer && weft_dialer_was_dropped(dialer);
    bool met_outage = !dialer || weft_dialer_met_outage(dialer);
    weft_wire_close(&state->wire);
    state->ask_at = weft_now() + (reply ? weft_join_interval(wireup->setup.nranks) : TICK_SECONDS);
    if (reply) {
        status = take_reply(state, reply);
        free(reply);
        return status;
    }
    if (was_dropped && !state->registered && wireup->id.opened_by_rank_0 &&
        weft_first_release_listens_at(&wireup->id.rendezvous))
        return weft_fail_mixed("rank 0", 0);
    weft_while(status, UNREACHABLE);
    if (!state->registered)
        snprintf(state->waiting_for, sizeof(state->waiting_for), "%s", weft_error_text());
    else if (was_refused && !state->refused_at)
        state->refused_at = weft_now();
    bool may_return = (state->registered || met_outage) &&
                      weft_now() - state->answered_at < wireup->setup.host_timeout;
    bool is_hopeful = may_return || (!state->registered && wireup->id.opened_by_rank_0);
    return status == WEFT_REMOTE_ERROR && is_hopeful ? WEFT_OK : status;
}

static weft_status await_table(struct weft_wireup *wireup, struct join_state *state,
                               struct weft_frame **table)
{
    int parent = weft_tree_parent(wireup->setup.rank);
    double warn_at = wireup->started + WARN_SECONDS;

    for (;;) {
        weft_status status = keep_asking(wireup, state);
        if (state->is_asking)
            await_wire(&state->wire, REPLY_TICK_MS);
        *table = weft_control_receive(wireup->control, parent, WEFT_TAG_DOWN,
                                      state->is_asking || status != WEFT_OK ? 0 : TICK_SECONDS);
        if (*table && status == WEFT_OK)
            return WEFT_OK;
        if (status == WEFT_OK && (status = weft_wireup_check(wireup)) == WEFT_TIMEOUT)
            weft_fail(status, 0, "%s: %s", weft_error_text(), state->waiting_for);
        if (status == WEFT_OK)
            status = check_rendezvous(wireup, state);
        if (status != WEFT_OK)
            return status;
        if (weft_now() > warn_at) {
            weft_log(WEFT_LOG_WARN, "rank %d has waited %.0f s to start: %s", wireup->setup.rank,
                     weft_now() - wireup->started, state->waiting_for);
            warn_at += warn_at - wireup->started;
        }
    }
}

static weft_status forward_table(struct weft_wireup *wireup, const struct weft_frame *frame)
{
    size_t bytes = (size_t)wireup->setup.nranks * sizeof(struct weft_member);
    char nothing = 0;

    if (frame->header.bytes != bytes)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "the table of ranks has the wrong length");
    weft_status status = weft_control_set_table(wireup->control, (const void *)frame->data);
    if (status == WEFT_OK)
        status = weft_tree_send_down(wireup, frame->data, bytes);
    /* Until all have the table, only the rendezvous can tell some of them of a failure. */
    if (status == WEFT_OK)
        status = weft_wireup_all_gather(wireup, &nothing, &nothing, 0);
    wireup->joined = status == WEFT_OK;
    if (wireup->joined && wireup->setup.rank == 0)
        weft_control_dismiss_rendezvous(wireup->control);
    return status;
}

void weft_wireup_clear(struct weft_wireup *wireup)
{
    weft_mailbox_close(wireup->mailbox);
    wireup->mailbox = NULL;
}

weft_status weft_wireup_listen(struct weft_wireup *wireup, const struct weft_interface *interfaces,
                               int count)
{
    weft_wireup_clear(wireup);
    return weft_mailbox_open(interfaces, count, &wireup->own, &wireup->mailbox);
}

static weft_status start_control(struct weft_wireup *wireup, const struct weft_member *table,
                                 const int *names)
{
    struct weft_mailbox *mailbox = wireup->mailbox;

    wireup->mailbox = NULL;
    wireup->started = weft_now();
    wireup->setup.origin = wireup->origin;
    return weft_control_open(&wireup->setup, mailbox, table, names, &wireup->control);
}

weft_status weft_wireup_adopt(struct weft_wireup *wireup, const struct weft_member *table,
                              const int *names)
{
    /* With no rendezvous, rank 0's label tells this communicator from all others. */
    wireup->id.rendezvous = (struct weft_address){ 0 };
    memcpy(wireup->id.rendezvous.secret, &table[0].label, sizeof(table[0].label));
    wireup->joined = true;
    return start_control(wireup, table, names);
}

weft_status weft_wireup_join(struct weft_wireup *wireup)
{
    struct join_state state = { .join = join_of(wireup),
                                .wire.fd = -1,
                                .answered_at = weft_now(),
                                .waiting_for = "the rendezvous does not answer" };
    struct weft_frame *table = NULL;

    weft_status status = start_control(wireup, NULL, NULL);
    if (status == WEFT_OK)
        status = await_table(wireup, &state, &table);
    weft_wire_close(&state.wire);
    if (status == WEFT_OK)
        status = forward_table(wireup, table);
    free(table);
    return status;
}

void weft_wireup_dismiss(const struct weft_wireup *wireup)
{
    request(wireup, (struct weft_frame_header){ .kind = WEFT_FRAME_DISMISS }, NULL);
}

static void report_to_rendezvous(const struct weft_wireup *wireup, weft_status status,
                                 const char *cause)
{
    char report[WEFT_MESSAGE_BYTES] = "";
    struct weft_join join = join_of(wireup);

    if (weft_is_first_release(wireup->id.release)) {
        weft_tell_first_release_rendezvous(&wireup->id);
        return;
    }
    if (status != WEFT_REMOTE_ERROR)
        weft_append(report, sizeof(report), "rank %d on %s reports: ", wireup->setup.rank,
                    weft_host_name());
    weft_append(report, sizeof(report), "%s", cause);
    struct weft_frame_header header = { .kind = WEFT_FRAME_FAILED,
                                        .tag = status,
                                        .bytes = (uint32_t)strlen(report) };
    /* The second message tells it how many ranks must hear of the failure before it may close. */
    if (request(wireup, header, report))
        request(wireup,
                (struct weft_frame_header){ .kind = WEFT_FRAME_JOIN, .bytes = sizeof(join) },
                &join);
}

void weft_wireup_fail(struct weft_wireup *wireup, weft_status status)
{
    char cause[WEFT_MESSAGE_BYTES];

    snprintf(cause, sizeof(cause), "%s", weft_error_text());
    if (!wireup->joined && wireup->id.magic)
        report_to_rendezvous(wireup, status, cause);
    weft_fail(status, 0, "%s", cause);
    if (wireup->control) {
        weft_control_fail(wireup->control, status);
        weft_control_withdraw(wireup->control, WEFT_LEFT);
    }
    weft_wireup_clear(wireup);
}
