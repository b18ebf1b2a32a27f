/* Each of Open MPI's blocking collectives as one of Weft's. */
#include "collectives.h"

#include "call.h"

/*
 * While a lower component has a call, the communicator has the table that it would have without
 * Weft. Such a component builds some collectives from others, and may edit the table.
 */
static void go_beneath(struct module *self)
{
    self->mpi->c_coll = &self->beneath;
}

static int come_back(struct module *self, int status)
{
    self->mpi->c_coll = self->table;
    return status;
}

#define BY_OPEN_MPI(name, ...)                                                                     \
    (go_beneath(self),                                                                             \
     come_back(self, self->beneath.coll_##name(__VA_ARGS__, self->beneath.coll_##name##_module)))

/* Ends a function. Its last two arguments are evaluated only if, and as often as, they are due. */
#define RETURN_SERVED(call, by_weft, by_open_mpi)                                                  \
    do {                                                                                           \
        enum step step = call_begin(&(call));                                                      \
        while (step == TRY_WEFT)                                                                   \
            step = call_continue(&(call),                                                          \
                                 (call).declines ? weft_barrier((call).comm, NULL) : (by_weft));   \
        if (step == HAND_ON)                                                                       \
            return (by_open_mpi);                                                                  \
        return step == SERVED ? OMPI_SUCCESS : OMPI_ERROR;                                         \
    } while (0)

static ompi_datatype_t *type_if(bool exists, const void *user, ompi_datatype_t *type)
{
    return exists && user != MPI_IN_PLACE ? type : NULL;
}

static struct buffer whole(bool exists, const void *user, size_t count, ompi_datatype_t *type)
{
    return (struct buffer){ .user = user, .type = type_if(exists, user, type), .count = count };
}

static struct blocks blocks_of(const struct module *self, const int *counts, const int *displs)
{
    return (struct blocks){ .count = self->nranks, .counts = counts, .displs = displs };
}

static struct buffer in_blocks(bool exists, const void *user, struct blocks *blocks,
                               ompi_datatype_t *type)
{
    return (struct buffer){ .user = user, .type = type_if(exists, user, type), .blocks = blocks };
}

static size_t for_all(const struct module *self, int count)
{
    return (size_t)self->nranks * (size_t)count;
}

/* The smaller buffer or, in place, the block at @p offset of the larger. */
static char *own_block(const struct buffer *smaller, const struct buffer *larger, size_t offset)
{
    return smaller->type ? smaller->data : larger->data + offset;
}

/* MPI forbids a rank to send itself less than it receives, but Open MPI lets it. */
static bool lengths_differ(const struct call *call, int sent, int received)
{
    return call->in.type && call->out.type &&
           bytes_in((size_t)sent, call->in.type) != bytes_in((size_t)received, call->out.type);
}

/* Whether there is one other rank, and the block that @p buffer has for it or from it is short. */
static bool has_short_pair(const struct module *self, const struct buffer *buffer)
{
    if (self->nranks != 2 || !buffer->type)
        return false;
    size_t count = buffer->blocks ? (size_t)buffer->blocks->counts[!self->rank] : buffer->count;
    return bytes_in(count, buffer->type) < EAGER_BYTES;
}

static size_t sum_of(const struct module *self, const int *counts)
{
    size_t sum = 0;

    for (int rank = 0; rank < self->nranks; rank++)
        sum += (size_t)counts[rank];
    return sum;
}

static bool has_no_zero(const struct module *self, const int *counts)
{
    for (int rank = 0; rank < self->nranks; rank++)
        if (!counts[rank])
            return false;
    return true;
}

static int barrier(ompi_communicator_t *mpi, mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    struct call call = { .module = self, .collective = COLL_barrier, .all_meet = true };

    RETURN_SERVED(call, weft_barrier(call.comm, NULL), BY_OPEN_MPI(barrier, mpi));
}

/*
 * Open MPI skips a call on a rank whose count is 0, but not on one whose datatype is empty. So this
 * and the next few end at once if there are no bytes, and then no rank has made the call.
 */
static int bcast(void *data, int count, ompi_datatype_t *type, int root, ompi_communicator_t *mpi,
                 mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    struct call call = { .module = self,
                         .collective = COLL_bcast,
                         .root = root,
                         .bytes = bytes_in((size_t)count, type),
                         .in = whole(self->rank == root, data, (size_t)count, type),
                         .out = whole(self->rank != root, data, (size_t)count, type) };

    if (!call.bytes)
        return OMPI_SUCCESS;
    RETURN_SERVED(call,
                  weft_broadcast(call.in.data, own_block(&call.in, &call.out, 0), call.bytes,
                                 WEFT_UINT8, root, call.comm, NULL),
                  BY_OPEN_MPI(bcast, data, count, type, root, mpi));
}

static int allgather(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                     int recv_count, ompi_datatype_t *recv_type, ompi_communicator_t *mpi,
                     mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    struct call call = { .module = self,
                         .collective = COLL_allgather,
                         .bytes = bytes_in((size_t)recv_count, recv_type),
                         .all_meet = true,
                         .in_place = send == MPI_IN_PLACE,
                         .in = whole(true, send, (size_t)send_count, send_type),
                         .out = whole(true, recv, for_all(self, recv_count), recv_type) };

    if (!call.bytes)
        return OMPI_SUCCESS;
    call.declines = lengths_differ(&call, send_count, recv_count);
    RETURN_SERVED(
        call,
        weft_all_gather(own_block(&call.in, &call.out, (size_t)self->rank * call.bytes),
                        call.out.data, call.bytes, WEFT_UINT8, call.comm, NULL),
        BY_OPEN_MPI(allgather, send, send_count, send_type, recv, recv_count, recv_type, mpi));
}

static int allgatherv(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                      const int *counts, const int *displs, ompi_datatype_t *recv_type,
                      ompi_communicator_t *mpi, mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    size_t total = bytes_in(sum_of(self, counts), recv_type);
    struct blocks blocks = blocks_of(self, counts, displs);
    struct call call = { .module = self,
                         .collective = COLL_allgatherv,
                         .bytes = total / (size_t)self->nranks,
                         .is_short_pair = self->nranks == 2 && total / 2 < EAGER_BYTES,
                         .all_meet = self->nranks > 2 && has_no_zero(self, counts),
                         .in_place = send == MPI_IN_PLACE,
                         .in = whole(true, send, (size_t)send_count, send_type),
                         .out = in_blocks(true, recv, &blocks, recv_type) };

    if (!total)
        return OMPI_SUCCESS;
    call.declines = lengths_differ(&call, send_count, counts[self->rank]);
    RETURN_SERVED(
        call,
        weft_all_gatherv(own_block(&call.in, &call.out, blocks.offsets[self->rank]), call.out.data,
                         blocks.sizes, blocks.offsets, WEFT_UINT8, call.comm, NULL),
        BY_OPEN_MPI(allgatherv, send, send_count, send_type, recv, counts, displs, recv_type, mpi));
}

static int alltoall(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                    int recv_count, ompi_datatype_t *recv_type, ompi_communicator_t *mpi,
                    mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    struct call call = { .module = self,
                         .collective = COLL_alltoall,
                         .bytes = bytes_in((size_t)recv_count, recv_type),
                         .all_meet = true,
                         .in_place = send == MPI_IN_PLACE,
                         .in = whole(true, send, for_all(self, send_count), send_type),
                         .out = whole(true, recv, for_all(self, recv_count), recv_type) };

    if (!call.bytes)
        return OMPI_SUCCESS;
    call.declines = lengths_differ(&call, send_count, recv_count);
    RETURN_SERVED(
        call,
        weft_all_to_all(own_block(&call.in, &call.out, 0), call.out.data, call.bytes, WEFT_UINT8,
                        call.comm, NULL),
        BY_OPEN_MPI(alltoall, send, send_count, send_type, recv, recv_count, recv_type, mpi));
}

static int gather(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                  int recv_count, ompi_datatype_t *recv_type, int root, ompi_communicator_t *mpi,
                  mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    bool is_root = self->rank == root;
    struct call call = { .module = self,
                         .collective = COLL_gather,
                         .root = root,
                         .bytes = is_root ? bytes_in((size_t)recv_count, recv_type)
                                          : bytes_in((size_t)send_count, send_type),
                         .in_place = send == MPI_IN_PLACE,
                         .in = whole(true, send, (size_t)send_count, send_type),
                         .out = whole(is_root, recv, for_all(self, recv_count), recv_type) };

    if (!call.bytes)
        return OMPI_SUCCESS;
    call.declines = lengths_differ(&call, send_count, recv_count);
    RETURN_SERVED(
        call,
        weft_gather(own_block(&call.in, &call.out, (size_t)root * call.bytes), call.out.data,
                    call.bytes, WEFT_UINT8, root, call.comm, NULL),
        BY_OPEN_MPI(gather, send, send_count, send_type, recv, recv_count, recv_type, root, mpi));
}

static int scatter(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                   int recv_count, ompi_datatype_t *recv_type, int root, ompi_communicator_t *mpi,
                   mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    bool is_root = self->rank == root;
    struct call call = { .module = self,
                         .collective = COLL_scatter,
                         .root = root,
                         .bytes = is_root ? bytes_in((size_t)send_count, send_type)
                                          : bytes_in((size_t)recv_count, recv_type),
                         .in = whole(is_root, send, for_all(self, send_count), send_type),
                         .out = whole(true, recv, (size_t)recv_count, recv_type) };

    if (!call.bytes)
        return OMPI_SUCCESS;
    call.declines = lengths_differ(&call, send_count, recv_count);
    RETURN_SERVED(
        call,
        weft_scatter(call.in.data, own_block(&call.out, &call.in, (size_t)root * call.bytes),
                     call.bytes, WEFT_UINT8, root, call.comm, NULL),
        BY_OPEN_MPI(scatter, send, send_count, send_type, recv, recv_count, recv_type, root, mpi));
}

/* In the next three no rank knows all lengths, and Open MPI skips none. They count as 0 bytes. */

static int alltoallv(const void *send, const int *send_counts, const int *send_displs,
                     ompi_datatype_t *send_type, void *recv, const int *recv_counts,
                     const int *recv_displs, ompi_datatype_t *recv_type, ompi_communicator_t *mpi,
                     mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    struct blocks sent = blocks_of(self, send_counts, send_displs);
    struct blocks received = blocks_of(self, recv_counts, recv_displs);
    struct call call = { .module = self,
                         .collective = COLL_alltoallv,
                         .in_place = send == MPI_IN_PLACE,
                         .in = in_blocks(true, send, &sent, send_type),
                         .out = in_blocks(true, recv, &received, recv_type) };
    const struct buffer *from = call.in_place ? &call.out : &call.in;

    call.is_short_pair = has_short_pair(self, from) && has_short_pair(self, &call.out);
    call.declines =
        lengths_differ(&call, from->blocks->counts[self->rank], recv_counts[self->rank]);
    RETURN_SERVED(call,
                  weft_all_to_allv(from->data, from->blocks->sizes, from->blocks->offsets,
                                   call.out.data, received.sizes, received.offsets, WEFT_UINT8,
                                   call.comm, NULL),
                  BY_OPEN_MPI(alltoallv, send, send_counts, send_displs, send_type, recv,
                              recv_counts, recv_displs, recv_type, mpi));
}

static int gatherv(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                   const int *counts, const int *displs, ompi_datatype_t *recv_type, int root,
                   ompi_communicator_t *mpi, mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    bool is_root = self->rank == root;
    struct blocks blocks = blocks_of(self, counts, displs);
    struct call call = { .module = self,
                         .collective = COLL_gatherv,
                         .root = root,
                         .in_place = send == MPI_IN_PLACE,
                         .in = whole(true, send, (size_t)send_count, send_type),
                         .out = in_blocks(is_root, recv, &blocks, recv_type) };

    call.is_short_pair = has_short_pair(self, is_root ? &call.out : &call.in);
    call.declines = is_root && lengths_differ(&call, send_count, counts[root]);
    RETURN_SERVED(call,
                  weft_gatherv(own_block(&call.in, &call.out, blocks.offsets[root]),
                               call.in_place ? blocks.sizes[root] : call.in.bytes, call.out.data,
                               blocks.sizes, blocks.offsets, WEFT_UINT8, root, call.comm, NULL),
                  BY_OPEN_MPI(gatherv, send, send_count, send_type, recv, counts, displs, recv_type,
                              root, mpi));
}

static int scatterv(const void *send, const int *counts, const int *displs,
                    ompi_datatype_t *send_type, void *recv, int recv_count,
                    ompi_datatype_t *recv_type, int root, ompi_communicator_t *mpi,
                    mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    bool is_root = self->rank == root;
    struct blocks blocks = blocks_of(self, counts, displs);
    struct call call = { .module = self,
                         .collective = COLL_scatterv,
                         .root = root,
                         .in = in_blocks(is_root, send, &blocks, send_type),
                         .out = whole(true, recv, (size_t)recv_count, recv_type) };

    call.is_short_pair = has_short_pair(self, is_root ? &call.in : &call.out);
    call.declines = is_root && lengths_differ(&call, counts[root], recv_count);
    RETURN_SERVED(call,
                  weft_scatterv(call.in.data, blocks.sizes, blocks.offsets,
                                own_block(&call.out, &call.in, blocks.offsets[root]),
                                call.out.type ? call.out.bytes : blocks.sizes[root], WEFT_UINT8,
                                root, call.comm, NULL),
                  BY_OPEN_MPI(scatterv, send, counts, displs, send_type, recv, recv_count,
                              recv_type, root, mpi));
}

/* NULL if Weft lacks it. Only predefined types and operators are kept, and those are never freed.
 */
static const struct reduction *reduction_for(struct module *self, MPI_Datatype type, MPI_Op op)
{
    struct reduction *last = &self->last_reduction;
    bool is_last = last->mpi_type == type && last->mpi_op == op;

    return is_last || reduction_of(type, op, last) ? last : NULL;
}

static int allreduce(const void *send, void *recv, int count, ompi_datatype_t *type,
                     struct ompi_op_t *op, ompi_communicator_t *mpi, mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    const struct reduction *as = reduction_for(self, type, op);
    struct call call = { .module = self,
                         .collective = COLL_allreduce,
                         .bytes = bytes_in((size_t)count, type),
                         .all_meet = true,
                         .reduces = true,
                         .in_place = send == MPI_IN_PLACE,
                         .in = whole(true, send, (size_t)count, type),
                         .out = whole(true, recv, (size_t)count, type) };

    if (!as || !call.bytes)
        return BY_OPEN_MPI(allreduce, send, recv, count, type, op, mpi);
    RETURN_SERVED(call,
                  weft_all_reduce(own_block(&call.in, &call.out, 0), call.out.data,
                                  (size_t)count * as->width, as->type, as->op, call.comm, NULL),
                  BY_OPEN_MPI(allreduce, send, recv, count, type, op, mpi));
}

/*
 * Timing must not decide who rounds a result. So such a call either stays with Open MPI, where a
 * short one lets ranks run ahead, or is never withdrawn.
 */
static int reduce(const void *send, void *recv, int count, ompi_datatype_t *type,
                  struct ompi_op_t *op, int root, ompi_communicator_t *mpi,
                  mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    const struct reduction *as = reduction_for(self, type, op);
    bool rounds = as && reduction_rounds(as, self->nranks);
    struct call call = { .module = self,
                         .collective = COLL_reduce,
                         .root = root,
                         .bytes = bytes_in((size_t)count, type),
                         .all_meet = rounds,
                         .reduces = true,
                         .in_place = send == MPI_IN_PLACE,
                         .in = whole(true, send, (size_t)count, type),
                         .out = whole(self->rank == root, recv, (size_t)count, type) };

    if (!as || !call.bytes || (rounds && call.bytes < EAGER_BYTES))
        return BY_OPEN_MPI(reduce, send, recv, count, type, op, root, mpi);
    RETURN_SERVED(call,
                  weft_reduce(own_block(&call.in, &call.out, 0), call.out.data,
                              (size_t)count * as->width, as->type, as->op, root, call.comm, NULL),
                  BY_OPEN_MPI(reduce, send, recv, count, type, op, root, mpi));
}

/*
 * In place, MPI wants the result at the start of the input, where rank 0's block is still being
 * read. That is an overlap like any other, so the input is copied.
 */
static struct buffer shares(const void *send, void *recv, size_t count, ompi_datatype_t *type)
{
    return whole(true, send == MPI_IN_PLACE ? recv : send, count, type);
}

static int reduce_scatter_block(const void *send, void *recv, int count, ompi_datatype_t *type,
                                struct ompi_op_t *op, ompi_communicator_t *mpi,
                                mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    const struct reduction *as = reduction_for(self, type, op);
    struct call call = { .module = self,
                         .collective = COLL_reduce_scatter_block,
                         .bytes = bytes_in((size_t)count, type),
                         .all_meet = true,
                         .reduces = true,
                         .in = shares(send, recv, for_all(self, count), type),
                         .out = whole(true, recv, (size_t)count, type) };

    if (!as || !call.bytes)
        return BY_OPEN_MPI(reduce_scatter_block, send, recv, count, type, op, mpi);
    RETURN_SERVED(call,
                  weft_reduce_scatter(call.in.data, call.out.data, (size_t)count * as->width,
                                      as->type, as->op, call.comm, NULL),
                  BY_OPEN_MPI(reduce_scatter_block, send, recv, count, type, op, mpi));
}

static weft_status reduce_to_shares(const struct call *call, const int *counts,
                                    const struct reduction *as)
{
    size_t *widened = call->module->lease.pooled->layouts;
    bool is_even = true;
    int root = -1; /* that has the only share */

    for (int rank = 0; rank < call->module->nranks; rank++) {
        widened[rank] = (size_t)counts[rank] * as->width;
        is_even &= counts[rank] == counts[0];
        if ((size_t)counts[rank] == call->in.count)
            root = rank;
    }
    /* The even collectives have more algorithms, which are chosen by size. */
    if (root >= 0)
        return weft_reduce(call->in.data, call->out.data, widened[root], as->type, as->op, root,
                           call->comm, NULL);
    if (is_even)
        return weft_reduce_scatter(call->in.data, call->out.data, widened[0], as->type, as->op,
                                   call->comm, NULL);
    return weft_reduce_scatterv(call->in.data, widened, NULL, call->out.data, as->type, as->op,
                                call->comm, NULL);
}

static int reduce_scatter(const void *send, void *recv, const int *counts, ompi_datatype_t *type,
                          struct ompi_op_t *op, ompi_communicator_t *mpi,
                          mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    const struct reduction *as = reduction_for(self, type, op);
    size_t total = sum_of(self, counts);
    struct call call = { .module = self,
                         .collective = COLL_reduce_scatter,
                         .bytes = bytes_in(total, type) / (size_t)self->nranks,
                         .all_meet = true,
                         .reduces = true,
                         .in = shares(send, recv, total, type),
                         .out = whole(true, recv, (size_t)counts[self->rank], type) };

    if (!as || !total)
        return BY_OPEN_MPI(reduce_scatter, send, recv, counts, type, op, mpi);
    RETURN_SERVED(call, reduce_to_shares(&call, counts, as),
                  BY_OPEN_MPI(reduce_scatter, send, recv, counts, type, op, mpi));
}

void collectives_install(mca_coll_base_module_t *module)
{
#define INSTALL(name) module->coll_##name = name;
    EACH_COLLECTIVE(INSTALL)
}
