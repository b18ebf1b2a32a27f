/* The contract of weft/net.h as tests. Every net component runs all of them. */
#ifndef WEFT_TESTS_CONFORMANCE_H
#define WEFT_TESTS_CONFORMANCE_H

#include "harness/harness.h"
#include "loader/runtime.h"

struct net {
    struct weft_runtime *runtime;
    const struct weft_net_ops *ops;
    void *context;
    struct weft_net_properties properties;
};

/** Both ends of a link, driven by one thread. */
struct link_pair {
    const struct net *net;
    void *send, *recv;
};

/** A send or a receive, with registered buffers of its own. */
struct message {
    const struct link_pair *pair;
    bool sends;
    int count;
    void *data[WEFT_NET_MAX_RECVS];
    size_t bytes[WEFT_NET_MAX_RECVS];
    int tags[WEFT_NET_MAX_RECVS];
    void *regions[WEFT_NET_MAX_RECVS];
    void *request;
    bool posted, done;
    size_t moved[WEFT_NET_MAX_RECVS];
};

struct net_case {
    const char *name;
    void (*run)(const struct net *net);
};

extern const struct net_case net_cases[]; /* ends with a NULL name */

/** Add every case, as the suite "net_NAME". Call it from a constructor. */
void conformance_add(const char *component);

struct link_pair pair_connect(const struct net *net);
void pair_close(struct link_pair *pair);

/** Add a buffer. A send's holds the pattern of @p seed. */
void message_add(struct message *message, size_t bytes, int tag, unsigned seed);

/** Post if it is not yet, and test if it is. */
weft_status message_step(struct message *message);

/** Step all of them until they are done, posting sends and receives each in order. */
void messages_finish(struct message *messages, size_t count);

/** The buffer got @p bytes of the pattern of @p seed, and nothing past them. */
void message_expect(const struct message *message, int buffer, size_t bytes, unsigned seed);

void message_free(struct message *message);

/** One message, sent, received and checked. */
void pair_transfer(const struct link_pair *pair, size_t bytes);

#endif
