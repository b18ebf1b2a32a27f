/*
 * What every component has in common: its descriptor, its parameters and the core's services.
 *
 * A component is a file KIND_NAME.so that exports one struct weft_component called
 * weft_component_KIND_NAME. Structures that begin with a size only grow; the core reads the
 * members that an older build lacks as zero. An ABI number changes only when growth cannot do.
 */
#ifndef WEFT_COMPONENT_H
#define WEFT_COMPONENT_H

#include <stdbool.h>
#include <weft/layout.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Parameters */

/** Each type's comment gives the C type of its field in the component's configuration. */
enum weft_param_type {
    WEFT_PARAM_BOOL,   /* bool */
    WEFT_PARAM_INT,    /* int64_t */
    WEFT_PARAM_SIZE,   /* uint64_t; takes K, M, G and T, and "unlimited" if there is no max */
    WEFT_PARAM_REAL,   /* double */
    WEFT_PARAM_TEXT,   /* const char * */
    WEFT_PARAM_CHOICE, /* int: the index in choices */
    WEFT_PARAM_LIST,   /* const char *: the items, joined by commas */
    WEFT_PARAM_ROWS,   /* struct weft_rows: named rows that users edit or add to */
};

enum {
    WEFT_PARAM_SAME_ON_ALL_RANKS = 1 << 0, /* creation fails if ranks differ in it */
    WEFT_PARAM_MAY_BE_AUTO = 1 << 1,       /* a size that also takes "auto" */
};

#define WEFT_SIZE_UNLIMITED UINT64_MAX
#define WEFT_SIZE_AUTO (UINT64_MAX - 1)

/** A table of these ends with an entry whose name is NULL. */
struct weft_param {
    const char *name;
    enum weft_param_type type;
    unsigned flags;
    size_t offset;
    const char *default_text;         /* as in the environment; JSON for rows */
    int64_t min, max;                 /* of a number; max 0 means none */
    const char *choices;              /* joined by commas */
    const char *aliases;              /* NCCL or RCCL variables, by commas; the first set wins */
    const struct weft_param *columns; /* of rows */
    size_t row_size;                  /* a row's first member is its name, a const char * */
    const char *help;
};

struct weft_rows {
    size_t count;
    const void *rows;
};

/* Services */

enum weft_log_level {
    WEFT_LOG_ERROR = 1,
    WEFT_LOG_WARN,
    WEFT_LOG_VERSION,
    WEFT_LOG_INFO,
    WEFT_LOG_TRACE,
};

#define WEFT_MAX_ADDRESSES 5

struct weft_interface {
    char name[16];
    uint8_t ip[16];   /* IPv6, or IPv4 mapped into it */
    uint8_t mask[16]; /* of its subnet, in the same form */
    bool last_resort; /* a bridge to containers or a tunnel, which socket.ifname does not name */
};

/** Where a listener is, and the secret that it demands. Plain bytes, fit to send to a peer. */
struct weft_address {
    uint8_t secret[16];
    uint64_t network; /* equal for sockets that share a loopback interface */
    uint16_t port;
    uint16_t count;
    uint32_t zero;
    uint8_t ips[WEFT_MAX_ADDRESSES][16]; /* in the order to try */
};

struct weft_listener;
struct weft_dialer;

/** A component calls the core only through this table. It stays valid until close(). */
struct weft_counter;

struct weft_services {
    size_t size;

    /**
     * Record cause and remedy of an error for this thread, with the text of @p errnum unless that
     * is 0, and return @p status. The core reports it, once, if the error reaches the user.
     */
    weft_status (*fail)(weft_status status, int errnum, const char *format, ...)
        __attribute__((format(printf, 3, 4)));

    /** A warning with the same text is shown once per process. */
    void (*log)(enum weft_log_level level, const char *format, ...)
        __attribute__((format(printf, 2, 3)));

    /** The interfaces that socket.ifname allows, best first; at least one. */
    const struct weft_interface *interfaces;
    int interface_count;

