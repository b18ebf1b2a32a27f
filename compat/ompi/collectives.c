/*
 * Each function decides by what MPI makes the same on all ranks: a block's length in bytes, and a
 * reduction's type and operator. Where only the root knows the lengths, it goes by 0.
 */
#include "collectives.h"

#include "buffer.h"
#include "reduction.h"

#define HAND_ON(name, ...) self->next.name(__VA_ARGS__, self->next.name##_module)

/* Open the buffers, make the call, and close them. */
#define SERVE(in, out, in_place, call)                                                             \
    (buffers_open(in, out, in_place) == OMPI_SUCCESS ? buffers_close(in, out, (call) == WEFT_OK)   \
                                                     : OMPI_ERR_OUT_OF_RESOURCE)

static struct buffer whole(bool exists, const void *user, size_t count, ompi_datatype_t *type)
{
    return (struct buffer){ user, exists && user != MPI_IN_PLACE ? type : NULL, .count = count };
}

static size_t for_all(const struct module *self, int count)
{
    return (size_t)self->nranks * (size_t)count;
}

/* A call has at most two of these, and @p side says which this is. */
static struct buffer blocks(const struct module *self, int side, bool exists, const void *user,
                            const int *counts, const int *displs, ompi_datatype_t *type)
{
    struct buffer buffer = whole(exists, user, 0, type);

    buffer.nblocks = self->nranks;
    buffer.counts = counts;
    buffer.displs = displs;
    buffer.sizes = self->layouts + for_all(self, 2 * side);
    buffer.offsets = buffer.sizes + self->nranks;
    return buffer;
}

/* The smaller buffer or, in place, the block at @p offset of the larger. */
static char *own_block(const struct buffer *smaller, const struct buffer *larger, size_t offset)
{
    return smaller->type ? smaller->data : larger->data + offset;
}

static size_t sum_of(const struct module *self, const int *counts)
{
    size_t sum = 0;

    for (int rank = 0; rank < self->nranks; rank++)
        sum += (size_t)counts[rank];
    return sum;
}

static int barrier(ompi_communicator_t *mpi, mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;

    if (!module_serves(self, mpi, COLL_barrier, 0))
        return HAND_ON(barrier, mpi);
    return weft_barrier(self->comm, NULL) == WEFT_OK ? OMPI_SUCCESS : OMPI_ERROR;
}

static int bcast(void *data, int count, ompi_datatype_t *type, int root, ompi_communicator_t *mpi,
                 mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    size_t bytes = bytes_in((size_t)count, type);

    if (!module_serves(self, mpi, COLL_bcast, bytes))
        return HAND_ON(bcast, data, count, type, root, mpi);
    struct buffer in = whole(self->rank == root, data, (size_t)count, type);
    struct buffer out = whole(self->rank != root, data, (size_t)count, type);
    return SERVE(&in, &out, false,
                 weft_broadcast(in.data, in.type ? in.data : out.data, bytes, WEFT_UINT8, root,
                                self->comm, NULL));
}

static int allgather(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                     int recv_count, ompi_datatype_t *recv_type, ompi_communicator_t *mpi,
                     mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    size_t bytes = bytes_in((size_t)recv_count, recv_type);

    if (!module_serves(self, mpi, COLL_allgather, bytes))
        return HAND_ON(allgather, send, send_count, send_type, recv, recv_count, recv_type, mpi);
    struct buffer in = whole(true, send, (size_t)send_count, send_type);
    struct buffer out = whole(true, recv, for_all(self, recv_count), recv_type);
    return SERVE(&in, &out, !in.type,
                 weft_all_gather(own_block(&in, &out, (size_t)self->rank * bytes), out.data, bytes,
                                 WEFT_UINT8, self->comm, NULL));
}

static int allgatherv(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                      const int *counts, const int *displs, ompi_datatype_t *recv_type,
                      ompi_communicator_t *mpi, mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;

    if (!module_serves(self, mpi, COLL_allgatherv,
                       bytes_in(sum_of(self, counts), recv_type) / (size_t)self->nranks))
        return HAND_ON(allgatherv, send, send_count, send_type, recv, counts, displs, recv_type,
                       mpi);
    struct buffer in = whole(true, send, (size_t)send_count, send_type);
    struct buffer out = blocks(self, 0, true, recv, counts, displs, recv_type);
    return SERVE(&in, &out, !in.type,
                 weft_all_gatherv(own_block(&in, &out, out.offsets[self->rank]), out.data,
                                  out.sizes, out.offsets, WEFT_UINT8, self->comm, NULL));
}

