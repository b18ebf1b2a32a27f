/* A row of the `tuning` setting: where to use which algorithm. */
#ifndef WEFT_LOADER_TUNING_H
#define WEFT_LOADER_TUNING_H

#include <weft/coll.h>

/* The core's own way of sending and receiving, which serves what no component takes. */
#define WEFT_CORE_NAME "core"
#define WEFT_CORE_OFFER                                                                            \
    ((struct weft_offer){                                                                          \
        .op_class = WEFT_CLASS_SEND, .name = "links", .max_bytes = WEFT_SIZE_UNLIMITED })

/* Offers are kept in rows: one for each collective, one for sends and one for puts. */
#define WEFT_ROW_OF_PUTS WEFT_NUM_COLLECTIVES
#define WEFT_ROWS (WEFT_ROW_OF_PUTS + 1)

static inline int weft_row_of(enum weft_op_class offered_as, enum weft_collective collective)
{
    if (offered_as == WEFT_CLASS_COLLECTIVE)
        return (int)collective;
    return offered_as == WEFT_CLASS_SEND ? WEFT_SEND_RECV : WEFT_ROW_OF_PUTS;
}

static inline int weft_offer_row(const struct weft_offer *offer)
{
    return weft_row_of(offer->op_class, offer->collective);
}

struct weft_rule {
    const char *name;
    int collective; /* enum weft_collective plus 1; 0 is any */
    const char *use;
    uint64_t min_bytes, max_bytes;
    int64_t ranks, hosts;
    const char *arch;
};

extern const struct weft_param weft_rule_columns[];

/** Whether the rule picks this offer of @p component, at some size. */
bool weft_rule_names(const struct weft_rule *rule, const char *component,
                     const struct weft_offer *offer);

bool weft_rule_applies(const struct weft_rule *rule, const struct weft_layout *layout);

#endif
