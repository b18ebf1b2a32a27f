/* What the communicators of a process share, and what they must not. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/file.h>

#include "harness/cluster.h"
#include "harness/side_by_side.h"

#define MANY 50

static int count_sockets(void)
{
    return (int)test_count(test_run("ls -l /proc/%d/fd", getpid()).out, "socket:");
}

static weft_comm *duplicate(weft_comm *comm, const char *settings)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_comm *copy;

    config.settings = settings;
    REQUIRE_OK(weft_comm_split(comm, 0, 0, &copy, &config));
    return copy;
}

static void make_many(struct rank *self)
{
    static const char *const settings = "{'coll': {'select': 'plan'}}";
    struct resources at_start = resources_held();
    weft_comm *copies[MANY];

    REQUIRE_OK(job_create(self, settings));
    struct resources with_one = resources_held();
    int sockets = count_sockets();
    for (int i = 0; i < MANY; i++)
        copies[i] = duplicate(self->comm, settings);
    CHECKF(resources_held().threads <= with_one.threads, "%d more threads",
           resources_held().threads - with_one.threads);
    CHECKF(count_sockets() <= sockets + 2 * self->nranks, "%d sockets, and %d with one",
           count_sockets(), sockets);
    /* The rest outlive the one that they came from. */
    REQUIRE_OK(weft_comm_destroy(self->comm));
    self->comm = NULL;
    REQUIRE_OK(weft_barrier(copies[MANY / 2], NULL));
    for (int i = 0; i < MANY; i++)
        REQUIRE_OK(weft_comm_destroy(copies[self->rank % 2 ? i : MANY - 1 - i]));
    job_expect_resources(at_start, 5);
}

static void make_many_on(size_t row)
{
    if (row)
        cluster_create(2, 1);
    job_run((struct job){ .nranks = 4,
                          .prepare = row ? cluster_place_rank : NULL,
                          .run = make_many,
                          .creates_itself = true });
}

TEST(sharing, further_communicators_take_no_thread_or_socket_and_the_last_frees_all)
{
    run_side_by_side(2, make_many_on);
}

static void *abort_one(void *comm)
{
    CHECK_STATUS(weft_comm_abort(comm), WEFT_OK);
    return NULL;
}

static void abort_some(struct rank *self)
{
    weft_comm *copies[8];
    pthread_t threads[LENGTH(copies)];

    for (size_t i = 0; i < LENGTH(copies); i++)
        copies[i] = duplicate(self->comm, NULL);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    for (size_t i = 0; i < LENGTH(copies) && self->rank == 1; i++)
        REQUIRE(pthread_create(&threads[i], NULL, abort_one, copies[i]) == 0);
    weft_comm *another = duplicate(self->comm, NULL);
    for (size_t i = 0; i < LENGTH(copies); i++) {
        if (self->rank == 1) {
            pthread_join(threads[i], NULL);
            continue;
        }
        CHECK_FAILS(weft_barrier(copies[i], NULL), WEFT_REMOTE_ERROR, "has aborted");
        CHECK_STATUS(weft_comm_abort(copies[i]), WEFT_OK);
    }
    REQUIRE_OK(weft_barrier(another, NULL));
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    if (self->rank == 2)
        raise(SIGKILL);
    CHECK_FAILS(weft_barrier(another, NULL), WEFT_REMOTE_ERROR, "rank 2 has died");
    CHECK_FAILS(weft_barrier(self->comm, NULL), WEFT_REMOTE_ERROR, "rank 2 has died");
    CHECK_STATUS(weft_comm_abort(another), WEFT_OK);
}

TEST(sharing, an_abort_from_any_thread_ends_one_communicator_and_a_death_ends_all)
{
    job_run((struct job){ .nranks = 3, .run = abort_some, .may_die = 1 << 2 });
}

static void fork_and_create(struct rank *self)
{
    struct rank *child = (struct rank *)self->argument;
    int status;

    pid_t pid = fork();
    if (pid == 0) {
        struct resources before = resources_held();
        if (self->rank == 0)
            REQUIRE_OK(weft_get_unique_id(&child->id));
        if (self->rank == 0)
            __atomic_store_n(&child->nranks, 2, __ATOMIC_RELEASE);
        AWAIT(__atomic_load_n(&child->nranks, __ATOMIC_ACQUIRE));
        self->id = child->id;
        REQUIRE_OK(job_create(self, NULL));
        job_try(self, (struct guarded_trial){ .trial = { .count = 9 } });
        REQUIRE_OK(weft_comm_destroy(self->comm));
        job_expect_resources(before, 5);
        _exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
    CHECK_STATUS(weft_comm_destroy(duplicate(self->comm, NULL)), WEFT_OK);
}

TEST(sharing, a_forked_child_makes_communicators_of_its_own)
{
#ifdef __SANITIZE_THREAD__
    test_skip("the thread sanitizer allows no threads in the child of a process with threads");
#endif
    job_run((struct job){
        .nranks = 2, .run = fork_and_create, .argument = test_shared(sizeof(struct rank)) });
}

/* A file system that hangs looks the same to the thread that writes the timeline. */
static void block_a_timeline(struct rank *self)
{
    const char *path = test_format("%s/trace-%d", test_scratch_dir(), self->rank);
    weft_comm *traced = duplicate(self->comm, test_format("{'log': {'timeline': '%s'}}", path));
    int fd = open(path, O_RDONLY);

    REQUIRE(fd >= 0 && flock(fd, LOCK_EX) == 0);
    REQUIRE_OK(weft_barrier(traced, NULL));
    weft_sleep(1.5);
    CHECK_STATUS(weft_comm_destroy(duplicate(self->comm, NULL)), WEFT_OK);
    close(fd);
    CHECK_STATUS(weft_comm_destroy(traced), WEFT_OK);
    CHECK_HAS(test_read(path), "barrier");
}

TEST(sharing, a_communicator_whose_file_blocks_holds_up_no_other)
{
    job_run((struct job){
        .nranks = 2, .run = block_a_timeline, .settings = "{'wait': {'init_timeout': 10}}" });
}

static void survey_two(struct rank *self)
{
    weft_comm *copy = duplicate(self->comm, NULL);

    REQUIRE_OK(weft_barrier(copy, NULL));
    if (self->rank == 0)
        CHECK(test_count(test_run("$weft status %d --job --json", getpid()).out, "\"members\"") ==
              2);
    REQUIRE_OK(weft_barrier(copy, NULL));
    CHECK_STATUS(weft_comm_destroy(copy), WEFT_OK);
}

TEST(sharing, status_tells_communicators_of_the_same_processes_apart)
{
    job_run((struct job){ .nranks = 2, .run = survey_two });
}
