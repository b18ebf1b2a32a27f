/*
 * Components of kind "coll" offer algorithms. An algorithm either writes a plan, which the core
 * runs over links, or runs the call itself.
 */
#ifndef WEFT_COLL_H
#define WEFT_COLL_H

#include <weft/accel.h>
#include <weft/op.h>
#include <weft/plan.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_COLL_ABI 2

/* Offers */

/**
 * A call goes to the matching offer of highest component priority, then of highest score, then of
 * shortest predicted time. The component must then run that algorithm and no other, so an offer
 * leaves out every call that it could not run.
 */
struct weft_offer {
    /** Offers of sends take receives too; of puts, signals and waits; of dispatches, combines. */
    enum weft_op_class op_class;
    enum weft_collective collective; /* if that is its class */
    int algorithm;                   /* the component's own number, handed back with each call */
    const char *name;
    int score;
    uint64_t min_bytes, max_bytes; /* inclusive */
    uint32_t excluded_types;       /* bit 1 << type */
    uint32_t excluded_ops;         /* bit 1 << op */

    /** NULL, or the name under which NCCL_ALGO asks for this pattern, if that is another. */
    const char *nccl_name;

    /**
     * 0 if results are exact. Otherwise the offer is lossy, and serves only where a rule or a list
     * names it. An element of a result of floats may then be off by this fraction of the call's
     * scale. For a sum or a product, that is its largest element were all inputs positive; for any
     * other call, the magnitude of its largest input. Integers stay exact, and ranks that get the
     * same element get the same bits. Only a collective may be lossy.
     */
    double max_error;

    /** It reduces from rank 0 on, one rank at a time, as the `deterministic` setting demands. */
    bool in_rank_order;

    /** It ends a call that the ranks do not agree on as weft/proposal.h says. */
    bool takes_proposals;

    /** The predicted time is a line through these; both 0 if there is no prediction. */
    uint64_t start_ns, ns_per_mib;
};

static inline uint64_t weft_offer_ns(const struct weft_offer *offer, uint64_t bytes)
{
    return offer->start_ns + (bytes >> 20) * offer->ns_per_mib +
           ((bytes & 0xfffff) * offer->ns_per_mib >> 20);
}

/** A setting of the component that keeps its offers from some calls. Messages then name it. */
struct weft_limit {
    const char *setting;
    enum weft_collective collective;
    uint64_t max_bytes; /* inclusive; 0 leaves no call, and WEFT_SIZE_UNLIMITED all */
    bool not_in_groups; /* for want of the setting being true */
};

struct weft_offers {
    size_t size;
    size_t scratch_bytes; /* what a plan may use */
    int max_blocks;       /* on a GPU, as in its properties; 0 if that is not known */

    /** Copies the offer. Its strings must stay valid until close(). */
    void (*add)(struct weft_offers *offers, const struct weft_offer *offer);

    /** Copies the limit and its string. It holds for all of the component's offers. */
    void (*add_limit)(struct weft_offers *offers, const struct weft_limit *limit);
};

/* Components that run calls themselves */

/**
 * What a communicator gives such a component. It stays valid until close(). Its calls are for
 * attach(). The core frees the reports and the windows, before close() and after detach().
 */
struct weft_comm_services {
    size_t size;
    const char *name;       /* the communicator's, or "" */
    struct weft_team *team; /* its layout is always there; its calls are for attach() */
    const struct weft_accel *accel;

    /**
     * Return this from attach() if the component cannot serve this communicator, as when a device
     * that it needs is down. Every rank then closes it, one warns with @p reason, and the next
     * offers serve. On the other ranks, the team's next all_gather() fails. No rank may be waiting
     * for this one in any other way.
     */
    weft_status (*decline)(struct weft_comm_services *self, const char *reason);

    /**
     * On a GPU: @p count zeroed reports, in which kernels say what they wait for.
     * If a report's peer is no rank, messages name @p awaited, such as "the switch".
     */
    weft_status (*add_reports)(struct weft_comm_services *self, size_t count, const char *awaited,
                               struct weft_kernel_report **reports);

