#include "wireup/hub_thread.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/system.h"
#include "wireup/dispatch.h"
#include "wireup/notices.h"
#include "wireup/verdict.h"

#define TICK_SECONDS 1.0
#define DIAL_TICK_SECONDS 0.05

static struct weft_control *control_at(const struct weft_hub *hub, size_t slot)
{
    const struct weft_mailbox *mailbox = hub->slots.items[slot].mailbox;

    return mailbox ? mailbox->control : NULL;
}

/* Which communicator the peer wants is not known, so those that are running get time. */
static void report_failure_to_accept(struct weft_hub *hub, weft_status status)
{
    double now = weft_now();

    if (!hub->cannot_accept_since) {
        hub->cannot_accept_since = now;
        weft_log(WEFT_LOG_WARN, "%s", weft_error_text());
    }
    for (size_t slot = 0; slot < hub->slots.count; slot++) {
        struct weft_control *control = control_at(hub, slot);
        if (control && (!control->is_created || control->exchange.is_running ||
                        now - hub->cannot_accept_since > control->setup.host_timeout))
            weft_notice_failure(control, status);
    }
}

/* After an error the listener stays open, since its refusal would say that this process is gone. */
static void accept_peers(struct weft_hub *hub)
{
    weft_status status;
    int fd = -1;

    while ((status = weft_listener_accept(hub->listener, &fd)) == WEFT_OK) {
        struct weft_session *session = weft_hub_session(hub, 0);
        if (session)
            weft_session_accept(session, fd);
        else
            weft_socket_reset(fd); /* the peer dials again */
    }
    if (status == WEFT_IN_PROGRESS)
        hub->cannot_accept_since = 0;
    else
        report_failure_to_accept(hub, status);
}

static void tick_owner(struct weft_control *control)
{
    if (!control->is_created || control->is_closing)
        return;
    control->running_handlers++;
    weft_control_unlock(control);
    control->setup.tick(control->setup.owner);
    weft_control_lock(control);
    control->running_handlers--;
}

static void tend_communicators(struct weft_hub *hub, bool is_time)
{
    hub->has_news = false;
    for (size_t slot = 0; slot < hub->slots.count; slot++) {
        struct weft_control *control = control_at(hub, slot);
        if (!control)
            continue;
        weft_dispatch_early(control->mailbox);
        if (!is_time && control->ticked_failures == control->failed_count)
            continue;
        weft_notices_conclude(control, weft_now());
        control->ticked_failures = control->failed_count;
        tick_owner(control);
    }
}

static void tend_session(struct weft_session *session)
{
    weft_verdict_dial(session);
    if (session->carrier && session->synced_epoch != session->epoch) {
        for (struct weft_contact *each = session->contacts; each; each = each->next)
            weft_contact_sync(each);
        session->synced_epoch = session->epoch;
    }
    while (!session->process && !session->connections && session->contacts)
        weft_contact_remove(session->contacts);
}

static void tend_sessions(struct weft_hub *hub)
{
    for (size_t i = 0; i < hub->sessions.count;) {
        struct weft_session *session = hub->sessions.items[i];
        tend_session(session);
        if (session->connections || session->contacts || session->held_frames) {
            i++;
            continue;
        }
        hub->sessions.items[i] = hub->sessions.items[--hub->sessions.count];
        weft_session_free(session);
    }
}

static bool watch(struct weft_hub *hub, const struct pollfd *fds, int count)
{
    if (!WEFT_RESERVE(hub->fds, (size_t)count))
        return false;
    for (int i = 0; i < count; i++)
        hub->fds.items[hub->fds.count++] = fds[i];
    return true;
}

/* Sends what is queued, and returns for how long the session can be left alone. */
static double watch_session(struct weft_hub *hub, struct weft_session *session, double now)
{
    struct pollfd fds[WEFT_DIALER_FDS];
    double seconds = TICK_SECONDS;

    for (struct weft_connection *each = session->connections; each; each = each->next) {
        bool had_output = !weft_wire_is_flushed(&each->wire);
        weft_wire_flush(&each->wire);
        bool is_watched = watch(hub, fds, weft_wire_watch(&each->wire, fds));
        each->polled_at = is_watched ? hub->fds.count : 0;
        if (!is_watched || (had_output && each->has_hung_up))
            seconds = DIAL_TICK_SECONDS;
    }
    if (session->dialer) {
        watch(hub, fds, weft_dialer_watch(session->dialer, fds));
        return DIAL_TICK_SECONDS;
    }
    return session->dial_at ? MIN(session->dial_at - now, DIAL_TICK_SECONDS) : seconds;
}

static void mark_quiet_connections(const struct weft_hub *hub, bool has_polled)
{
    for (size_t i = 0; i < hub->sessions.count; i++)
        for (struct weft_connection *each = hub->sessions.items[i]->connections; each;
             each = each->next)
            each->is_quiet =
                has_polled && each->polled_at && !hub->fds.items[each->polled_at - 1].revents;
}

/* Sleeps without the lock. Returns whether the listener needs attention. */
static bool wait_for_events(struct weft_hub *hub, double seconds)
{
    struct pollfd own[1 + WEFT_LISTENER_FDS] = { { .fd = hub->doorbell, .events = POLLIN } };
    int own_count =
        1 + (hub->cannot_accept_since ? 0 : weft_listener_watch(hub->listener, own + 1));
    double now = weft_now();
    eventfd_t rings;

    hub->fds.count = 0;
    bool is_listening = watch(hub, own, own_count) && !hub->cannot_accept_since;
    for (size_t i = 0; i < hub->sessions.count; i++) {
        double patience = watch_session(hub, hub->sessions.items[i], now);
        seconds = MIN(seconds, patience);
    }
    if (!is_listening)
        seconds = MIN(seconds, DIAL_TICK_SECONDS);
    pthread_cond_broadcast(&hub->turned);
    pthread_mutex_unlock(&hub->lock);
    int ready = poll(hub->fds.items, hub->fds.count, seconds > 0 ? (int)(seconds * 1000) + 1 : 0);
    if (ready < 0)
        weft_sleep(1e-3);
    if (!is_listening || ready < 0 || hub->fds.items->revents)
        eventfd_read(hub->doorbell, &rings);
    pthread_mutex_lock(&hub->lock);
    mark_quiet_connections(hub, ready >= 0);

    /* Accepting fails for lack of a descriptor even if nobody has called. */
    bool has_callers = false;
    if (is_listening && ready >= 0)
        for (int i = 1; i < own_count; i++)
            has_callers |= hub->fds.items[i].revents != 0;
    else
        has_callers = poll(own + 1, (nfds_t)weft_listener_watch(hub->listener, own + 1), 0) != 0;
    return has_callers;
}

void *weft_hub_run(void *argument)
{
    struct weft_hub *hub = argument;
    double tick_at = weft_now() + TICK_SECONDS;
    bool has_callers = false;

    pthread_mutex_lock(&hub->lock);
    while (!hub->is_stopping) {
        hub->has_more_work = false;
        if (has_callers)
            accept_peers(hub);
        else
            hub->cannot_accept_since = 0;
        for (size_t i = 0; i < hub->sessions.count; i++)
            weft_dispatch_session(hub, hub->sessions.items[i]);
        bool is_time = weft_now() >= tick_at;
        if (is_time)
            tick_at = weft_now() + TICK_SECONDS;
        if (is_time || hub->has_news)
            tend_communicators(hub, is_time);
        tend_sessions(hub);
        has_callers = wait_for_events(hub, hub->has_more_work ? 0 : tick_at - weft_now());
    }
    pthread_mutex_unlock(&hub->lock);
    return NULL;
}
