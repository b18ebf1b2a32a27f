#include "exec/gpu/proxy/proxy_thread.h"

#include <weft/near_cpus.h>

#include "base/system.h"
#include "base/waiter.h"
#include "diagnosis/channel_fault.h"
#include "diagnosis/failure.h"

/*
 * A launch may stand behind other kernels, and a graph's is not announced at all: a node that woke
 * this thread would cost each replay more than the call. So the doorbell is polled, less and less
 * often.
 */
#define ALERT_SECONDS 0.1
#define LONG_WAIT_SHARE 256 /* of the time already waited, that a sleep after that may add */

/*
 * The scheduler may wake two proxies on one core and leave them there for milliseconds. Each hop
 * then waits until the other yields.
 */
#define LONGEST_SPIN_SECONDS 2e-6

/* Waking takes a virtual machine up to 90 us, and an idle rank may use 1% of a core. */
#define IDLE_SECONDS 1.0
#define IDLE_SHARE 100

/* Returns whether a launch has cut it short. */
static bool sleep_for(struct weft_wakeup *wakeup, long expected, double seconds)
{
    bool is_woken = false;

    pthread_mutex_lock(&wakeup->lock);
    if (!wakeup->stopping)
        is_woken = wakeup->expected != expected ||
                   weft_cond_wait_until(&wakeup->changed, &wakeup->lock, weft_now() + seconds);
    pthread_mutex_unlock(&wakeup->lock);
    return is_woken;
}

/* Likewise. */
static bool rest(const struct weft_proxy_thread *self, bool is_healthy, double quiet_seconds)
{
    const struct weft_comm *comm = self->monitor.comm;
    struct weft_wakeup *wakeup = &self->jobs->wakeup;
    long expected = wakeup->expected;
    double share = quiet_seconds < IDLE_SECONDS ? LONG_WAIT_SHARE : IDLE_SHARE;

    if (is_healthy && quiet_seconds < MIN(weft_comm_spin_seconds(comm), LONGEST_SPIN_SECONDS))
        weft_cpu_relax();
    else if (!is_healthy ||
             (!expected && !self->jobs->captured_net_jobs && !weft_uses_channels(comm)))
        return sleep_for(wakeup, expected, WEFT_MONITOR_SECONDS);
    else if (quiet_seconds < (comm->layout.crowded ? WEFT_YIELD_SECONDS : ALERT_SECONDS))
        sched_yield();
    else
        return sleep_for(wakeup, expected, MIN(quiet_seconds / share, WEFT_MONITOR_SECONDS));
    return false;
}

/* Once a kernel has given up, its graph may be gone, so no job can be touched any more. */
static bool serve_net(struct weft_proxy_thread *self, double now, bool *moved)
{
    struct weft_comm *comm = self->monitor.comm;

    if (!weft_comm_has_failed(comm) && !weft_accel_is_aborted(&comm->accel.properties)) {
        weft_status status = self->proxy ? weft_proxy_progress(self->proxy, moved) : WEFT_OK;
        if (status == WEFT_OK && comm->channels)
            status = weft_serve_channels(comm, now, moved);
        if (status == WEFT_OK)
            return true;
        weft_comm_fail(comm, status);
    }
    weft_monitor_check(&self->monitor, weft_now()); /* the reason comes before the links close */
    weft_connector_stop(self->connector);
    if (self->proxy)
        weft_proxy_cancel(self->proxy);
    else
        weft_transfers_close(comm);
    return false;
}

static void *serve(void *argument)
{
    struct weft_proxy_thread *self = argument;
    const struct weft_wakeup *wakeup = &self->jobs->wakeup;
    struct weft_comm *comm = self->monitor.comm;
    bool is_healthy = true;
    cpu_set_t unused;

    if (comm->accel.properties.bus_id)
        weft_move_near(comm->accel.properties.bus_id, &unused);
    weft_status status = comm->accel.gpu->bind_thread(comm->accel.context);
    if (status != WEFT_OK)
        weft_comm_fail(comm, status);
    for (double active_at = 0; !wakeup->stopping;) {
        bool moved = false;
        double now = weft_now();
        is_healthy = is_healthy && serve_net(self, now, &moved);
        active_at = moved ? now : active_at;
        if (now - self->monitor.checked_at >= WEFT_MONITOR_SECONDS) {
            weft_monitor_check(&self->monitor, now);
            if (!weft_accel_is_aborted(&comm->accel.properties) || !is_healthy) {
                weft_jobs_sweep(self->jobs);
                weft_graphs_sweep(&comm->memory->graphs, false);
            }
        }
        if (!moved && rest(self, is_healthy, now - active_at))
            active_at = weft_now();
    }
    weft_connector_stop(self->connector);
    if (self->proxy && weft_proxy_is_busy(self->proxy))
        weft_proxy_cancel(self->proxy);
    return NULL;
}

weft_status weft_proxy_thread_start(struct weft_proxy_thread *self, struct weft_comm *comm,
                                    struct weft_gpu_jobs *jobs)
{
    self->monitor.comm = comm;
    self->jobs = jobs;
    jobs->wakeup.stopping = false;
    weft_cond_init(&jobs->wakeup.changed);
    weft_status status = weft_thread_start(&self->thread, "weft-proxy", serve, self);
    self->is_running = status == WEFT_OK;
    return status;
}

void weft_proxy_thread_stop(struct weft_proxy_thread *self)
{
    if (!self->is_running)
        return;
    self->jobs->wakeup.stopping = true;
    weft_wakeup_signal(&self->jobs->wakeup, 0);
    pthread_join(self->thread, NULL);
    self->is_running = false;
}