    /*
     * TCP connections that only the holder of the address can make. No call blocks: accept and
     * dial_test give WEFT_IN_PROGRESS until they have a non-blocking, close-on-exec socket, which
     * is then the caller's. listen advertises interfaces[preferred] first.
     */
    weft_status (*listen)(const struct weft_services *self, int preferred,
                          struct weft_address *address, struct weft_listener **listener);
    weft_status (*accept)(struct weft_listener *listener, int *fd);
    void (*close_listener)(struct weft_listener *listener);
    weft_status (*dial)(const struct weft_address *address, struct weft_dialer **dialer);
    weft_status (*dial_test)(struct weft_dialer *dialer, int *fd);
    void (*close_dialer)(struct weft_dialer *dialer);

    /** Right after dial: use the address of @p interface as the source, towards its own subnet. */
    void (*dial_from)(struct weft_dialer *dialer, const struct weft_interface *interface);

    /**
     * Where the setting @p key, such as "topo.file", was given, for a message. *alias tells whether
     * that is one of NCCL's variables, whose bad values only warn.
     */
    const char *(*origin)(const struct weft_services *self, const char *key, bool *alias);

    /** What an accelerator is being opened for: an ordinal, WEFT_DEVICE_HOST, or below that any. */
    int device;

    /** As listen, for connections that come by @p interface, which is also the way they answer. */
    weft_status (*listen_on)(const struct weft_interface *interface, struct weft_address *address,
                             struct weft_listener **listener);

    /** As dial, by @p interface whatever the routes say, which must outlive the dialer. */
    weft_status (*dial_on)(const struct weft_interface *interface,
                           const struct weft_address *address, struct weft_dialer **dialer);

    /** Whether the user has given the setting @p key a value. */
    bool (*is_set)(const struct weft_services *self, const char *key);

    /** Seconds after which a host that answers nothing is given up: wait.host_timeout. */
    double host_timeout;

    /** A net sends a message of less than twice this by one NIC: engine.stripe_bytes. */
    uint64_t stripe_bytes;

    /**
     * Only from open(). A counter that `weft status`, its metrics and the flight recorder show
     * under the component's name and @p name, of up to 31 bytes. It lasts until close(). A
     * communicator has up to 64; any more are NULL, after a warning.
     */
    struct weft_counter *(*add_counter)(const struct weft_services *self, const char *name);

    /** For an accelerator, as in the communicator's weft_config. */
    int min_blocks, max_blocks;
};

struct weft_counter {
    uint64_t value;
};

/** From any thread. @p counter may be NULL. */
static inline void weft_counter_add(struct weft_counter *counter, uint64_t more)
{
    if (counter)
        __atomic_fetch_add(&counter->value, more, __ATOMIC_RELAXED);
}

/* Ranks */

/** A communicator's ranks while it is being made. Its calls are for use during creation only. */
struct weft_team {
    size_t size;
    const struct weft_layout *layout;

    /** Blocks until every rank has called it; @p all gets @p bytes from each, in rank order. */
    weft_status (*all_gather)(struct weft_team *team, const void *mine, void *all, size_t bytes);

    /** Sleep a moment inside a polling loop. An error means that creation has failed: return it. */
    weft_status (*pause)(struct weft_team *team);
};

/* The descriptor */

/** As an alias: any name in NCCL's variable selects the component, whose open() then judges it. */
#define WEFT_ANY_ALIAS "*"

struct weft_component {
    size_t size;
    unsigned abi;      /* the kind's WEFT_*_ABI */
    const char *kind;  /* "accel", "coll", "net" or "topo" */
    const char *name;  /* lower-case letters, digits and underscores */
    const char *alias; /* what NCCL calls it, or NULL */
    int priority;      /* the default, 0 to 1000; the highest wins */
    const char *summary;

    const struct weft_param *params; /* or NULL */
    size_t param_size;               /* sizeof(struct weft_param) */
    size_t config_size;

    /**
     * Called once per communicator, possibly on several threads at once. @p config holds the
     * parameters' values and stays valid until close(). A component that cannot work here returns
     * an error from fail(), which becomes its reason in `weft info`. WEFT_INVALID_ARGUMENT says
     * that a setting is wrong for any machine, and makes `weft config check` refuse the file.
     */
    weft_status (*open)(const struct weft_services *services, const void *config, void **context);
    void (*close)(void *context); /* or NULL */

    /** A few words on what open() found, such as devices. NULL if there is nothing to say. */
    const char *(*detail)(void *context);

    const void *ops; /* the kind's table, which begins with its size */
};

#ifdef __cplusplus
}
#endif

#endif
