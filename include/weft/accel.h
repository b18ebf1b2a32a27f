/* Components of kind "accel" own a kind of memory: they allocate, share, copy and reduce it. */
#ifndef WEFT_ACCEL_H
#define WEFT_ACCEL_H

#include <weft/component.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_ACCEL_ABI 1

/** Components see every operator made by weft_red_op_create_pre_mul_sum() as this one. */
#define WEFT_PRE_MUL_SUM WEFT_NUM_OPS

/** Bytes per element of a partial result: floats narrower than fp32 accumulate in fp32. */
static inline size_t weft_partial_size(weft_datatype type)
{
    return type >= WEFT_FLOAT16 && weft_type_size(type) < 4 ? 4 : weft_type_size(type);
}

struct weft_operand {
    const void *data;
    uint64_t scalar; /* WEFT_PRE_MUL_SUM: its first bytes are an element that scales an input */
    bool partial;    /* an earlier reduction's partial result, not a rank's input */
};

/**
 * to[i] = operands[0][i] op operands[1][i] op ..., from the left. Inputs are widened and scaled
 * first; unless the result is partial, it is then divided (integer average) or rounded.
 * Nothing is aligned. A destination may be an operand of the same element size.
 */
struct weft_reduction {
    weft_datatype type;
    weft_red_op op;
    int nranks; /* the average's divisor */
    int noperands;
    const struct weft_operand *operands;
    size_t count;
    void *to;
    bool partial;
};

/** Describes an allocation to another process. Plain bytes. */
struct weft_shared {
    uint64_t id;      /* never reused by the owner; never 0 */
    uint64_t address; /* in the owner */
    uint64_t bytes;
    uint8_t handle[64];
};

struct weft_accel_properties {
    size_t size; /* set by the caller, who has zeroed the rest */
    const char *arch;
    bool host_memory;
    const char *bus_id; /* of a GPU, as "0000:1a:00.0" */
};

struct weft_accel_ops {
    size_t size;

    void (*properties)(void *context, struct weft_accel_properties *properties);

    /** Memory that peers can map. It belongs to the process, so any context may free it. */
    weft_status (*alloc)(void *context, size_t bytes, void **pointer);
    weft_status (*free)(void *context, void *pointer);

    /** The ranges do not overlap. With @p streaming, @p to is too large to stay in a cache. */
    void (*copy)(void *context, void *to, const void *from, size_t bytes, bool streaming);
    void (*reduce)(void *context, const struct weft_reduction *reduction);

    /** Collective: prepare to map the memory of the other ranks on this host. */
    weft_status (*meet_peers)(void *context, struct weft_team *team);

    /** Whether one shareable allocation holds the whole range; if so, describe it. */
    bool (*share)(void *context, const void *pointer, size_t bytes, struct weft_shared *shared);

    /** Map an allocation of @p rank, for reading. */
    weft_status (*map)(void *context, int rank, const struct weft_shared *shared, void **base);
    void (*unmap)(void *context, void *base, size_t bytes);

    /** Whether the driver lets this GPU read and write another's memory. NULL: always. */
    bool (*can_reach)(void *context, const char *bus_id);
};

#ifdef __cplusplus
}
#endif

#endif
