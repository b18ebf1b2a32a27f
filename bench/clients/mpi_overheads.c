/*
 * Times what an MPI program should not pay for Weft. It knows nothing of Weft, and prints a name
 * and microseconds on each line, for mpi_overheads.sh to compare.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define TRIALS 9
#define LONG_BYTES (4 << 20)
#define UPDATES 500

static int rank;
static char data[LONG_BYTES];

static double time_duplicates(int bytes, int broadcasts)
{
    const int turns = 20;
    double start = MPI_Wtime();

    for (int turn = 0; turn < turns; turn++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        for (int i = 0; i < broadcasts; i++)
            MPI_Bcast(data, bytes, MPI_CHAR, 0, comm);
        MPI_Comm_free(&comm);
    }
    return (MPI_Wtime() - start) / turns;
}

static double dup_bcast_4_bytes_free(void)
{
    return time_duplicates(4, 1);
}

static double dup_bcast_4_mib_free(void)
{
    return time_duplicates(LONG_BYTES, 1);
}

/* The worst case: it is freed just after the vote. */
static double dup_16_bcasts_free(void)
{
    return time_duplicates(4, 16);
}

static double bcasts_in_a_row(void)
{
    const int calls = 20000;
    double start = MPI_Wtime();

    for (int call = 0; call < calls; call++)
        MPI_Bcast(data, 4, MPI_CHAR, 0, WORLD);
    return (MPI_Wtime() - start) / calls;
}

/* The window's owner has been in a barrier for a while. */
static double locked_update(void)
{
    const int one = 1;
    int counter = 0;
    MPI_Win window;

    MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, WORLD, &window);
    usleep(rank == 1 ? 20000 : 0);
    double start = MPI_Wtime();
    for (int update = 0; rank == 1 && update < UPDATES; update++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(0, window);
    }
    double seconds = (MPI_Wtime() - start) / UPDATES;
    MPI_Barrier(WORLD);
    MPI_Win_free(&window);
    return seconds;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(const char *name, double (*trial)(void))
{
    double seconds[TRIALS];

    for (int i = 0; i < TRIALS; i++) {
        MPI_Barrier(WORLD);
        seconds[i] = trial();
    }
    MPI_Allreduce(MPI_IN_PLACE, seconds, TRIALS, MPI_DOUBLE, MPI_MAX, WORLD);
    qsort(seconds, TRIALS, sizeof(*seconds), ascending);
    if (rank == 0)
        printf("%s %.3f\n", name, seconds[TRIALS / 2] * 1e6);
}

#define MEASURE(trial) measure(#trial, trial)

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    for (size_t i = 0; i < sizeof(data); i++)
        data[i] = (char)i;
    for (int call = 0; call < 2000; call++) /* so that Weft has started, where it is there */
        MPI_Barrier(WORLD);
    MEASURE(dup_bcast_4_bytes_free);
    MEASURE(dup_bcast_4_mib_free);
    MEASURE(dup_16_bcasts_free);
    MEASURE(bcasts_in_a_row);
    MEASURE(locked_update);
    MPI_Finalize();
    return 0;
}
