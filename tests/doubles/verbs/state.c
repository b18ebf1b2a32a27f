/* What the tests set and read, and the numbering of objects. */
#include <stdio.h>

#include "doubles/verbs/internal.h"

EXPORT struct verbs_double verbs_double;
pthread_mutex_t double_lock = PTHREAD_MUTEX_INITIALIZER;
struct ibv_device double_devices[DOUBLE_DEVICES];

/* Eight InfiniBand ports of 200 Gb/s on one subnet. */
__attribute__((constructor)) static void init_devices(void)
{
    verbs_double.device_count = DOUBLE_DEVICES;
    for (int i = 0; i < DOUBLE_DEVICES; i++) {
        struct double_device *device = &verbs_double.devices[i];
        snprintf(device->name, sizeof(device->name), "mock_%d", i);
        device->port = (struct ibv_port_attr){ .state = IBV_PORT_ACTIVE,
                                               .active_mtu = IBV_MTU_4096,
                                               .gid_tbl_len = DOUBLE_GIDS,
                                               .max_msg_sz = 1 << 22,
                                               .lid = (uint16_t)(10 + i),
                                               .active_width = 2,
                                               .active_speed = 64,
                                               .link_layer = IBV_LINK_LAYER_INFINIBAND };
        device->gids[0].gid = (union ibv_gid){ .raw = { 0xfe, 0x80, [15] = (uint8_t)(1 + i) } };
    }
}

bool double_fails(const char *verb)
{
    if (!verbs_double.failing || strcmp(verb, verbs_double.failing) != 0 ||
        verbs_double.spared-- > 0)
        return false;
    errno = verbs_double.error;
    return true;
}

int double_device_of(const struct ibv_context *context)
{
    return (int)(context->device - double_devices);
}

uint32_t double_enter(void **table, void *object, int *count)
{
    static uint32_t next;

    pthread_mutex_lock(&double_lock);
    while (!(next = (next + 1) % DOUBLE_OBJECTS) || table[next])
        continue;
    uint32_t number = next;
    table[number] = object;
    ++*count;
    pthread_mutex_unlock(&double_lock);
    return number;
}

int double_leave(void **table, uint32_t number, void *object, int *count)
{
    pthread_mutex_lock(&double_lock);
    if (table)
        table[number] = NULL;
    --*count;
    pthread_mutex_unlock(&double_lock);
    free(object);
    return 0;
}
