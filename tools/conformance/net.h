/*
 * Drives links for the net cases. A case is written for four ranks, which one process or several
 * hold between them: all run the same code, and each acts only on the ends that are its own.
 */
#ifndef WEFT_CONFORMANCE_NET_H
#define WEFT_CONFORMANCE_NET_H

#include <weft/cast.h>
#include <weft/instance.h>

#include "conformance/suite.h"

#define NET_RANKS 4
#define NET_TIMEOUT_SECONDS 60
#define NET_LOSS_SECONDS 10 /* within which a link must find that its peer is gone */

enum {
    NET_CANCELS = 1 << 0,
    NET_REGISTERS = 1 << 1,
    NET_FLUSHES = 1 << 2,
    NET_FUSES = 1 << 3, /* and has two devices */
    NET_RDMA = 1 << 4,  /* has the settings of net_ib */
    NET_CAST = 1 << 5,
    NET_FAULTS = 1 << 6,
    NET_GPU = 1 << 7,    /* the case finds out for itself whether there is one */
    NET_COPIES = 1 << 8, /* has unregistered_bytes */
    NET_REFUSES = 1 << 9,
    NET_CLASSES = 1 << 10,
    NET_PATHS = 1 << 11,
    NET_REVERSES = 1 << 12,
    NET_PROCESSES = 1 << 13, /* reaches another process, as all but a test double do */
    NET_PUTS = 1 << 14,
    NET_SENDS_MORE = 1 << 15,
};

#define NET_CASE(function, features)                                                               \
    {                                                                                              \
        .name = #function, .needs = (features), .run_net = (function)                              \
    }
#define NET_CASE_WITH(label, function, features, json)                                             \
    {                                                                                              \
        .name = (label), .needs = (features), .settings = (json), .run_net = (function)            \
    }

extern const struct conformance_case net_general_cases[], net_stress_cases[], net_fusion_cases[],
    net_cast_cases[], net_fault_cases[], net_gpu_cases[], net_buffer_cases[], net_lifetime_cases[],
    net_optional_cases[], net_put_cases[];

struct net {
    const struct subject *subject;
    weft_comm *comm; /* between the processes; NULL if there is one */
    const struct weft_net_ops *ops;
    void *context;
    int devices; /* before any fusing */
    struct weft_net_properties properties;
    const struct weft_cast_ops *cast;
    const struct weft_cast_fault_ops *faults;
};

/** A link. An end that another process holds is NULL. */
struct link_pair {
    const struct net *net;
    void *send, *recv;
};

/** A send or a receive, with registered buffers of its own. Another process's is done at once. */
struct message {
    const struct link_pair *pair;
    bool sends;
    size_t skew;                    /* of its buffers, in bytes off alignment */
    bool reuses;                    /* overwrites a send's buffer as soon as it is done */
    bool ignores_sizes;             /* passes NULL to test */
    bool is_followed;               /* goes by send_more */
    const struct weft_net_put *put; /* goes by put, unless NULL */
    int count;
    void *data[WEFT_NET_MAX_RECVS];
    size_t bytes[WEFT_NET_MAX_RECVS];
    int tags[WEFT_NET_MAX_RECVS];
    void *regions[WEFT_NET_MAX_RECVS];
    void *request;
    bool posted, done;
    size_t moved[WEFT_NET_MAX_RECVS];
};

static inline size_t net_rounds(const struct net *net, size_t usual, size_t thorough)
{
    return net->subject->thorough ? thorough : usual;
}

/** Open the subject with these JSON @p members of its section, and fill in the rest of @p net. */
struct weft_instance *net_open(struct net *net, const char *members);

/** Wait for the other processes. */
void net_barrier(const struct net *net);

bool net_holds_everywhere(const struct net *net, bool holds);

/** Unless this holds in every process, the case does not apply. */
void net_require_everywhere(const struct net *net, bool holds);

/** A new device of the first @p width, or of all if there are fewer. */
int net_fuse(const struct net *net, int width);

struct link_pair pair_between(const struct net *net, int sender, int send_device, int receiver,
                              int recv_device);

/** From rank 1 to rank 0, on device 0. */
struct link_pair pair_connect(const struct net *net);

/** Likewise, on a device fused from @p width. */
struct link_pair pair_connect_fused(const struct net *net, int width);
void pair_close(struct link_pair *pair);

/** Add a buffer. A send's holds the pattern of @p seed. */
void message_add(struct message *message, size_t bytes, int tag, unsigned seed);

/** Post if it is not yet, and test if it is. */
weft_status message_step(struct message *message);

/** Step all of them until they are done, posting each link's in order. */
void messages_finish(struct message *messages, size_t count);

/** The buffer got @p bytes of the pattern of @p seed, and nothing past them. */
void message_expect(const struct message *message, int buffer, size_t bytes, unsigned seed);
void message_expect_failure(struct message *message, weft_status status);
void message_free(struct message *message);

/** @p depth messages at once on each of @p count links, sent, received and checked. */
void pairs_transfer(const struct link_pair pairs[], size_t count, size_t depth, size_t bytes);
void pair_transfer(const struct link_pair *pair, size_t bytes);

#endif
