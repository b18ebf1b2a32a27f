#include "exec_gpu/proxy_thread.h"

#include "base/system.h"
#include "base/waiter.h"
#include "diagnosis/failure.h"

/* A launch may stand behind other kernels, and nothing but its doorbell tells of its start. */
#define ALERT_SECONDS 0.1
#define LONG_WAIT_SHARE 1024 /* of the time already waited, that a sleep after that may add */

static void sleep_until_needed(const struct weft_proxy_thread *self, bool has_failed)
{
    struct weft_wakeup *wakeup = self->jobs->wakeup;
    struct timespec until = weft_timespec(self->monitor.checked_at + WEFT_MONITOR_SECONDS);

    pthread_mutex_lock(&wakeup->lock);
    if ((wakeup->expected <= 0 || has_failed) && !wakeup->stopping)
        pthread_cond_clockwait(&wakeup->changed, &wakeup->lock, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&wakeup->lock);
}

static void wait_for_kernel(const struct weft_comm *comm, double seconds)
{
    if (seconds < weft_comm_spin_seconds(comm))
        weft_cpu_relax();
    else if (seconds < (comm->layout.crowded ? WEFT_YIELD_SECONDS : ALERT_SECONDS))
        sched_yield();
    else
        weft_sleep(MIN(seconds / LONG_WAIT_SHARE, WEFT_LONGEST_SLEEP_SECONDS));
}

/* Once a kernel has given up, its graph may be gone, so no job can be touched any more. */
static bool serve_net(struct weft_proxy_thread *self, bool *moved)
{
    struct weft_comm *comm = self->monitor.comm;

    if (!weft_comm_has_failed(comm) && !weft_accel_is_aborted(&comm->accel_properties)) {
        weft_status status = weft_proxy_progress(self->proxy, moved);
        if (status == WEFT_OK)
            return true;
        weft_comm_fail(comm, status);
    }
    weft_monitor_check(&self->monitor, weft_now()); /* the reason comes before the links close */
    weft_proxy_cancel(self->proxy);
    return false;
}

static void *serve(void *argument)
{
    struct weft_proxy_thread *self = argument;
    const struct weft_wakeup *wakeup = self->jobs->wakeup;
    struct weft_comm *comm = self->monitor.comm;
    bool is_healthy = true;

    for (double active_at = 0; !wakeup->stopping;) {
        bool moved = false;
        is_healthy = is_healthy && serve_net(self, &moved);
        double now = weft_now();
        active_at = moved ? now : active_at;
        if (now - self->monitor.checked_at >= WEFT_MONITOR_SECONDS) {
            weft_monitor_check(&self->monitor, now);
            if (!weft_accel_is_aborted(&comm->accel_properties) || !is_healthy)
                weft_jobs_sweep(self->jobs);
        }
        if (moved)
            continue;
        if (is_healthy && (wakeup->expected > 0 || weft_proxy_is_busy(self->proxy) ||
                           now - active_at < weft_comm_spin_seconds(comm))) {
            wait_for_kernel(comm, now - active_at);
        } else {
            sleep_until_needed(self, !is_healthy);
            active_at = wakeup->expected > 0 ? weft_now() : 0;
        }
    }
    if (weft_proxy_is_busy(self->proxy))
        weft_proxy_cancel(self->proxy);
    return NULL;
}

weft_status weft_proxy_thread_start(struct weft_proxy_thread *self)
{
    weft_status status = weft_thread_start(&self->thread, "weft-proxy", serve, self);

    self->is_running = status == WEFT_OK;
    return status;
}

void weft_proxy_thread_stop(struct weft_proxy_thread *self)
{
    if (!self->is_running)
        return;
    self->jobs->wakeup->stopping = true;
    weft_wakeup_signal(self->jobs->wakeup, 0);
    pthread_join(self->thread, NULL);
    self->is_running = false;
}
