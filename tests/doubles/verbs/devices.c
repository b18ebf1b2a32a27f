#include <sys/eventfd.h>
#include <unistd.h>

#include "doubles/verbs/internal.h"

static struct double_device *model_of(const struct ibv_context *context)
{
    return &verbs_double.devices[double_device_of(context)];
}

VERB(ibv_get_device_list, struct ibv_device **, (int *count))
{
    struct ibv_device **list = calloc(DOUBLE_DEVICES + 1, sizeof(void *));

    pthread_mutex_lock(&double_lock);
    for (*count = 0; list && *count < verbs_double.device_count; ++*count) {
        list[*count] = &double_devices[*count];
        if (*list[*count]->name)
            continue;
        memcpy(list[*count]->name, verbs_double.devices[*count].name, 16);
        list[*count]->transport_type =
            verbs_double.devices[*count].is_iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    }
    pthread_mutex_unlock(&double_lock);
    return list;
}

VERB(ibv_free_device_list, void, (struct ibv_device * *list))
{
    free(list);
}

VERB(ibv_open_device, struct ibv_context *, (struct ibv_device * device))
{
    struct ibv_context *context = double_fails("open_device") ? NULL : calloc(1, sizeof(*context));

    if (!context)
        return NULL;
    context->device = device;
    context->async_fd = eventfd(0, EFD_CLOEXEC);
    context->ops.post_send = double_post_send;
    context->ops.post_recv = double_post_recv;
    context->ops.poll_cq = double_poll_cq;
    return context;
}

VERB(ibv_close_device, int, (struct ibv_context * context))
{
    close(context->async_fd);
    free(context);
    return 0;
}

VERB(ibv_query_device, int, (struct ibv_context * context, struct ibv_device_attr *attr))
{
    *attr = (struct ibv_device_attr){ .sys_image_guid = 100 + (uint64_t)double_device_of(context),
                                      .max_qp = 4096,
                                      .max_qp_wr = 1024,
                                      .max_cqe = 1 << 17,
                                      .phys_port_cnt = 1 };
    return 0;
}

VERB(ibv_query_port, int, (struct ibv_context * context, uint8_t port, struct ibv_port_attr *attr))
{
    *attr = model_of(context)->port;
    return port == 1 ? 0 : EINVAL;
}

VERB(_ibv_query_gid_ex, int,
     (struct ibv_context * context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry))
{
    if (port != 1 || index >= DOUBLE_GIDS ||
        memcmp(&model_of(context)->gids[index].gid, &(union ibv_gid){ 0 }, 16) == 0)
        return ENODATA;
    *entry = model_of(context)->gids[index];
    entry->gid_index = index;
    return 0;
}

VERB(ibv_get_async_event, int, (struct ibv_context * context, struct ibv_async_event *event))
{
    struct double_device *device = model_of(context);

    if (!device->has_event)
        return -1;
    *event = (struct ibv_async_event){ .element.port_num = 1, .event_type = device->event };
    if (device->event_qp)
        event->element.qp = device->event_qp;
    device->has_event = false;
    device->event_qp = NULL;
    return 0;
}

VERB(ibv_ack_async_event, void, (struct ibv_async_event * event))
{
    (void)event;
}

VERB(ibv_wc_status_str, const char *, (enum ibv_wc_status status))
{
    return status == IBV_WC_REM_ACCESS_ERR ? "remote access error" : "a completion error";
}

VERB(ibv_event_type_str, const char *, (enum ibv_event_type event))
{
    return event == IBV_EVENT_DEVICE_FATAL ? "local catastrophic error" : "an event";
}

VERB(ibv_get_sysfs_path, const char *, (void))
{
    return verbs_double.sysfs ? verbs_double.sysfs : "/sys";
}
