/*
 * usage: mpi-random SEED THREADS COMMUNICATORS CALLS [lopsided]
 *
 * A valid MPI program, drawn from the seed. It prints a hash of all that its calls gave, which must
 * not depend on who served them. Each thread makes CALLS on its share of the communicators.
 *
 * With `lopsided`, ranks describe empty data differently. That changes no result, but Open MPI by
 * itself leaves stray messages after such calls.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define MOST_RANKS 16
#define MOST_THREADS 8
#define MOST_COMMUNICATORS 1000
#define LONGEST 20000
#define ROOM (4 * MOST_RANKS * (LONGEST + 1))

/* Each stands for two ints, and takes the room of at most four. */
static MPI_Datatype pairs[4];
static MPI_Datatype empty;
static MPI_Op own_op;
static bool is_lopsided;

struct thread {
    pthread_t id;
    uint64_t shared; /* random state that all ranks step alike */
    uint64_t own;
    uint64_t hash;
    long calls;
    int ncomms;
    MPI_Comm comms[MOST_COMMUNICATORS];
    int input[ROOM], output[ROOM];
};

/* One collective. Its draws come from `shared`, which all ranks of `comm` have alike. */
struct call {
    struct thread *thread;
    uint64_t shared;
    MPI_Comm comm;
    int rank, nranks, root, count;
    bool in_place;
    int counts[MOST_RANKS], displs[MOST_RANKS];
};

static int draw(uint64_t *state, int bound)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int)((*state >> 33) % (uint64_t)bound);
}

static void take_in(struct thread *thread, size_t ints)
{
    for (size_t i = 0; i < ints; i++)
        thread->hash = (thread->hash ^ (uint32_t)thread->output[i]) * 0x100000001b3U;
}

static size_t fill(struct call *call)
{
    struct thread *thread = call->thread;
    size_t ints = 4 * (size_t)call->nranks * (size_t)(call->count + 1);
    size_t salt = (size_t)draw(&thread->own, 1000);

    for (size_t i = 0; i < ints; i++) {
        thread->input[i] = (int)((i * 7 + salt) % 5);
        thread->output[i] = (int)((i + salt) % 3);
    }
    return ints;
}

static void exchange_blocks(struct call *call, MPI_Datatype from, MPI_Datatype to)
{
    int mutual[MOST_RANKS];
    int twist = draw(&call->shared, 3);

    for (int peer = 0; peer < call->nranks; peer++)
        mutual[peer] = call->count * ((peer + call->rank + twist) % 3) / 2;
    MPI_Alltoallv(call->thread->input, mutual, call->displs, from, call->thread->output, mutual,
                  call->displs, to, call->comm);
}

static void move_data(struct call *call)
{
    struct thread *thread = call->thread;
    MPI_Datatype from = pairs[draw(&thread->own, LENGTH(pairs))];
    MPI_Datatype to = pairs[draw(&thread->own, LENGTH(pairs))];
    bool root_in_place = call->in_place && call->rank == call->root;
    const void *send = call->in_place ? MPI_IN_PLACE : thread->input;
    const void *root_send = root_in_place ? MPI_IN_PLACE : thread->input;
    void *root_recv = root_in_place ? MPI_IN_PLACE : thread->output;
    int *out = thread->output;
    int count = call->count;
    int own = call->counts[call->rank];
    size_t ints = fill(call);

    switch (draw(&call->shared, 10)) {
    case 0:
        MPI_Allgather(send, count, from, out, count, to, call->comm);
        break;
    case 1:
        MPI_Allgatherv(send, own, from, out, call->counts, call->displs, to, call->comm);
        break;
    case 2:
        MPI_Alltoall(thread->input, count, from, out, count, to, call->comm);
        break;
    case 3:
        exchange_blocks(call, from, to);
        break;
    case 4:
        MPI_Gather(root_send, count, from, out, count, to, call->root, call->comm);
        break;
    case 5:
        MPI_Gatherv(root_send, own, from, out, call->counts, call->displs, to, call->root,
                    call->comm);
        break;
    case 6:
        MPI_Scatter(thread->input, count, from, root_recv, count, to, call->root, call->comm);
        break;
    case 7:
        MPI_Scatterv(thread->input, call->counts, call->displs, from, root_recv, own, to,
                     call->root, call->comm);
        break;
    default:
        MPI_Bcast(out, count, to, call->root, call->comm);
    }
    take_in(thread, ints);
}

