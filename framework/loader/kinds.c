#include "loader/kinds.h"

#include "config/settings.h"

#define REQUIRE(table, op)                                                                         \
    if (!(table).op)                                                                               \
    return #op

static const char *worker_missing_op(const union weft_ops *ops)
{
    REQUIRE(ops->accel, copy);
    REQUIRE(ops->accel, reduce);
    return NULL;
}

static const char *program_missing_op(const union weft_ops *ops)
{
    REQUIRE(ops->accel, run_program);
    REQUIRE(ops->accel, upload);
    REQUIRE(ops->accel, share_pinned);
    REQUIRE(ops->accel, bind_thread);
    REQUIRE(ops->accel, on_graph_end);
    REQUIRE(ops->accel, load_kernel);
    REQUIRE(ops->accel, launch_kernel);
    return NULL;
}

static const char *accel_missing_op(const union weft_ops *ops)
{
    const char *missing = (ops->accel.current_device ? program_missing_op : worker_missing_op)(ops);

    REQUIRE(ops->accel, properties);
    REQUIRE(ops->accel, alloc);
    REQUIRE(ops->accel, free);
    REQUIRE(ops->accel, meet_peers);
    REQUIRE(ops->accel, share);
    REQUIRE(ops->accel, map);
    REQUIRE(ops->accel, unmap);
    if (missing || !ops->accel.current_device)
        return missing;
    REQUIRE(ops->accel, examine);
    REQUIRE(ops->accel, reserve);
    REQUIRE(ops->accel, release);
    REQUIRE(ops->accel, capture_of);
    REQUIRE(ops->accel, order);
    REQUIRE(ops->accel, begin);
    REQUIRE(ops->accel, end);
    REQUIRE(ops->accel, query);
    REQUIRE(ops->accel, abort);
    REQUIRE(ops->accel, health);
    return NULL;
}

static const char *coll_missing_op(const union weft_ops *ops)
{
    REQUIRE(ops->coll, offer);
    if (ops->coll.plan)
        return NULL;
    REQUIRE(ops->coll, attach);
    if (ops->coll.post_p2p)
        REQUIRE(ops->coll, test_p2p);
    if ((ops->coll.enqueue || ops->coll.post_p2p || ops->coll.enqueue_p2p) && !ops->coll.start)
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
