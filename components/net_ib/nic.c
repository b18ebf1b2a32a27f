#include "net_ib/nic.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where newer libraries put active_speed_ex, past the end of older headers' ibv_port_attr. */
#define EXTENDED_SPEED_OFFSET 52

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct verbs_nic *open_nics;

/* A driver that has DMA-BUF refuses the bad descriptor; one without refuses the call. */
static bool probe_dmabuf(const struct verbs_nic *nic)
{
    if (!nic->verbs.reg_dmabuf_mr)
        return false;
    struct ibv_mr *mr = nic->verbs.reg_dmabuf_mr(nic->pd, 0, 0, 0, -1, 0);
    if (mr)
        nic->verbs.dereg_mr(mr);
    return mr || (errno != EOPNOTSUPP && errno != EPROTONOSUPPORT);
}

static void close_nic(struct verbs_nic *nic)
{
    if (nic->pd)
        nic->verbs.dealloc_pd(nic->pd);
    if (nic->context)
        nic->verbs.close_device(nic->context);
    pthread_mutex_destroy(&nic->cache_lock);
    free(nic);
}

static int open_nic(const struct verbs_library *verbs, struct ibv_device *device,
                    struct verbs_nic **made)
{
    struct verbs_nic *nic = calloc(1, sizeof(*nic));
    if (!nic)
        return ENOMEM;
    nic->verbs = *verbs;
    snprintf(nic->name, sizeof(nic->name), "%s", device->name);
    pthread_mutex_init(&nic->cache_lock, NULL);

    errno = 0;
    nic->context = verbs->open_device(device);
    if (nic->context && verbs->query_device(nic->context, &nic->attr) == 0)
        nic->pd = verbs->alloc_pd(nic->context);
    if (!nic->context || !nic->pd || fcntl(nic->context->async_fd, F_SETFL, O_NONBLOCK) != 0) {
        int error = errno;
        close_nic(nic);
        return error ? error : EIO;
    }
    nic->has_dmabuf = probe_dmabuf(nic);
    nic->next = open_nics;
    *made = open_nics = nic;
    return 0;
}

weft_status verbs_nic_acquire(const struct weft_services *services,
                              const struct verbs_library *verbs, struct ibv_device *device,
                              struct verbs_nic **nic)
{
    pthread_mutex_lock(&lock);
    struct verbs_nic *found = open_nics;
    while (found && (found->is_dead || found->verbs.handle != verbs->handle ||
                     strcmp(found->name, device->name) != 0))
        found = found->next;
    int error = found ? 0 : open_nic(verbs, device, &found);
    if (found)
        found->users++;
    pthread_mutex_unlock(&lock);

    *nic = found;
    if (!error)
        return WEFT_OK;
    services->log(WEFT_LOG_WARN,
                  "cannot open the RDMA device %s (%s); check the access to /dev/infiniband",
                  device->name, strerror(error));
    return WEFT_SYSTEM_ERROR;
}

void verbs_nic_release(struct verbs_nic *nic)
{
    pthread_mutex_lock(&lock);
    if (--nic->users == 0) {
        struct verbs_nic **place = &open_nics;
        while (*place != nic)
            place = &(*place)->next;
        *place = nic->next;
        close_nic(nic);
    }
    pthread_mutex_unlock(&lock);
}

/* Both codes are one bit each. */
static int speed_of(unsigned rate_code, unsigned width_code)
{
    static const int rates[] = { 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000, 200000 };
    static const int widths[] = { 1, 4, 8, 12, 2 };
    size_t rate = rate_code ? (size_t)__builtin_ctz(rate_code) : 0;
    size_t width = width_code ? (size_t)__builtin_ctz(width_code) : 0;
    size_t fastest = sizeof(rates) / sizeof(rates[0]) - 1;

    return rates[rate < fastest ? rate : fastest] *
           widths[width < sizeof(widths) / sizeof(widths[0]) ? width : 0];
}

int verbs_nic_query_port(const struct verbs_nic *nic, uint8_t port, struct ibv_port_attr *attr,
                         int *speed)
{
    struct verbs_context *extended = verbs_get_ctx_op(nic->context, query_port);
    union {
        struct ibv_port_attr attr;
        uint32_t words[EXTENDED_SPEED_OFFSET / sizeof(uint32_t) + 1];
    } answer;
    uint64_t hundreds = 0;

    memset(&answer, 0, sizeof(answer));
    int error = extended ? extended->query_port(nic->context, port, &answer.attr, sizeof(answer))
                         : nic->verbs.query_port(nic->context, port, &answer.attr);
    *attr = answer.attr;
    if (error || !speed)
        return error;
    uint32_t rate_code = answer.words[EXTENDED_SPEED_OFFSET / sizeof(uint32_t)];
    if (nic->verbs.query_port_speed &&
        nic->verbs.query_port_speed(nic->context, port, &hundreds) == 0 && hundreds)
        *speed = (int)(hundreds * 100);
    else
        *speed = speed_of(rate_code ? rate_code : attr->active_speed, attr->active_width);
    return 0;
}

/* The owner cannot go away meanwhile: destroying a queue waits for its events' acknowledgement. */
static enum weft_log_level take_event(struct verbs_nic *nic, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_DEVICE_FATAL:
        nic->is_dead = true;
        return WEFT_LOG_WARN;
    case IBV_EVENT_CQ_ERR:
        *(_Atomic unsigned *)event->element.cq->cq_context |= 1U << event->event_type;
        return WEFT_LOG_WARN;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        *(_Atomic unsigned *)event->element.qp->qp_context |= 1U << event->event_type;
        return WEFT_LOG_WARN;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_LID_CHANGE:
        nic->port_events++;
        return WEFT_LOG_INFO;
    default:
        return WEFT_LOG_INFO;
    }
}

void verbs_nic_read_events(const struct weft_services *services, struct verbs_nic *nic,
                           uint64_t now)
{
    struct ibv_async_event event;

    if (atomic_exchange(&nic->events_read_at, now) == now)
        return;
    while (nic->verbs.get_async_event(nic->context, &event) == 0) {
        services->log(take_event(nic, &event), "%s reports: %s", nic->name,
                      nic->verbs.event_type_str(event.event_type));
        nic->verbs.ack_async_event(&event);
    }
}
