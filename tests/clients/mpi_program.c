/*
 * An MPI program that knows nothing of Weft. It makes each blocking collective, plainly, in place
 * and with datatypes that differ between ranks, and checks it against the non-blocking one, which
 * Open MPI always serves itself. With an argument, it makes only that many barriers.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RANKS 8
#define LONGEST 40000
#define ROOM (4 * MOST_RANKS * LONGEST)
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define WORLD MPI_COMM_WORLD

static int rank, nranks, failures;
static int input[ROOM], outputs[2][ROOM];

static void fill(size_t ints)
{
    for (size_t i = 0; i < ints; i++) {
        input[i] = (int)((i * 7 + (size_t)rank * 3) % 5);
        outputs[0][i] = outputs[1][i] = (int)((i + (size_t)rank) % 3);
    }
}

/*
 * `out` in the arguments is the buffer to compare, of which @p ints are used and @p valid defined.
 */
#define COMPARE(name, lower, ints, valid, ...)                                                     \
    do {                                                                                           \
        MPI_Request request;                                                                       \
        fill(ints);                                                                                \
        int *out = outputs[0];                                                                     \
        MPI_##name(__VA_ARGS__, WORLD);                                                            \
        out = outputs[1];                                                                          \
        MPI_I##lower(__VA_ARGS__, WORLD, &request);                                                \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                     \
        check(memcmp(outputs[0], outputs[1], (valid) * sizeof(int)) == 0, #name, __LINE__);        \
    } while (0)

static void check(bool holds, const char *name, int line)
{
    if (!holds)
        fprintf(stderr, "rank %d: %s at line %d is wrong\n", rank, name, line);
    failures += !holds;
}

/* Each stands for two ints, and takes the room of at most four. */
static void move_data(int pairs, MPI_Datatype from, MPI_Datatype to, bool in_place, int root)
{
    size_t ints = 4 * (size_t)nranks * (size_t)(pairs + 1) + 4;
    const void *send = in_place ? MPI_IN_PLACE : input;
    const void *root_send = in_place && rank == root ? MPI_IN_PLACE : input;
    int counts[MOST_RANKS];
    int mutual[MOST_RANKS];
    int displs[MOST_RANKS];

    for (int peer = 0; peer < nranks; peer++) {
        counts[peer] = pairs * (peer % 3) / 2;
        mutual[peer] = pairs * ((peer + rank) % 3) / 2;
        displs[peer] = (nranks - 1 - peer) * pairs;
    }
    COMPARE(Bcast, bcast, ints, ints, out, pairs, to, root);
    COMPARE(Allgather, allgather, ints, ints, send, pairs, from, out, pairs, to);
    COMPARE(Allgatherv, allgatherv, ints, ints, send, counts[rank], from, out, counts, displs, to);
    COMPARE(Gather, gather, ints, ints, root_send, pairs, from, out, pairs, to, root);
    COMPARE(Gatherv, gatherv, ints, ints, root_send, counts[rank], from, out, counts, displs, to,
            root);
    COMPARE(Scatter, scatter, ints, ints, input, pairs, from,
            root_send == input ? out : MPI_IN_PLACE, pairs, to, root);
    COMPARE(Scatterv, scatterv, ints, ints, input, counts, displs, from,
            root_send == input ? out : MPI_IN_PLACE, counts[rank], to, root);

    /* Open MPI's non-blocking ones are unsound in place with gaps, so they get a copy instead. */
    static int copy[ROOM];
    fill(ints);
    memcpy(copy, outputs[0], ints * sizeof(int));
    COMPARE(Alltoall, alltoall, ints, ints, !in_place || out == outputs[0] ? send : copy, pairs,
            in_place ? to : from, out, pairs, to);
    COMPARE(Alltoallv, alltoallv, ints, ints, !in_place || out == outputs[0] ? send : copy, mutual,
            displs, in_place ? to : from, out, mutual, displs, to);
}

static void reduce_data(int count, MPI_Datatype type, MPI_Op op, bool in_place, int root)
{
    size_t ints = 2 * (size_t)nranks * (size_t)count + 2;
    const void *send = in_place ? MPI_IN_PLACE : input;
    int counts[MOST_RANKS];
    int size;

    MPI_Type_size(type, &size);
    for (int peer = 0; peer < nranks; peer++)
        counts[peer] = count * (peer % 3) / 2;
    COMPARE(Allreduce, allreduce, ints, ints, send, out, count, type, op);
    COMPARE(Reduce, reduce, ints, rank == root ? ints : 0, rank == root ? send : input, out, count,
            type, op, root);
    COMPARE(Reduce_scatter_block, reduce_scatter_block, ints, (size_t)(count * size / 4), send, out,
            count, type, op);
    COMPARE(Reduce_scatter, reduce_scatter, ints, (size_t)(counts[rank] * size / 4), send, out,
            counts, type, op);
}

/* Rank 1 cannot come to the all-reduce unless rank 0 moves the message while it waits there. */
static void send_before_a_collective(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int sum = 1;

    if (rank == 0)
        MPI_Irecv(outputs[0], 1 << 20, MPI_BYTE, 1, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 1)
        MPI_Send(input, 1 << 20, MPI_BYTE, 0, 0, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    check(sum == nranks, "Allreduce", __LINE__);
}

static void try_everything(void)
{
    static const int lengths[] = { 0, 1, 50, LONGEST - 2 };
    /* As floats, the small ints are subnormal, and add exactly. Weft lacks MPI_SHORT and
     * MPI_MAXLOC. */
    const struct {
        MPI_Datatype type;
        MPI_Op op;
    } reductions[] = {
        { MPI_INT, MPI_SUM },    { MPI_UNSIGNED, MPI_PROD }, { MPI_LONG, MPI_MAX },
        { MPI_DOUBLE, MPI_MIN }, { MPI_FLOAT, MPI_SUM },     { MPI_C_FLOAT_COMPLEX, MPI_SUM },
        { MPI_BYTE, MPI_BXOR },  { MPI_INT, MPI_BAND },      { MPI_INT64_T, MPI_BOR },
        { MPI_INT, MPI_LAND },   { MPI_INT, MPI_LOR },       { MPI_LONG, MPI_LXOR },
        { MPI_SHORT, MPI_SUM },  { MPI_2INT, MPI_MAXLOC },
    };
    MPI_Datatype pairs[4];

    MPI_Type_contiguous(2, MPI_INT, &pairs[0]);
    MPI_Type_vector(2, 1, 3, MPI_INT, &pairs[1]);
    MPI_Type_create_indexed_block(2, 1, (int[]){ 1, 0 }, MPI_INT, &pairs[2]);
    MPI_Type_create_indexed_block(1, 2, (int[]){ 2 }, MPI_INT, &pairs[3]);
    for (int i = 0; i < 4; i++)
        MPI_Type_commit(&pairs[i]);
    for (int turn = 0; turn < 8 * (int)LENGTH(lengths); turn++)
        move_data(lengths[turn / 8], pairs[(turn / 2 + 2 * rank) % 4], pairs[(turn / 2 + rank) % 4],
                  turn % 2, turn % nranks);
    for (int turn = 0; turn < 2 * (int)LENGTH(reductions); turn++)
        reduce_data(lengths[1 + turn % 3], reductions[turn / 2].type, reductions[turn / 2].op,
                    turn % 2, turn % nranks);
    send_before_a_collective();
    for (int i = 0; i < 4; i++)
        MPI_Type_free(&pairs[i]);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &nranks);
    if (nranks < 2 || nranks > MOST_RANKS)
        MPI_Abort(WORLD, 2);
    for (long i = argc > 1 ? strtol(argv[1], NULL, 10) : 0; i > 0; i--)
        MPI_Barrier(WORLD);
    if (argc == 1)
        try_everything();
    MPI_Finalize();
    return failures != 0;
}
