/* A rank's side of the rendezvous. */
#include "wireup/wireup.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/system.h"
#include "base/text.h"
#include "wireup/tree.h"

#define TICK_SECONDS 0.05
#define CLOSED_GRACE_SECONDS 10.0 /* the rendezvous closes while the table is on its way */
#define REQUEST_SECONDS 2.0
#define WARN_SECONDS 30.0

/* One message to the rendezvous and its reply. Gives up at @p deadline unless that is 0. */
static weft_status request(const struct weft_wireup *wireup, struct weft_frame_header header,
                           const void *data, double deadline, struct weft_frame **reply)
{
    struct weft_channel channel;
    struct pollfd fds[WEFT_DIALER_FDS];

    header.from = wireup->setup.rank;
    weft_status status = weft_channel_dial(&channel, &wireup->id.rendezvous);
    if (status == WEFT_OK)
        status = weft_channel_queue(&channel, header, data);
    if (status == WEFT_OK)
        while ((status = weft_channel_pump(&channel, reply)) == WEFT_IN_PROGRESS &&
               (!deadline || weft_now() < deadline) &&
               !(header.kind == WEFT_FRAME_JOIN && wireup->setup.health->cancelled))
            poll(fds, (nfds_t)weft_channel_watch(&channel, fds), (int)(TICK_SECONDS * 1000));
    weft_channel_close(&channel);
    if (status == WEFT_IN_PROGRESS)
        status = weft_fail(WEFT_TIMEOUT, 0, "it does not answer");
    if (status != WEFT_OK)
        weft_while(status, "cannot reach the rendezvous, which serves once and must be running");
    return status;
}

/* What this rank last learnt from the rendezvous. */
struct join_state {
    struct weft_join join;
    bool registered;
    double replied_at;
    char waiting_for[WEFT_MESSAGE_BYTES];
};

static weft_status send_join(struct weft_wireup *wireup, struct join_state *state)
{
    struct weft_frame_header header = { .kind = WEFT_FRAME_JOIN, .bytes = sizeof(state->join) };
    double deadline = wireup->timeout ? wireup->started + wireup->timeout : 0;
    struct weft_frame *reply = NULL;

    weft_status status =
        request(wireup, header, &state->join,
                state->registered ? weft_now() + REQUEST_SECONDS : deadline, &reply);
    if (status != WEFT_OK) {
        bool may_open_yet = !state->registered && wireup->id.opened_by_rank_0;
        bool may_be_done =
            state->registered && weft_now() - state->replied_at < CLOSED_GRACE_SECONDS;
        if (!state->registered)
            snprintf(state->waiting_for, sizeof(state->waiting_for), "%s", weft_error_text());
        bool hopeful = status == WEFT_REMOTE_ERROR ? may_open_yet || may_be_done
                                                   : status == WEFT_TIMEOUT && state->registered;
        return hopeful ? WEFT_OK : status;
    }

    if (reply->header.kind == WEFT_FRAME_FAILED)
        status = weft_fail(weft_status_from_peer(reply->header.tag), 0, "%s", reply->data);
    snprintf(state->waiting_for, sizeof(state->waiting_for), "%s%s",
             reply->data[0] ? "these ranks have not joined: "
                            : "all ranks have joined, but one "
                              "has stopped answering",
             reply->data);
    state->registered = true;
    state->replied_at = weft_now();
    free(reply);
    return status;
}

static weft_status await_table(struct weft_wireup *wireup, struct join_state *state,
                               struct weft_frame **table)
{
    int parent = weft_tree_parent(wireup->setup.rank);
    double warn_at = wireup->started + WARN_SECONDS;
    /* Asking again is how a rank learns of a failure; a large job must ask less often. */
    double interval = 0.25 + wireup->setup.nranks / 2000.0;

    for (;;) {
        weft_status status = send_join(wireup, state);
        if (status != WEFT_OK)
            return status;
        *table = weft_control_receive(wireup->control, parent, WEFT_TAG_DOWN,
                                      state->registered ? interval : TICK_SECONDS);
        if (*table)
            return WEFT_OK;
        status = weft_wireup_check(wireup);
        if (status == WEFT_TIMEOUT)
            weft_fail(status, 0, "%s: %s", weft_error_text(), state->waiting_for);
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
    size_t bytes = (size_t)wireup->setup.nranks * sizeof(struct weft_address);

    if (frame->header.bytes != bytes)
        return weft_fail(WEFT_INTERNAL_ERROR, 0, "the table of ranks has the wrong length");
    struct weft_address *table = malloc(bytes);
    if (!table)
        return weft_fail_memory();
    memcpy(table, frame->data, bytes);
    weft_control_set_table(wireup->control, table);
    wireup->joined = true;
    return weft_tree_send_down(wireup, frame->data, bytes);
}

weft_status weft_wireup_join(struct weft_wireup *wireup, const struct weft_interface *interfaces,
                             int count)
{
    struct join_state state = { .join.nranks = wireup->setup.nranks };
    struct weft_control_setup setup = wireup->setup;
    struct weft_frame *table = NULL;

    wireup->started = weft_now();
    setup.address = &state.join.address;
    weft_status status = weft_address_make(interfaces, count, 0, setup.address);
    memcpy(setup.address->secret, wireup->id.rendezvous.secret, sizeof(setup.address->secret));
    if (status == WEFT_OK)
        status = weft_control_open(&setup, &wireup->control);
    if (status == WEFT_OK)
        status = await_table(wireup, &state, &table);
    if (status == WEFT_OK)
        status = forward_table(wireup, table);
    free(table);
    return status;
}

void weft_wireup_dismiss(const struct weft_wireup *wireup)
{
    struct weft_frame_header header = { .kind = WEFT_FRAME_DISMISS };
    struct weft_frame *reply = NULL;

    if (request(wireup, header, NULL, weft_now() + REQUEST_SECONDS, &reply) == WEFT_OK)
        free(reply);
}

void weft_wireup_fail(struct weft_wireup *wireup, weft_status status)
{
    char cause[WEFT_MESSAGE_BYTES];
    char report[WEFT_MESSAGE_BYTES] = "";
    struct weft_frame *reply = NULL;

    snprintf(cause, sizeof(cause), "%s", weft_error_text());
    if (wireup->control)
        weft_control_fail(wireup->control, status);
    if (!wireup->joined) {
        weft_append(report, sizeof(report), "rank %d on %s reports: %s", wireup->setup.rank,
                    weft_host_name(), cause);
        struct weft_frame_header header = { .kind = WEFT_FRAME_FAILED,
                                            .tag = status,
                                            .bytes = (uint32_t)strlen(report) };
        struct weft_join join = { .nranks = wireup->setup.nranks };
        if (request(wireup, header, report, weft_now() + REQUEST_SECONDS, &reply) == WEFT_OK) {
            free(reply);
            reply = NULL;
            /* This tells it how many ranks must hear of the failure before it may close. */
            header = (struct weft_frame_header){ .kind = WEFT_FRAME_JOIN, .bytes = sizeof(join) };
            if (request(wireup, header, &join, weft_now() + REQUEST_SECONDS, &reply) == WEFT_OK)
                free(reply);
        }
    }
    weft_fail(status, 0, "%s", cause);
}
