/* Operators that the application makes. */
#include "api/handle.h"
#include "comm/names.h"

#define FIRST_USER_OP 32 /* past those that an offer has a bit for */

static struct weft_user_op *find(const struct weft_comm *comm, weft_red_op op)
{
    for (size_t i = 0; i < comm->handle->user_ops.count; i++)
        if (comm->handle->user_ops.items[i].op == op)
            return &comm->handle->user_ops.items[i];
    weft_fail(WEFT_INVALID_ARGUMENT, 0,
              "operator %d was not made for this communicator, or has been destroyed", (int)op);
    return NULL;
}

weft_status weft_red_op_create_pre_mul_sum(weft_red_op *op, void *scalar, weft_datatype type,
                                           weft_scalar_residence residence, weft_comm *comm)
{
    static _Atomic unsigned made; /* across communicators, so that a mix-up is caught */
    struct weft_user_op user = { .type = type };

    if (!op || !scalar || !comm)
        return weft_report_null(__func__, "op, scalar or comm");
    if (weft_comm_check_live(comm) != WEFT_OK)
        return weft_report(WEFT_INVALID_ARGUMENT);
    if (!weft_type_size(type) || (unsigned)residence > WEFT_SCALAR_HOST_IMMEDIATE)
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0,
                                     "%s: type %d or residence %d does not exist", __func__,
                                     (int)type, (int)residence));
    if (!WEFT_RESERVE(comm->handle->user_ops, 1))
        return weft_report(weft_fail_memory());

    if (residence == WEFT_SCALAR_DEVICE)
        user.late_scalar = scalar;
    else
        memcpy(&user.scalar, scalar, weft_type_size(type));
    *op = user.op = (weft_red_op)(FIRST_USER_OP + made++ % (WEFT_MAX_RED_OP - FIRST_USER_OP));
    comm->handle->user_ops.items[comm->handle->user_ops.count++] = user;
    return WEFT_OK;
}

weft_status weft_red_op_destroy(weft_red_op op, weft_comm *comm)
{
    if (weft_report_unless_live(__func__, comm) != WEFT_OK)
        return WEFT_INVALID_ARGUMENT;
    struct weft_user_op *user = find(comm, op);
    if (!user)
        return weft_report(WEFT_INVALID_ARGUMENT);
    *user = comm->handle->user_ops.items[--comm->handle->user_ops.count];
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