static void move_nothing(struct call *call)
{
    bool has_type = draw(&call->thread->own, 2) && is_lopsided;
    MPI_Datatype type = has_type ? empty : MPI_INT;
    int *in = call->thread->input;
    int *out = call->thread->output;
    int kind = draw(&call->shared, 4);

    if (kind == 0)
        MPI_Bcast(out, has_type, type, call->root, call->comm);
    else if (kind == 1)
        MPI_Gather(in, has_type, type, out, has_type, type, call->root, call->comm);
    else if (kind == 2)
        MPI_Scatter(in, has_type, type, out, has_type, type, call->root, call->comm);
    else
        MPI_Allgather(in, has_type, type, out, has_type, type, call->comm);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI sets the signature */
static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((const int *)in)[i];
}

static void reduce_data(struct call *call)
{
    /* As floats, the small ints are subnormal, and add exactly. */
    const struct {
        MPI_Datatype type;
        MPI_Op op;
        size_t ints;
    } kinds[] = {
        { MPI_INT, MPI_SUM, 1 },    { MPI_UNSIGNED, MPI_PROD, 1 }, { MPI_LONG, MPI_MAX, 2 },
        { MPI_DOUBLE, MPI_MIN, 2 }, { MPI_FLOAT, MPI_SUM, 1 },     { MPI_INT, MPI_BXOR, 1 },
        { MPI_INT, MPI_LOR, 1 },    { MPI_2INT, MPI_MAXLOC, 2 },   { MPI_INT, own_op, 1 },
    };
    struct thread *thread = call->thread;
    int kind = draw(&call->shared, LENGTH(kinds));
    MPI_Datatype type = kinds[kind].type;
    MPI_Op op = kinds[kind].op;
    const void *send = call->in_place ? MPI_IN_PLACE : thread->input;
    int *out = thread->output;
    int defined = call->count;
    MPI_Request request;

    fill(call);
    switch (draw(&call->shared, 6)) {
    case 0:
        MPI_Reduce(call->rank == call->root ? send : thread->input, out, call->count, type, op,
                   call->root, call->comm);
        defined = call->rank == call->root ? defined : 0;
        break;
    case 1:
        MPI_Reduce_scatter_block(send, out, call->count, type, op, call->comm);
        break;
    case 2:
        MPI_Reduce_scatter(send, out, call->counts, type, op, call->comm);
        defined = call->counts[call->rank];
        break;
    case 3:
        MPI_Iallreduce(thread->input, out, call->count, type, op, call->comm, &request);
        MPI_Barrier(call->comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
        break;
    default:
        MPI_Allreduce(send, out, call->count, type, op, call->comm);
    }
    take_in(thread, (size_t)defined * kinds[kind].ints);
}

static void make_call(struct thread *thread, MPI_Comm comm)
{
    struct call call = { .thread = thread, .comm = comm };

    call.shared = (uint64_t)draw(&thread->shared, 1 << 30);
    if (comm == MPI_COMM_NULL)
        return;
    MPI_Comm_rank(comm, &call.rank);
    MPI_Comm_size(comm, &call.nranks);
    call.root = draw(&call.shared, call.nranks);
    call.count = draw(&call.shared, draw(&call.shared, 30) ? 40 : LONGEST);
    call.in_place = draw(&call.shared, 3) == 0;
    for (int peer = 0; peer < call.nranks; peer++) {
        call.counts[peer] = call.count * draw(&call.shared, 5) / 4;
        call.displs[peer] = (call.nranks - 1 - peer) * call.count;
    }
    if (draw(&thread->own, 200) == 0)
        usleep((useconds_t)draw(&thread->own, 1000));

    int kind = draw(&call.shared, 10);
    if (kind == 0)
        move_nothing(&call);
    else if (kind < 6)
        move_data(&call);
    else
        reduce_data(&call);
}

/* Half are duplicates. The others may be smaller, in another order, or without this rank. */
static MPI_Comm derive(struct thread *thread, MPI_Comm parent)
{
    uint64_t choice = (uint64_t)draw(&thread->shared, 1 << 30);
    MPI_Comm comm;
    int color = 0;
    int key = 0;
    int rank;

    if (draw(&choice, 2)) {
        MPI_Comm_dup(parent, &comm);
        return comm;
    }
    MPI_Comm_rank(parent, &rank);
    for (int each = 0; each <= rank; each++) {
        color = draw(&choice, 6);
        key = draw(&choice, 2);
    }
    MPI_Comm_split(parent, color == 5 ? MPI_UNDEFINED : color / 4, key, &comm);
    return comm;
}

static void release(MPI_Comm *comm)
{
    if (*comm != MPI_COMM_NULL)
        MPI_Comm_free(comm);
}

/* The first communicator is the parent of the others. A few get most of the calls. */
static void *run(void *argument)
{
    struct thread *thread = argument;

    for (int i = 1; i < thread->ncomms; i++)
        thread->comms[i] = derive(thread, thread->comms[0]);
    while (thread->calls > 0) {
        int among = draw(&thread->shared, 2) || thread->ncomms < 4 ? thread->ncomms : 4;
        int which = draw(&thread->shared, among);
        for (int burst = 1 + draw(&thread->shared, 40); burst > 0; burst--, thread->calls--)
            make_call(thread, thread->comms[which]);
        if (which && draw(&thread->shared, 8) == 0) {
            release(&thread->comms[which]);
            thread->comms[which] = derive(thread, thread->comms[0]);
        }
    }
    for (int i = 0; i < thread->ncomms; i++)
        release(&thread->comms[i]);
    return NULL;
}

static void make_types(void)
{
    MPI_Type_contiguous(2, MPI_INT, &pairs[0]);
    MPI_Type_vector(2, 1, 3, MPI_INT, &pairs[1]);
    MPI_Type_create_indexed_block(2, 1, (int[]){ 1, 0 }, MPI_INT, &pairs[2]);
    MPI_Type_create_indexed_block(1, 2, (int[]){ 2 }, MPI_INT, &pairs[3]);
    for (size_t i = 0; i < LENGTH(pairs); i++)
        MPI_Type_commit(&pairs[i]);
    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    MPI_Op_create(add_ints, 1, &own_op);
}

int main(int argc, char **argv)
{
    static struct thread threads[MOST_THREADS];
    uint64_t hash = 0;
    int level;
    int rank;
    int nranks;

    if (argc < 5)
        return 2;
    uint64_t seed = strtoull(argv[1], NULL, 10);
    long nthreads = strtol(argv[2], NULL, 10);
    long ncomms = strtol(argv[3], NULL, 10);
    is_lopsided = argc > 5;
    MPI_Init_thread(&argc, &argv, nthreads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &nranks);
    if (nranks > MOST_RANKS || nthreads < 1 || nthreads > MOST_THREADS || ncomms < nthreads ||
        ncomms > MOST_COMMUNICATORS)
        return 2;
    make_types();

    for (struct thread *thread = threads; thread < threads + nthreads; thread++) {
        thread->shared = seed * MOST_THREADS + (uint64_t)(thread - threads);
        thread->own = thread->shared * MOST_RANKS + (uint64_t)rank;
        thread->calls = strtol(argv[4], NULL, 10);
        thread->ncomms = (int)(ncomms / nthreads);
        MPI_Comm_dup(MPI_COMM_WORLD, &thread->comms[0]);
    }
    for (long i = 1; i < nthreads; i++)
        pthread_create(&threads[i].id, NULL, run, &threads[i]);
    run(&threads[0]);
    for (long i = 0; i < nthreads; i++) {
        if (i)
            pthread_join(threads[i].id, NULL);
        hash += threads[i].hash * (uint64_t)(2 * rank + 1);
    }

    MPI_Allreduce(MPI_IN_PLACE, &hash, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%016llx\n", (unsigned long long)hash);
    MPI_Finalize();
    return 0;
}
