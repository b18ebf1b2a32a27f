#include "loader/kinds.h"

#include "config/settings.h"

#define REQUIRE(table, op)                                                                         \
    if (!(table).op)                                                                               \
    return #op

static const char *cpu_missing_op(const struct weft_accel_ops *ops)
{
    REQUIRE(*ops, cpu);
    REQUIRE(*ops->cpu, copy);
    REQUIRE(*ops->cpu, reduce);
    return NULL;
}

static const char *gpu_missing_op(const struct weft_accel_ops *ops)
{
    REQUIRE(*ops->memory, examine);
    REQUIRE(*ops->memory, reserve);
    REQUIRE(*ops->memory, release);
    REQUIRE(*ops->memory, upload);
    REQUIRE(*ops->memory, download);
    REQUIRE(*ops->memory, share_pinned);
    REQUIRE(*ops->gpu, current_device);
    REQUIRE(*ops->gpu, capture_of);
    REQUIRE(*ops->gpu, order);
    REQUIRE(*ops->gpu, begin);
    REQUIRE(*ops->gpu, end);
    REQUIRE(*ops->gpu, query);
    REQUIRE(*ops->gpu, abort);
    REQUIRE(*ops->gpu, health);
    REQUIRE(*ops->gpu, run_program);
    REQUIRE(*ops->gpu, bind_thread);
    REQUIRE(*ops->gpu, on_graph_end);
    REQUIRE(*ops->gpu, load_kernel);
    REQUIRE(*ops->gpu, launch_kernel);
    REQUIRE(*ops->gpu, launch_kernel_with);
    REQUIRE(*ops->gpu, land);
    return NULL;
}

static const char *accel_missing_op(const union weft_ops *ops)
{
    REQUIRE(ops->accel, properties);
    REQUIRE(ops->accel, memory);
    REQUIRE(*ops->accel.memory, alloc);
    REQUIRE(*ops->accel.memory, free);
    REQUIRE(*ops->accel.memory, meet_peers);
    REQUIRE(*ops->accel.memory, share);
    REQUIRE(*ops->accel.memory, map);
    REQUIRE(*ops->accel.memory, unmap);
    return ops->accel.gpu ? gpu_missing_op(&ops->accel) : cpu_missing_op(&ops->accel);
}

static const char *coll_missing_op(const union weft_ops *ops)
{
    REQUIRE(ops->coll, offer);
    if (ops->coll.plan)
        return NULL;
    REQUIRE(ops->coll, attach);
    if (ops->coll.enqueue && !ops->coll.start)
        return NULL;
    REQUIRE(ops->coll, start);
    REQUIRE(ops->coll, progress);
    return NULL;
}

static const char *net_missing_op(const union weft_ops *ops)
{
    REQUIRE(ops->net, devices);
    REQUIRE(ops->net, properties);
    REQUIRE(ops->net, listen);
    REQUIRE(ops->net, connect);
    REQUIRE(ops->net, accept);
    REQUIRE(ops->net, send);
    REQUIRE(ops->net, recv);
    REQUIRE(ops->net, test);
    REQUIRE(ops->net, close_send);
    REQUIRE(ops->net, close_recv);
    REQUIRE(ops->net, close_listen);
    if (ops->net.put)
        REQUIRE(ops->net, expose);
    return ops->net.register_memory && !ops->net.deregister_memory ? "deregister_memory" : NULL;
}

static const char *topo_missing_op(const union weft_ops *ops)
{
    REQUIRE(ops->topo, survey);
    REQUIRE(ops->topo, release);
    REQUIRE(ops->topo, inventory);
    REQUIRE(ops->topo, nics);
    REQUIRE(ops->topo, reach_peer);
    REQUIRE(ops->topo, reach_port);
    REQUIRE(ops->topo, group_ports);
    REQUIRE(ops->topo, describe);
    return NULL;
}

#define SELECTION(alias)                                                                           \
    (const struct weft_param[])                                                                    \
    {                                                                                              \
        { .name = "select",                                                                        \
          .type = WEFT_PARAM_LIST,                                                                 \
          .flags = WEFT_PARAM_NAMES_SECTION,                                                       \
          .aliases = (alias),                                                                      \
          .help = "The components to use, or with a leading ^ to leave out. Empty means all." },   \
        {                                                                                          \
            0                                                                                      \
        }                                                                                          \
    }

const struct weft_kind_info weft_kinds[WEFT_KINDS] = {
    { "accel", WEFT_ACCEL_ABI, sizeof(struct weft_accel_ops), SELECTION(NULL), accel_missing_op,
      false },
    { "coll", WEFT_COLL_ABI, sizeof(struct weft_coll_ops), SELECTION(NULL), coll_missing_op,
      false },
    { "net", WEFT_NET_ABI, sizeof(struct weft_net_ops), SELECTION("NCCL_NET"), net_missing_op,
      false },
    { "topo", WEFT_TOPO_ABI, sizeof(struct weft_topo_ops), SELECTION(NULL), topo_missing_op, true },
};
