/* What each class of operation is called, reads and writes, and how it is checked and described. */
#ifndef WEFT_COMM_OP_CLASS_H
#define WEFT_COMM_OP_CLASS_H

#include "comm/names.h"

struct weft_op_class_info {
    const char *name;
    bool reads, writes;            /* the send buffer, and the receive buffer */
    enum weft_op_class offered_as; /* the class whose offers serve it */

    /** An error for arguments that no component could run. NULL if their exchange checks them. */
    weft_status (*check)(const struct weft_call *call, const struct weft_layout *layout);

    /** Add the arguments to @p text, which has the name. */
    void (*describe)(const struct weft_call *call, char text[WEFT_CALL_TEXT_BYTES]);
};

extern const struct weft_op_class_info weft_op_classes[WEFT_NUM_CLASSES];

static inline bool weft_call_is_collective(const struct weft_call *call)
{
    return call->op_class == WEFT_CLASS_COLLECTIVE;
}

/** Sends and receives are in order only with those of their peer. All other calls are in one. */
static inline bool weft_call_is_p2p(const struct weft_call *call)
{
    return call->op_class == WEFT_CLASS_SEND || call->op_class == WEFT_CLASS_RECV;
}

static inline bool weft_call_is_moe(const struct weft_call *call)
{
    return call->op_class == WEFT_CLASS_DISPATCH || call->op_class == WEFT_CLASS_COMBINE;
}

static inline bool weft_call_sends(const struct weft_call *call)
{
    return call->op_class == WEFT_CLASS_SEND;
}

static inline bool weft_call_is_tagged(const struct weft_call *call)
{
    return weft_call_is_p2p(call) && call->p2p.is_tagged;
}

static inline bool weft_call_is_uneven(const struct weft_call *call)
{
    return weft_call_is_collective(call) && weft_collective_is_uneven(call->collective);
}

/** As in the public call's name, without "weft_". */
const char *weft_call_name(const struct weft_call *call);

/** As "send(count 8, int8, peer 1)". */
void weft_call_text(const struct weft_call *call, char text[WEFT_CALL_TEXT_BYTES]);

/** How many blocks of the call's count each of this rank's buffers holds. */
static inline struct weft_blocks weft_call_blocks(const struct weft_call *call,
                                                  const struct weft_layout *layout)
{
    const struct weft_op_class_info *info = &weft_op_classes[call->op_class];

    if (weft_call_is_collective(call))
        return weft_collective_blocks(call->collective, layout->nranks, layout->rank == call->root);
    return (struct weft_blocks){ info->reads, info->writes };
}

/** A stretch of a buffer that a call uses. What lies between two need not even be mapped. */
struct weft_span {
    const char *data;
    size_t bytes; /* may be 0 */
};

/** How many spans each of its buffers has. */
static inline int weft_call_spans(const struct weft_call *call, const struct weft_layout *layout)
{
    return weft_call_is_uneven(call) ? layout->nranks : 1;
}

struct weft_span weft_call_span(const struct weft_call *call, const struct weft_layout *layout,
                                bool is_input, int index);

#endif
