/* The kinds of component that this core knows. */
#ifndef WEFT_LOADER_KINDS_H
#define WEFT_LOADER_KINDS_H

#include <weft/accel.h>
#include <weft/coll.h>
#include <weft/net.h>
#include <weft/topo.h>

enum weft_kind {
    WEFT_KIND_ACCEL,
    WEFT_KIND_COLL,
    WEFT_KIND_NET,
    WEFT_KIND_TOPO,
    WEFT_KINDS
};

/* The sections of a configuration file that hold components. */
#define WEFT_KIND_SECTIONS "accel,coll,net,topo"

union weft_ops {
    size_t size;
    struct weft_accel_ops accel;
    struct weft_coll_ops coll;
    struct weft_net_ops net;
    struct weft_topo_ops topo;
};

struct weft_kind_info {
    const char *name;
    unsigned abi;
    size_t ops_size;
    const struct weft_param *params; /* fill one const char *: the selection */

    /** The name of a required operation that is missing, or NULL. */
    const char *(*missing_op)(const union weft_ops *ops);

    bool optional; /* jobs run without one */
};

extern const struct weft_kind_info weft_kinds[WEFT_KINDS];

#endif
