#include "net_tcp/monitor.h"

#include <signal.h>
#include <unistd.h>

#include "net_tcp/failover.h"
#include "net_tcp/multipath_send.h"
#include "net_tcp/rejoin.h"

#define TICK_NS (40 * TCP_MILLISECOND)
#define QUICK_TICK_NS TCP_MILLISECOND
#define IDLE_CHECK_NS (400 * TCP_MILLISECOND)
/* Outlasts a failover, and keeps an abort within 2 s. */
#define LINGER_NS (1200 * TCP_MILLISECOND)

void tcp_stop_listening(struct tcp *tcp)
{
    tcp->services->close_listener(tcp->listener);
    tcp->listener = NULL;
    tcp->has_void_handles = false;
    tcp_arrivals_close(&tcp->arrivals);
}

void tcp_drop_user(struct tcp *tcp)
{
    if (--tcp->users)
        return;
    tcp_stop_listening(tcp);
    for (int i = 0; i < tcp->interface_count; i++) {
        tcp->services->close_listener(tcp->interfaces[i].listener);
        tcp->interfaces[i].listener = NULL;
    }
}

static void remove_connection(struct tcp_connection *connection)
{
    struct tcp *tcp = connection->tcp;
    struct tcp_connection **at = &tcp->monitored;

    while (*at && *at != connection)
        at = &(*at)->next;
    if (*at)
        *at = connection->next;
    /* The thread now sleeps, and a sender would fill a socket that nobody reads. */
    if (!tcp->monitored)
        tcp_arrivals_close(&tcp->joins);
    tcp_connection_free(connection);
    tcp_drop_user(tcp);
}

static bool has_more_to_deliver(const struct tcp_connection *connection)
{
    return connection->multipath && connection->failure == WEFT_OK &&
           !connection->multipath->has_peer_closed && !tcp_multipath_is_delivered(connection);
}

void tcp_monitor_release(struct tcp_connection *connection)
{
    if (connection->multipath)
        tcp_multipath_collect(connection, 1);
    if (!has_more_to_deliver(connection))
        remove_connection(connection);
}

/* Returns whether one has lost it. */
static bool read_carriers(struct tcp *tcp)
{
    int any_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_lost = false;

    for (int i = 0; any_socket >= 0 && i < tcp->interface_count; i++) {
        struct tcp_interface *each = &tcp->interfaces[i];
        bool had_carrier = each->has_carrier;
        each->has_carrier = tcp_has_carrier(any_socket, each->base->name);
        is_lost |= had_carrier && !each->has_carrier;
    }
    if (any_socket >= 0)
        close(any_socket);
    return is_lost;
}

/* Each idle connection would otherwise hold the job up in turn, to find out the same. */
static void tell_the_others(const struct tcp_connection *first, const struct tcp_path *silent)
{
    for (struct tcp_connection *each = first->tcp->monitored; each; each = each->next) {
        pthread_mutex_lock(&each->lock);
        if (each != first && each->failure == WEFT_OK) {
            tcp_failover_follow(each, silent);
            tcp_multipath_push(each);
        }
        pthread_mutex_unlock(&each->lock);
    }
}

static bool needs_a_check(const struct tcp_connection *connection, uint64_t now)
{
    bool is_needed = now - connection->multipath->checked_at > IDLE_CHECK_NS ||
                     !tcp_multipath_is_delivered(connection);

    for (int i = 0; i < connection->path_count; i++)
        is_needed |= connection->paths[i].socket.fd >= 0 &&
                     (connection->paths[i].has_ended || connection->paths[i].socket.suspect_since);
    return is_needed;
}

/* Returns whether it wants the next tick soon. */
static bool watch(struct tcp_connection *connection, bool has_lost_carrier)
{
    const struct tcp_path *silent = NULL;
    bool is_hurried = false;

    pthread_mutex_lock(&connection->lock);
    uint64_t now = tcp_now();
    if (connection->failure == WEFT_OK) {
        tcp_multipath_collect(connection, 1);
        if (has_lost_carrier || needs_a_check(connection, now)) {
            connection->multipath->checked_at = now;
            silent = tcp_failover_check(connection, now);
        }
        is_hurried = tcp_rejoin_dial(connection, now);
        is_hurried |= !tcp_multipath_push(connection) && silent;
    }
    pthread_mutex_unlock(&connection->lock);
    if (silent)
        tell_the_others(connection, silent);
    if (!connection->open_links && !has_more_to_deliver(connection))
        remove_connection(connection);
    return is_hurried;
}

static void *monitor(void *context)
{
    struct tcp *tcp = context;
    uint64_t give_up_at = UINT64_MAX;

    pthread_mutex_lock(&tcp->lock);
    while (!tcp->is_closing || (tcp->monitored && tcp_now() < give_up_at)) {
        bool has_lost_carrier = read_carriers(tcp);
        bool is_hurried = tcp->is_closing;

        if (tcp->is_closing && give_up_at == UINT64_MAX)
            give_up_at = tcp_now() + LINGER_NS;
        tcp_rejoin_accept(tcp);
        for (struct tcp_connection *each = tcp->monitored, *next; each; each = next) {
            next = each->next;
            is_hurried |= watch(each, has_lost_carrier);
        }
        uint64_t until = tcp_now() + (is_hurried ? QUICK_TICK_NS : TICK_NS);
        struct timespec time = { (time_t)(until / TCP_SECOND), (long)(until % TCP_SECOND) };
        if (tcp->monitored)
            pthread_cond_timedwait(&tcp->wake, &tcp->lock, &time);
        else if (!tcp->is_closing)
            pthread_cond_wait(&tcp->wake, &tcp->lock);
    }
    pthread_mutex_unlock(&tcp->lock);
    return NULL;
}

static weft_status start(struct tcp *tcp)
{
    pthread_condattr_t monotonic;
    sigset_t all;
    sigset_t before;

    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&tcp->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);

    sigfillset(&all); /* signals are for the application's threads */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&tcp->monitor, NULL, monitor, tcp);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return tcp->services->fail(WEFT_SYSTEM_ERROR, error,
                                   "cannot start a thread; check ulimit -u");
    pthread_setname_np(tcp->monitor, "weft-tcp");
    tcp->has_monitor = true;
    return WEFT_OK;
}

weft_status tcp_monitor_add(struct tcp_connection *connection)
{
    struct tcp *tcp = connection->tcp;

    weft_status status = connection->multipath && !tcp->has_monitor ? start(tcp) : WEFT_OK;
    if (status != WEFT_OK)
        return status;
    tcp->users++;
    if (connection->multipath) {
        connection->next = tcp->monitored;
        tcp->monitored = connection;
        pthread_cond_signal(&tcp->wake);
    }
    return WEFT_OK;
}

void tcp_monitor_stop(struct tcp *tcp)
{
    if (!tcp->has_monitor)
        return;
    pthread_mutex_lock(&tcp->lock);
    tcp->is_closing = true;
    pthread_cond_signal(&tcp->wake);
    pthread_mutex_unlock(&tcp->lock);
    pthread_join(tcp->monitor, NULL);
    pthread_cond_destroy(&tcp->wake);
    while (tcp->monitored)
        remove_connection(tcp->monitored);
}
