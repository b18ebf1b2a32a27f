/* Operators that the application makes. */
#include "api/handle.h"
#include "comm/names.h"

#define FIRST_USER_OP 32 /* past those that an offer has a bit for */

struct weft_user_op {
    struct weft_hash_node by_number; /* first, so that the table's node is the whole */
    weft_datatype type;
    uint64_t scalar;
    const void *late_scalar;
};

static struct weft_hash_node *look_up(const struct weft_comm *comm, weft_red_op op)
{
    return weft_hash_find(&comm->handle->user_ops, (struct weft_key){ .low = op });
}

static struct weft_user_op *find(const struct weft_comm *comm, weft_red_op op)
{
    struct weft_hash_node *found = look_up(comm, op);

    if (found)
        return (struct weft_user_op *)found;
    weft_fail(WEFT_INVALID_ARGUMENT, 0,
              "operator %d was not made for this communicator, or has been destroyed", (int)op);
    return NULL;
}

weft_status weft_red_op_create_pre_mul_sum(weft_red_op *op, void *scalar, weft_datatype type,
                                           weft_scalar_residence residence, weft_comm *comm)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    static _Atomic unsigned made; /* across communicators, so that a mix-up is caught */

    if (!op || !scalar || !comm)
        return weft_report_null(__func__, "op, scalar or comm");
    if (weft_comm_check_live(comm) != WEFT_OK)
        return weft_report(WEFT_INVALID_ARGUMENT);
    if (!weft_type_size(type) || (unsigned)residence > WEFT_SCALAR_HOST_IMMEDIATE)
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0,
                                     "%s: type %d or residence %d does not exist", __func__,
                                     (int)type, (int)residence));
    do
        *op = (weft_red_op)(FIRST_USER_OP + made++ % (WEFT_MAX_RED_OP - FIRST_USER_OP));
    while (look_up(comm, *op));
    struct weft_user_op *user = calloc(1, sizeof(*user));
    if (!user || !weft_hash_add(&comm->handle->user_ops, &user->by_number,
                                (struct weft_key){ .low = *op })) {
        free(user);
        return weft_report(weft_fail_memory());
    }
    user->type = type;
    if (residence == WEFT_SCALAR_DEVICE)
        user->late_scalar = scalar;
    else
        memcpy(&user->scalar, scalar, weft_type_size(type));
    return WEFT_OK;
}

weft_status weft_red_op_destroy(weft_red_op op, weft_comm *comm)
{
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (weft_report_unless_live(__func__, comm) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    struct weft_user_op *user = find(comm, op);
    if (!user)
        return weft_report(WEFT_INVALID_ARGUMENT);
    weft_hash_remove(&comm->handle->user_ops, &user->by_number);
    free(user);
    return WEFT_OK;
}

weft_status weft_resolve_op(struct weft_task *task)
{
    const struct weft_user_op *user = find(task->comm, task->call.op);

    if (!user)
        return WEFT_INVALID_ARGUMENT;
    if (user->type != task->call.type)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "the operator was made for %s, not for %s",
                         weft_type_name(user->type), weft_type_name(task->call.type));
    task->call.op = WEFT_PRE_MUL_SUM;
    task->call.scalar = user->scalar;
    task->call.scalar_at = user->late_scalar;
    return WEFT_OK;
}
