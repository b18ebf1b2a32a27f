/*
 * Things that MPI programs do, and that work on Open MPI. The argument names one. It knows nothing
 * of Weft, and exits with 1 if a result is wrong.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define WORLD MPI_COMM_WORLD
#define MOST_RANKS 8
#define LONG_BYTES (4 << 20)
#define PAST_THE_TAKEOVER 1100

#define CHECK(condition) check(condition, #condition, __LINE__)

static int rank, nranks;
static char data[LONG_BYTES];

static void check(bool holds, const char *what, int line)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d, line %d: not so: %s\n", rank, line, what);
    MPI_Abort(WORLD, 1);
}

/* Each has another result, so that calls which are paired wrongly show. */
static void add_up(MPI_Comm comm, int times, int salt)
{
    int size;

    MPI_Comm_size(comm, &size);
    for (int turn = 0; turn < times; turn++) {
        int sum = salt + turn;
        CHECK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
        CHECK(sum == (salt + turn) * size);
    }
}

static void broadcast_long(MPI_Comm comm, char value)
{
    int own;

    MPI_Comm_rank(comm, &own);
    data[0] = data[LONG_BYTES - 1] = (char)(own == 0 ? value : ~value);
    MPI_Bcast(data, LONG_BYTES, MPI_CHAR, 0, comm);
    CHECK(data[0] == value && data[LONG_BYTES - 1] == value);
}

static void sums(void)
{
    add_up(WORLD, PAST_THE_TAKEOVER, 0);
}

/* Two in a row from each root. */
static void broadcasts(void)
{
    for (int turn = 0; turn < PAST_THE_TAKEOVER; turn++) {
        int root = turn / 2 % nranks;
        int value = rank == root ? turn : -1;
        MPI_Bcast(&value, 1, MPI_INT, root, WORLD);
        CHECK(value == turn);
    }
}

/* Nothing, as one empty datatype on one rank and as no ints on the others. */
static void empty_calls(void)
{
    MPI_Datatype empty;

    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    MPI_Datatype type = rank == 0 ? empty : MPI_INT;
    int count = rank == 0;
    int counts[MOST_RANKS];
    int displs[MOST_RANKS] = { 0 };
    for (int peer = 0; peer < nranks; peer++)
        counts[peer] = count;

    MPI_Bcast(data, count, type, 0, WORLD);
    add_up(WORLD, 2000, 0);
    MPI_Scatter(data, count, type, data + 1, count, type, 0, WORLD);
    MPI_Gather(data, count, type, data + 1, count, type, 1, WORLD);
    MPI_Allgather(data, count, type, data + 1, count, type, WORLD);
    MPI_Allgatherv(data, count, type, data + 1, counts, displs, type, WORLD);
    add_up(WORLD, 100, 0);
    MPI_Type_free(&empty);
}

/* MPI forbids receiving into more room than is sent, but programs do it. */
static void send_short_into_long_buffers(void)
{
    static const char text[] = "0123456789";
    const int room = 8192;
    const int last = nranks - 1;
    int lengths[MOST_RANKS];
    int rooms[MOST_RANKS];
    int starts[MOST_RANKS] = { 0 };
    int displs[MOST_RANKS];

    for (int peer = 0; peer < nranks; peer++) {
        lengths[peer] = sizeof(text);
        rooms[peer] = peer == rank ? (int)sizeof(text) : room;
        displs[peer] = peer * room;
    }
    strcpy(data, rank == 0 ? text : "");
    MPI_Bcast(data, rank == 0 ? (int)sizeof(text) : room, MPI_CHAR, 0, WORLD);
    CHECK(strcmp(data, text) == 0);

    memset(data, 0, (size_t)nranks * room);
    MPI_Gather(text, sizeof(text), MPI_CHAR, data, 100, MPI_CHAR, 0, WORLD);
    CHECK(rank != 0 || strcmp(data + (size_t)last * 100, text) == 0);

    memset(data, 0, (size_t)nranks * room);
    MPI_Gatherv(text, sizeof(text), MPI_CHAR, data, rooms, displs, MPI_CHAR, 0, WORLD);
    CHECK(rank != 0 || strcmp(data + displs[last], text) == 0);

    memset(data, 0, (size_t)nranks * room);
    MPI_Alltoallv(text, lengths, starts, MPI_CHAR, data, rooms, displs, MPI_CHAR, WORLD);
    CHECK(strcmp(data + displs[last], text) == 0);
}

static void long_buffers(void)
{
    for (int turn = 0; turn < 3; turn++) {
        send_short_into_long_buffers();
        add_up(WORLD, 2000, turn);
    }
}

/* The program's own receive takes any message that it can see. */
static void open_receive(void)
{
    MPI_Request request;
    int value = -1;

    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    sums();
    MPI_Send(&nranks, 1, MPI_INT, (rank + 1) % nranks, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value == nranks);
}