static int alltoall(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                    int recv_count, ompi_datatype_t *recv_type, ompi_communicator_t *mpi,
                    mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    size_t bytes = bytes_in((size_t)recv_count, recv_type);

    if (!module_serves(self, mpi, COLL_alltoall, bytes))
        return HAND_ON(alltoall, send, send_count, send_type, recv, recv_count, recv_type, mpi);
    struct buffer in = whole(true, send, for_all(self, send_count), send_type);
    struct buffer out = whole(true, recv, for_all(self, recv_count), recv_type);
    return SERVE(
        &in, &out, !in.type,
        weft_all_to_all(own_block(&in, &out, 0), out.data, bytes, WEFT_UINT8, self->comm, NULL));
}

static int alltoallv(const void *send, const int *send_counts, const int *send_displs,
                     ompi_datatype_t *send_type, void *recv, const int *recv_counts,
                     const int *recv_displs, ompi_datatype_t *recv_type, ompi_communicator_t *mpi,
                     mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;

    if (!module_serves(self, mpi, COLL_alltoallv, 0))
        return HAND_ON(alltoallv, send, send_counts, send_displs, send_type, recv, recv_counts,
                       recv_displs, recv_type, mpi);
    struct buffer in = blocks(self, 0, true, send, send_counts, send_displs, send_type);
    struct buffer out = blocks(self, 1, true, recv, recv_counts, recv_displs, recv_type);
    const struct buffer *from = in.type ? &in : &out;
    return SERVE(&in, &out, !in.type,
                 weft_all_to_allv(from->data, from->sizes, from->offsets, out.data, out.sizes,
                                  out.offsets, WEFT_UINT8, self->comm, NULL));
}

static int gather(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                  int recv_count, ompi_datatype_t *recv_type, int root, ompi_communicator_t *mpi,
                  mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    size_t bytes = self->rank == root ? bytes_in((size_t)recv_count, recv_type)
                                      : bytes_in((size_t)send_count, send_type);

    if (!module_serves(self, mpi, COLL_gather, bytes))
        return HAND_ON(gather, send, send_count, send_type, recv, recv_count, recv_type, root, mpi);
    struct buffer in = whole(true, send, (size_t)send_count, send_type);
    struct buffer out = whole(self->rank == root, recv, for_all(self, recv_count), recv_type);
    return SERVE(&in, &out, !in.type,
                 weft_gather(own_block(&in, &out, (size_t)root * bytes), out.data, bytes,
                             WEFT_UINT8, root, self->comm, NULL));
}

static int gatherv(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                   const int *counts, const int *displs, ompi_datatype_t *recv_type, int root,
                   ompi_communicator_t *mpi, mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;

    if (!module_serves(self, mpi, COLL_gatherv, 0))
        return HAND_ON(gatherv, send, send_count, send_type, recv, counts, displs, recv_type, root,
                       mpi);
    struct buffer in = whole(true, send, (size_t)send_count, send_type);
    struct buffer out = blocks(self, 0, self->rank == root, recv, counts, displs, recv_type);
    return SERVE(&in, &out, !in.type,
                 weft_gatherv(own_block(&in, &out, out.offsets[root]),
                              in.type ? in.bytes : out.sizes[root], out.data, out.sizes,
                              out.offsets, WEFT_UINT8, root, self->comm, NULL));
}

static int scatter(const void *send, int send_count, ompi_datatype_t *send_type, void *recv,
                   int recv_count, ompi_datatype_t *recv_type, int root, ompi_communicator_t *mpi,
                   mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    size_t bytes = self->rank == root ? bytes_in((size_t)send_count, send_type)
                                      : bytes_in((size_t)recv_count, recv_type);

    if (!module_serves(self, mpi, COLL_scatter, bytes))
        return HAND_ON(scatter, send, send_count, send_type, recv, recv_count, recv_type, root,
                       mpi);
    struct buffer in = whole(self->rank == root, send, for_all(self, send_count), send_type);
    struct buffer out = whole(true, recv, (size_t)recv_count, recv_type);
    return SERVE(&in, &out, false,
                 weft_scatter(in.data, own_block(&out, &in, (size_t)root * bytes), bytes,
                              WEFT_UINT8, root, self->comm, NULL));
}

