#include "workload.h"

/* Small integers, so that sums are exact in any order. */
static float value(int rank, size_t index, unsigned version)
{
    return (float)(int)(((unsigned)index + 37U * (unsigned)rank + version) & 4095);
}

static size_t block(const struct job *job)
{
    return job->total / (size_t)job->nranks;
}

static float sum_at(const struct job *job, size_t index, unsigned version)
{
    float sum = 0;
    for (int rank = 0; rank < job->nranks; rank++)
        sum += value(rank, index, version);
    return sum;
}

static void all_to_all_mpi(const struct job *job)
{
    int count = (int)block(job);
    MPI_Alltoall(job->send, count, MPI_FLOAT, job->recv, count, MPI_FLOAT, MPI_COMM_WORLD);
}

static weft_status all_to_all_weft(const struct job *job)
{
    return weft_all_to_all(job->send, job->recv, block(job), WEFT_FLOAT32, job->comm, NULL);
}

static float all_to_all_expected(const struct job *job, size_t index, unsigned version)
{
    return value((int)(index / block(job)), (size_t)job->rank * block(job) + index % block(job),
                 version);
}

static void all_reduce_mpi(const struct job *job)
{
    MPI_Allreduce(job->send, job->recv, (int)job->total, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static weft_status all_reduce_weft(const struct job *job)
{
    return weft_all_reduce(job->send, job->recv, job->total, WEFT_FLOAT32, WEFT_SUM, job->comm,
                           NULL);
}

static void all_gather_mpi(const struct job *job)
{
    int count = (int)block(job);
    MPI_Allgather(job->send, count, MPI_FLOAT, job->recv, count, MPI_FLOAT, MPI_COMM_WORLD);
}

static weft_status all_gather_weft(const struct job *job)
{
    return weft_all_gather(job->send, job->recv, block(job), WEFT_FLOAT32, job->comm, NULL);
}

static float all_gather_expected(const struct job *job, size_t index, unsigned version)
{
    return value((int)(index / block(job)), index % block(job), version);
}

static void reduce_scatter_mpi(const struct job *job)
{
    MPI_Reduce_scatter_block(job->send, job->recv, (int)block(job), MPI_FLOAT, MPI_SUM,
                             MPI_COMM_WORLD);
}

static weft_status reduce_scatter_weft(const struct job *job)
{
    return weft_reduce_scatter(job->send, job->recv, block(job), WEFT_FLOAT32, WEFT_SUM, job->comm,
                               NULL);
}

static float reduce_scatter_expected(const struct job *job, size_t index, unsigned version)
{
    return sum_at(job, (size_t)job->rank * block(job) + index, version);
}

/* MPI's broadcast is in place, so the root's output is its input for both libraries. */
static void broadcast_mpi(const struct job *job)
{
    MPI_Bcast(job->rank ? job->recv : job->send, (int)job->total, MPI_FLOAT, 0, MPI_COMM_WORLD);
}

static weft_status broadcast_weft(const struct job *job)
{
    return weft_broadcast(job->send, job->rank ? job->recv : job->send, job->total, WEFT_FLOAT32, 0,
                          job->comm, NULL);
}

static float broadcast_expected(const struct job *job, size_t index, unsigned version)
{
    return job->rank ? value(0, index, version) : job->recv[index];
}

const struct workload workloads[] = {
    { "all_to_all", true, false, false, all_to_all_mpi, all_to_all_weft, all_to_all_expected },
    { "all_reduce", false, false, false, all_reduce_mpi, all_reduce_weft, sum_at },
    { "all_gather", true, true, false, all_gather_mpi, all_gather_weft, all_gather_expected },
    { "reduce_scatter", true, false, true, reduce_scatter_mpi, reduce_scatter_weft,
      reduce_scatter_expected },
    { "broadcast", false, false, false, broadcast_mpi, broadcast_weft, broadcast_expected },
    { 0 },
};

void workload_fill(const struct workload *workload, const struct job *job, unsigned version)
{
    size_t count = workload->sends_block ? block(job) : job->total;
    float *send = job->send;
    int rank = job->rank;

    for (size_t i = 0; i < count; i++)
        send[i] = value(rank, i, version);
}

size_t workload_count_wrong(const struct workload *workload, const struct job *job,
                            unsigned version)
{
    size_t count = workload->receives_block ? block(job) : job->total;
    size_t wrong = 0;

    for (size_t i = 0; i < count; i++)
        wrong += job->recv[i] != workload->expected(job, i, version);
    return wrong;
}