/* Rank 1 comes to each call only after a rank that need not wait for it has left the call. */
static void run_ahead(int turns)
{
    const int last = nranks - 1;

    for (int turn = 0; turn < turns; turn++) {
        int early = turn % 2 ? last : 0;
        int values[MOST_RANKS] = { rank == 0 ? turn : -1 };
        double one = 1;
        double sum = 0;
        if (rank == 1)
            MPI_Recv(NULL, 0, MPI_INT, early, 0, WORLD, MPI_STATUS_IGNORE);
        if (turn % 2 == 0)
            MPI_Bcast(values, 1, MPI_INT, 0, WORLD);
        else if (turn % 4 == 1)
            MPI_Gather(&turn, 1, MPI_INT, values, 1, MPI_INT, 1, WORLD);
        else
            MPI_Reduce(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, 1, WORLD);
        if (rank == early)
            MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
        CHECK(rank != 1 || (turn % 4 == 3 ? sum == nranks : values[0] == turn));
    }
}

static void running_ahead(void)
{
    run_ahead(1500);
    for (int turn = 0; turn < 20; turn++) {
        add_up(WORLD, 100, turn);
        run_ahead(8);
    }
}

/* The root gets away with it, since it runs ahead. */
static void broadcasts_in_different_orders(void)
{
    MPI_Comm comms[2];

    for (int i = 0; i < 2; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        add_up(comms[i], PAST_THE_TAKEOVER, i);
    }
    for (int turn = 0; turn < 200; turn++) {
        int which = (turn + (rank == 0)) % 2;
        int value = rank == 0 ? turn / 2 * 2 + which : -1;
        MPI_Bcast(&value, 1, MPI_INT, 0, comms[which]);
        CHECK(value == turn / 2 * 2 + which);
    }
    for (int i = 0; i < 2; i++) {
        add_up(comms[i], 100, i);
        MPI_Comm_free(&comms[i]);
    }
}

struct worker {
    MPI_Comm comm;
    int number;
    pthread_t thread;
};

static void *work(void *argument)
{
    const struct worker *worker = argument;

    usleep((useconds_t)((worker->number + rank) % 2) * 20000);
    for (int turn = 0; turn < 20; turn++) {
        int value = rank == 0 ? worker->number + turn : -1;
        add_up(worker->comm, 5, 1000 * worker->number + turn);
        MPI_Bcast(&value, 1, MPI_INT, 0, worker->comm);
        CHECK(value == worker->number + turn);
    }
    return NULL;
}

/* Each rank's threads start in another order. */
static void threads(void)
{
    struct worker workers[2];

    for (int i = 0; i < 2; i++) {
        workers[i].number = i;
        MPI_Comm_dup(WORLD, &workers[i].comm);
        add_up(workers[i].comm, PAST_THE_TAKEOVER, i);
    }
    for (int i = 0; i < 2; i++)
        pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    for (int i = 0; i < 2; i++) {
        pthread_join(workers[i].thread, NULL);
        MPI_Comm_free(&workers[i].comm);
    }
}

static long sleeps_so_far(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* Over messages, each update needs the window's owner to poll. */
static void window_updates(void)
{
    const int updates = 500;
    const int one = 1;
    int counter = 0;
    MPI_Win window;

    sums();
    MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, WORLD, &window);
    long before = sleeps_so_far();
    usleep(rank == 1 ? 100000 : 0);
    for (int update = 0; rank == 1 && update < updates; update++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(WORLD);
    CHECK(rank != 0 || sleeps_so_far() - before < 20);
    MPI_Win_free(&window);
    CHECK(rank != 0 || counter == updates);
}

static int entries_in(const char *path)
{
    DIR *directory = opendir(path);
    int entries = 0;

    CHECK(directory);
    while (readdir(directory))
        entries++;
    closedir(directory);
    return entries;
}

/* The first half are duplicates. The rest have their ranks in ever other orders. */
static void many_communicators(void)
{
    static MPI_Comm comms[500];
    int descriptors = entries_in("/proc/self/fd");
    int tasks = entries_in("/proc/self/task");
    unsigned seed = (unsigned)rank;

    for (size_t i = 0; i < LENGTH(comms); i++) {
        if (i < LENGTH(comms) / 2)
            MPI_Comm_dup(WORLD, &comms[i]);
        else
            MPI_Comm_split(WORLD, 0, rand_r(&seed), &comms[i]);
        if (i % 5 == 0)
            broadcast_long(comms[i], (char)i);
        add_up(comms[i], 20, (int)i);
    }
    descriptors = entries_in("/proc/self/fd") - descriptors;
    tasks = entries_in("/proc/self/task") - tasks;
    printf("rank %d: %d descriptors and %d threads more\n", rank, descriptors, tasks);
    CHECK(descriptors <= 64 && tasks <= 2);
    for (size_t i = 0; i < LENGTH(comms); i++)
        MPI_Comm_free(&comms[i]);
}

static void few_descriptors(void)
{
    rlim_t spare = 8;
    rlim_t most = (rlim_t)entries_in("/proc/self/fd") + spare;

    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ most, most }) == 0);
    sums();
    while (spare-- > 0)
        CHECK(dup(STDERR_FILENO) >= 0);
}