static int scatterv(const void *send, const int *counts, const int *displs,
                    ompi_datatype_t *send_type, void *recv, int recv_count,
                    ompi_datatype_t *recv_type, int root, ompi_communicator_t *mpi,
                    mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;

    if (!module_serves(self, mpi, COLL_scatterv, 0))
        return HAND_ON(scatterv, send, counts, displs, send_type, recv, recv_count, recv_type, root,
                       mpi);
    struct buffer in = blocks(self, 0, self->rank == root, send, counts, displs, send_type);
    struct buffer out = whole(true, recv, (size_t)recv_count, recv_type);
    return SERVE(
        &in, &out, false,
        weft_scatterv(in.data, in.sizes, in.offsets, own_block(&out, &in, in.offsets[root]),
                      out.type ? out.bytes : in.sizes[root], WEFT_UINT8, root, self->comm, NULL));
}

static int allreduce(const void *send, void *recv, int count, ompi_datatype_t *type,
                     struct ompi_op_t *op, ompi_communicator_t *mpi, mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    size_t bytes = bytes_in((size_t)count, type);
    struct reduction as;

    if (!reduction_of(type, op, &as) || !module_serves(self, mpi, COLL_allreduce, bytes))
        return HAND_ON(allreduce, send, recv, count, type, op, mpi);
    struct buffer in = whole(true, send, (size_t)count, type);
    struct buffer out = whole(true, recv, (size_t)count, type);
    return SERVE(&in, &out, !in.type,
                 weft_all_reduce(own_block(&in, &out, 0), out.data, (size_t)count * as.width,
                                 as.type, as.op, self->comm, NULL));
}

static int reduce(const void *send, void *recv, int count, ompi_datatype_t *type,
                  struct ompi_op_t *op, int root, ompi_communicator_t *mpi,
                  mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    size_t bytes = bytes_in((size_t)count, type);
    struct reduction as;

    if (!reduction_of(type, op, &as) || !module_serves(self, mpi, COLL_reduce, bytes))
        return HAND_ON(reduce, send, recv, count, type, op, root, mpi);
    struct buffer in = whole(true, send, (size_t)count, type);
    struct buffer out = whole(self->rank == root, recv, (size_t)count, type);
    return SERVE(&in, &out, !in.type,
                 weft_reduce(own_block(&in, &out, 0), out.data, (size_t)count * as.width, as.type,
                             as.op, root, self->comm, NULL));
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
    size_t bytes = bytes_in((size_t)count, type);
    struct reduction as;

    if (!reduction_of(type, op, &as) || !module_serves(self, mpi, COLL_reduce_scatter_block, bytes))
        return HAND_ON(reduce_scatter_block, send, recv, count, type, op, mpi);
    struct buffer in = shares(send, recv, for_all(self, count), type);
    struct buffer out = whole(true, recv, (size_t)count, type);
    return SERVE(&in, &out, false,
                 weft_reduce_scatter(in.data, out.data, (size_t)count * as.width, as.type, as.op,
                                     self->comm, NULL));
}

static int reduce_scatter(const void *send, void *recv, const int *counts, ompi_datatype_t *type,
                          struct ompi_op_t *op, ompi_communicator_t *mpi,
                          mca_coll_base_module_t *module)
{
    struct module *self = (struct module *)module;
    size_t total = sum_of(self, counts);
    struct reduction as;
    bool is_even = true;

    if (!reduction_of(type, op, &as) ||
        !module_serves(self, mpi, COLL_reduce_scatter,
                       bytes_in(total, type) / (size_t)self->nranks))
        return HAND_ON(reduce_scatter, send, recv, counts, type, op, mpi);
    for (int rank = 0; rank < self->nranks; rank++) {
        self->layouts[rank] = (size_t)counts[rank] * as.width;
        is_even &= counts[rank] == counts[0];
    }
    struct buffer in = shares(send, recv, total, type);
    struct buffer out = whole(true, recv, (size_t)counts[self->rank], type);
    /* Equal shares have more algorithms, which are chosen by size. */
    return SERVE(&in, &out, false,
                 is_even ? weft_reduce_scatter(in.data, out.data, self->layouts[0], as.type, as.op,
                                               self->comm, NULL)
                         : weft_reduce_scatterv(in.data, self->layouts, NULL, out.data, as.type,
                                                as.op, self->comm, NULL));
}

void collectives_install(mca_coll_base_module_t *module)
{
#define INSTALL(name) module->coll_##name = name;
    EACH_COLLECTIVE(INSTALL)
}