    /**
     * Collective. A window of @p bytes of zeroed memory on each rank, mapped wherever a peer can.
     * @p flags are WEFT_WINDOW_TAKES_PUTS or 0.
     */
    weft_status (*reserve_window)(struct weft_comm_services *self, size_t bytes, unsigned flags,
                                  const struct weft_window **window);

    /** The component's one channel, with so many @p signals for each peer. It lasts until close().
     */
    weft_status (*open_channel)(struct weft_comm_services *self, size_t staging_bytes,
                                size_t signals, struct weft_channel **channel);

    /** Free a reserved window early, once no peer uses it. */
    void (*release_window)(struct weft_comm_services *self, const struct weft_window *window);
};

/** What a call to progress() tells the core beside its status. The core clears it first. */
struct weft_progress {
    bool moved;    /* something was done, so the caller should not rest */
    bool mismatch; /* with an error: `peer` has another signature, and the core says how */
    int peer;      /* a rank that is being waited for */

    /** Or what else is, such as "the switch". The text must stay valid until close(). */
    const char *awaited;
};

struct weft_coll_ops {
    size_t size;

    /**
     * Add the offers for @p layout. Pure: it must give the same on every rank, with no job
     * running. An error from fail() says why there are none.
     */
    weft_status (*offer)(void *context, const struct weft_layout *layout,
                         struct weft_offers *offers);

    /**
     * Write the steps of layout->rank. Pure, and @p layout is otherwise that of the last offer().
     * NULL in a component that runs its calls itself, for which all the rest is.
     */
    void (*plan)(void *context, const struct weft_layout *layout, int algorithm,
                 const struct weft_call *call, struct weft_plan *plan);

    /** Collective, during creation. An error other than decline()'s fails the creation. */
    weft_status (*attach)(void *context, struct weft_comm_services *comm);

    /**
     * The communicator is being suspended: give back any other memory of the GPU. When it is
     * resumed, attach() is called again, and must not decline. May be NULL.
     */
    void (*detach)(void *context);

    /*
     * On the host. Of all calls but sends and receives, one is under way at a time. Beside it
     * there may be a send to, and a receive from, each peer. None may wait for another. The core
     * keeps the sends of a rank to itself.
     */

    /** @p call stays valid until it has ended or is cancelled. */
    void (*start)(void *context, int algorithm, const struct weft_call *call);

    /** Never blocks, and does a bounded amount of work. WEFT_IN_PROGRESS until @p call ends. */
    weft_status (*progress)(void *context, const struct weft_call *call,
                            struct weft_progress *progress);

    /** @p call has failed, and its buffers go back to the user. No other starts. May be NULL. */
    void (*cancel)(void *context, const struct weft_call *call);

    /**
     * On a GPU: launch the kernels of @p calls, which may be captured and then run any number of
     * times. A group's sends and receives come together, and must run side by side. So an offer of
     * sends counts on a GPU only if it takes every size and type.
     */
    weft_status (*enqueue)(void *context, int algorithm, const struct weft_call *const *calls,
                           size_t count, weft_stream stream);

    /**
     * It serves only puts, signals and waits, or dispatch and combine. So a list of components to
     * use need not name it, and it is attached with the first window or exchange, for good. On the
     * host, the ranks may then not meet.
     */
    bool is_one_sided;

    /**
     * enqueue() takes a group's collectives together, as far as none touches what another writes.
     * Each has its own algorithm. Other ranks may get the same calls in other lots.
     */
    bool merges_collectives;

    /**
     * For an offer of dispatches. Collective. Make an exchange of weft/moe.h, whose config the core
     * has checked and compared. It may use the communicator's services, as attach() may.
     */
    weft_status (*open_exchange)(void *context, int algorithm, const struct weft_moe_config *config,
                                 struct weft_moe_properties *properties, void **exchange);

    /**
     * Its calls have ended on this rank. WEFT_IN_PROGRESS while peers still use its memory. An
     * exchange that is open when the communicator ends is for close() to free.
     */
    weft_status (*close_exchange)(void *context, void *exchange);

    /**
     * On a GPU, from another thread, once a kernel has given up: an error if one of this
     * component's did so over bad input. It must not call the driver. May be NULL.
     */
    weft_status (*kernel_error)(void *context);
};

#ifdef __cplusplus
}
#endif

#endif
