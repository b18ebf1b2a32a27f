#include "wireup/mailbox.h"

#include <errno.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/beacon.h"
#include "base/clock.h"
#include "base/descriptors.h"
#include "base/system.h"
#include "wireup/hub.h"
#include "wireup/hub_thread.h"

#define HANG_UP_SECONDS 0.05

static pthread_mutex_t hubs_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_hub *hubs;

/* A forked child has neither their threads nor their descriptors. */
static void forget_hubs(void)
{
    hubs_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    hubs = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_hubs);
}

/* Peers have its last words before they find the listener gone. */
static void free_hub(struct weft_hub *hub)
{
    for (size_t i = 0; i < hub->sessions.count; i++)
        weft_session_free(hub->sessions.items[i]);
    if (hub->beacon >= 0)
        close(hub->beacon);
    weft_listener_close(hub->listener);
    if (hub->doorbell >= 0)
        close(hub->doorbell);
    free((void *)hub->sessions.items);
    free(hub->slots.items);
    free(hub->fds.items);
    free(hub);
}

static weft_status start_hub(struct weft_hub *hub)
{
    weft_status status = weft_random(&hub->process, sizeof(hub->process));

    hub->process |= 1;
    if (status == WEFT_OK)
        status = weft_beacon_open(hub->process, &hub->beacon);
    if (status == WEFT_OK)
        status = weft_listener_open(&hub->address, &hub->listener);
    if (status != WEFT_OK)
        return status;
    hub->doorbell = WEFT_PRIVATE_DESCRIPTOR(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (hub->doorbell < 0)
        return weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot make an eventfd; check ulimit -n");
    pthread_mutex_lock(&hub->lock); /* the thread reads its own id */
    status = weft_thread_start(&hub->thread, "weft-control", weft_hub_run, hub);
    pthread_mutex_unlock(&hub->lock);
    return status;
}

static bool listens_at(const struct weft_hub *hub, const struct weft_address *address)
{
    return hub->address.network == address->network && hub->address.count == address->count &&
           memcmp(hub->address.ips, address->ips, sizeof(address->ips)) == 0;
}

/* With the lock of the list. */
static weft_status find_or_start_hub(const struct weft_address *address, struct weft_hub **found)
{
    for (*found = hubs; *found; *found = (*found)->next)
        if (listens_at(*found, address))
            return WEFT_OK;
    struct weft_hub *hub = malloc(sizeof(*hub));
    if (!hub)
        return weft_fail_memory();
    *hub = (struct weft_hub){ .next = hubs,
                              .address = *address,
                              .beacon = -1,
                              .doorbell = -1,
                              .lock = PTHREAD_MUTEX_INITIALIZER };
    weft_cond_init(&hub->turned);
    weft_status status = start_hub(hub);
    if (status == WEFT_OK)
        hubs = *found = hub;
    else
        free_hub(hub);
    return status;
}

static void leave_hub(struct weft_hub *hub)
{
    struct weft_hub **at = &hubs;

    pthread_mutex_lock(&hubs_lock);
    bool is_last = --hub->users == 0;
    while (is_last && *at != hub)
        at = &(*at)->next;
    if (is_last)
        *at = hub->next;
    pthread_mutex_unlock(&hubs_lock);
    if (!is_last)
        return;
    pthread_mutex_lock(&hub->lock);
    hub->is_stopping = true;
    weft_hub_ring(hub);
    pthread_mutex_unlock(&hub->lock);
    pthread_join(hub->thread, NULL);
    free_hub(hub);
}

static weft_status add_mailbox(struct weft_hub *hub, struct weft_mailbox **mailbox)
{
    struct weft_mailbox *made = malloc(sizeof(*made));

    if (!made)
        return weft_fail_memory();
    pthread_mutex_lock(&hub->lock);
    weft_status status = weft_hub_add_mailbox(hub, made);
    pthread_mutex_unlock(&hub->lock);
    if (status == WEFT_OK)
        *mailbox = made;
    else
        free(made);
    return status;
}

weft_status weft_mailbox_open(const struct weft_interface *interfaces, int count,
                              struct weft_member *member, struct weft_mailbox **mailbox)
{
    struct weft_hub *hub = NULL;

    memset(member, 0, sizeof(*member));
    member->pid = getpid();
    snprintf(member->host, sizeof(member->host), "%s", weft_host_name());
    weft_status status = weft_random(&member->label, sizeof(member->label));
    if (status == WEFT_OK)
        status = weft_address_make(interfaces, count, 0, &member->address);
    pthread_mutex_lock(&hubs_lock);
    if (status == WEFT_OK)
        status = find_or_start_hub(&member->address, &hub);
    if (hub)
        hub->users++;
    pthread_mutex_unlock(&hubs_lock);
    if (!hub)
        return status;
    status = add_mailbox(hub, mailbox);
    if (status != WEFT_OK) {
        leave_hub(hub);
        return status;
    }
    member->address = hub->address;
    member->process = hub->process;
    member->mailbox = (*mailbox)->key;
    return WEFT_OK;
}

static bool is_hanging_up(const struct weft_hub *hub)
{
    for (size_t i = 0; i < hub->sessions.count; i++) {
        const struct weft_session *session = hub->sessions.items[i];
        if (!session->contacts && !session->carrier && (session->connections || session->dialer))
            return true;
    }
    return false;
}

/* A caller may count on having the descriptors back, unless a peer is slow to answer. */
static void await_hang_ups(struct weft_hub *hub)
{
    double deadline = weft_now() + HANG_UP_SECONDS;

    pthread_mutex_lock(&hub->lock);
    while (hub->users > 1 && is_hanging_up(hub) &&
           weft_cond_wait_until(&hub->turned, &hub->lock, deadline))
        continue;
    pthread_mutex_unlock(&hub->lock);
}

void weft_mailbox_free(struct weft_mailbox *mailbox)
{
    await_hang_ups(mailbox->hub);
    leave_hub(mailbox->hub);
    free(mailbox);
}

void weft_mailbox_close(struct weft_mailbox *mailbox)
{
    if (!mailbox)
        return;
    pthread_mutex_lock(&mailbox->hub->lock);
    weft_hub_remove_mailbox(mailbox, false);
    pthread_mutex_unlock(&mailbox->hub->lock);
    weft_mailbox_free(mailbox);
}
