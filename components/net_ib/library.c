#include "net_ib/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define FORK_DISABLED 0 /* IBV_FORK_DISABLED, which older headers lack */
#define AT(member) offsetof(struct verbs_library, member)

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
    { "ibv_fork_init", AT(fork_init) },
    { "ibv_get_device_list", AT(get_device_list) },
    { "ibv_free_device_list", AT(free_device_list) },
    { "ibv_open_device", AT(open_device) },
    { "ibv_close_device", AT(close_device) },
    { "ibv_query_device", AT(query_device) },
    { "ibv_query_port", AT(query_port) },
    { "_ibv_query_gid_ex", AT(query_gid) },
    { "ibv_get_async_event", AT(get_async_event) },
    { "ibv_ack_async_event", AT(ack_async_event) },
    { "ibv_alloc_pd", AT(alloc_pd) },
    { "ibv_dealloc_pd", AT(dealloc_pd) },
    { "ibv_reg_mr_iova2", AT(reg_mr) },
    { "ibv_dereg_mr", AT(dereg_mr) },
    { "ibv_create_cq", AT(create_cq) },
    { "ibv_destroy_cq", AT(destroy_cq) },
    { "ibv_create_qp", AT(create_qp) },
    { "ibv_modify_qp", AT(modify_qp) },
    { "ibv_destroy_qp", AT(destroy_qp) },
    { "ibv_wc_status_str", AT(wc_status_str) },
    { "ibv_event_type_str", AT(event_type_str) },
    { "ibv_reg_dmabuf_mr", AT(reg_dmabuf_mr) },
    { "ibv_get_sysfs_path", AT(get_sysfs_path) },
    { "ibv_is_fork_initialized", AT(is_fork_initialized) },
    { "ibv_query_ece", AT(query_ece) },
    { "ibv_set_ece", AT(set_ece) },
    { "ibv_query_port_speed", AT(query_port_speed) },
};

weft_status verbs_library_load(const struct weft_services *services, const char *path,
                               struct verbs_library *library)
{
    library->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library->handle)
        return services->fail(WEFT_SYSTEM_ERROR, 0, "%s; RDMA needs rdma-core", dlerror());
    for (size_t i = 0; i < sizeof(symbols) / sizeof(symbols[0]); i++) {
        void *function = dlsym(library->handle, symbols[i].name);
        if (!function && symbols[i].offset < AT(reg_dmabuf_mr))
            return services->fail(WEFT_SYSTEM_ERROR, 0, "%s has no %s; use rdma-core 32 or later",
                                  path, symbols[i].name);
        memcpy((char *)library + symbols[i].offset, &function, sizeof(function));
    }
    return WEFT_OK;
}

/* Unless the kernel copies pinned pages in a fork, the parent may lose them to the child. */
void verbs_library_prepare_for_forks(const struct weft_services *services,
                                     const struct verbs_library *library)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* ibv_fork_init has none */
    int error = 0;

    pthread_mutex_lock(&lock);
    if (!library->is_fork_initialized || library->is_fork_initialized() == FORK_DISABLED)
        error = library->fork_init();
    pthread_mutex_unlock(&lock);
    if (error)
        services->log(WEFT_LOG_WARN,
                      "a fork may corrupt RDMA transfers, as ibv_fork_init failed (%s); "
                      "set RDMAV_FORK_SAFE=1 if the program forks",
                      strerror(error));
}