static void use_duplicates_briefly(int sums_on_each)
{
    for (int turn = 0; turn < 20; turn++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        broadcast_long(comm, (char)turn);
        add_up(comm, sums_on_each, turn);
        MPI_Comm_free(&comm);
    }
}

static void duplicates_used_once(void)
{
    use_duplicates_briefly(0);
}

static void duplicates_used_a_little(void)
{
    use_duplicates_briefly(99);
}

static void one_group_after_another(void)
{
    for (int first = 0; first < nranks; first++) {
        int order[MOST_RANKS];
        MPI_Group all;
        MPI_Group group;
        MPI_Comm comm;
        for (int i = 0; i < nranks; i++)
            order[i] = (first + i) % nranks;
        MPI_Comm_group(WORLD, &all);
        MPI_Group_incl(all, nranks, order, &group);
        MPI_Comm_create_group(WORLD, group, 0, &comm);
        MPI_Group_free(&group);
        MPI_Group_free(&all);
        add_up(comm, 300, first);
        MPI_Comm_free(&comm);
    }
}

/* A real mistake, on one of two communicators. */
static void different_counts(void)
{
    int values[2] = { 0 };
    MPI_Comm comm;

    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    sums();
    add_up(comm, 100, 0);
    CHECK(MPI_Allreduce(MPI_IN_PLACE, values, rank == 1 ? 2 : 1, MPI_INT, MPI_SUM, comm) !=
          MPI_SUCCESS);
    add_up(WORLD, 100, 0);
    MPI_Comm_free(&comm);
}

static void late_rank(void)
{
    sums();
    usleep(rank == 1 ? 1500000 : 0);
    MPI_Barrier(WORLD);
}

static int is_on_a_pretended_gpu(const void *address, int *device, uint64_t *flags)
{
    *device = 0;
    *flags = 0;
    return address == data;
}

/* Open MPI 5 asks its accelerator through the first member of this table. */
static void gpu_buffers(void)
{
    int (**check_address)(const void *, int *, uint64_t *) =
        dlsym(RTLD_DEFAULT, "opal_accelerator");
    int on_the_host[MOST_RANKS];
    int *values = rank == 1 ? (int *)data : on_the_host;

    CHECK(check_address);
    *check_address = is_on_a_pretended_gpu;
    sums();
    for (int turn = 0; turn < 50; turn++) {
        values[0] = rank == turn % nranks ? turn : -1;
        MPI_Bcast(values, 1, MPI_INT, turn % nranks, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK(values[0] == turn * nranks);
    }
    add_up(WORLD, 10, 0);
}

/* Prints the bits of sums that round. LATE_RANK dawdles before each call that has a root. */
static void rounded_sums(void)
{
    static double input[1024];
    static double output[LENGTH(input)];
    const char *late = getenv("LATE_RANK");
    unsigned long hash = 0;

    for (int turn = 0; turn < 60; turn++) {
        for (size_t i = 0; i < LENGTH(input); i++)
            input[i] = 1.0 / (double)(1 + i + (size_t)(turn + 7 * rank));
        usleep(late && strtol(late, NULL, 10) == rank ? 2000 : 0);
        MPI_Bcast(data, 1 << 18, MPI_CHAR, 0, WORLD);
        MPI_Bcast(data, 1, MPI_CHAR, 0, WORLD);
        if (turn % 3)
            MPI_Reduce(input, output, turn % 3 == 1 ? 8 : LENGTH(input), MPI_DOUBLE, MPI_SUM, 0,
                       WORLD);
        else
            MPI_Allreduce(input, output, LENGTH(input), MPI_DOUBLE, MPI_SUM, WORLD);
        for (size_t i = 0; i < sizeof(output); i++)
            hash = hash * 31 + ((unsigned char *)output)[i];
    }
    if (rank == 0)
        printf("%lx\n", hash);
}

/* clang-format off */
#define SCENARIO(name) { #name, name }
/* clang-format on */

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
    SCENARIO(sums),
    SCENARIO(broadcasts),
    SCENARIO(empty_calls),
    SCENARIO(long_buffers),
    SCENARIO(open_receive),
    SCENARIO(running_ahead),
    SCENARIO(broadcasts_in_different_orders),
    SCENARIO(threads),
    SCENARIO(window_updates),
    SCENARIO(many_communicators),
    SCENARIO(few_descriptors),
    SCENARIO(duplicates_used_once),
    SCENARIO(duplicates_used_a_little),
    SCENARIO(one_group_after_another),
    SCENARIO(different_counts),
    SCENARIO(late_rank),
    SCENARIO(gpu_buffers),
    SCENARIO(rounded_sums),
};

int main(int argc, char **argv)
{
    size_t i = 0;
    int level;

    while (i < LENGTH(scenarios) && (argc != 2 || strcmp(argv[1], scenarios[i].name) != 0))
        i++;
    if (i == LENGTH(scenarios))
        return 2;
    MPI_Init_thread(&argc, &argv,
                    scenarios[i].run == threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &nranks);
    scenarios[i].run();
    MPI_Finalize();
    return 0;
}
