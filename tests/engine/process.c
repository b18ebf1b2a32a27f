/* What a process does around Weft, and to handles that it has ended. */
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <weft/elastic.h>
#include <weft/inspect.h>

#include "base/clock.h"
#include "harness/cluster.h"
#include "harness/side_by_side.h"

static void fork_and_die(struct rank *self)
{
    _Atomic int *stage = (_Atomic int *)self->argument;
    weft_comm *part;

    job_try(self, (struct guarded_trial){ .trial = { .kind = TRIAL_SEND_RECV, .count = 9 } });
    if (self->rank == 1 && fork() == 0) {
        CHECK_FAILS(weft_barrier(self->comm, NULL), WEFT_INVALID_ARGUMENT,
                    "the process that forked this one");
        CHECK_STATUS(weft_comm_destroy(self->comm), WEFT_OK);
        CHECK_HAS(test_run("$weft status %d", getpid()).out, "has no communicator");
        for (*stage = 1; *stage == 1;)
            weft_sleep(0.01);
        _exit(EXIT_SUCCESS);
    }
    while (!*stage)
        weft_sleep(0.01);
    job_try(self, (struct guarded_trial){ .trial = { .count = 9 } });
    REQUIRE_OK(weft_comm_split(self->comm, WEFT_SPLIT_NOCOLOR, 0, &part, NULL));
    if (self->rank == 1)
        raise(SIGKILL);
    CHECK_FAILS(weft_barrier(self->comm, NULL), WEFT_REMOTE_ERROR, "rank 1 has died");
    *stage = 2;
}

TEST(process, a_forked_child_neither_hides_a_death_nor_ends_the_job)
{
    for (int tcp = 0; tcp < 2; tcp++)
        job_run((struct job){ .nranks = 2,
                              .run = fork_and_die,
                              .argument = test_shared(sizeof(int)),
                              .may_die = 2,
                              .settings = tcp ? "{'wait': {'timeout': 5}, 'coll': {'select': "
                                                "'plan'}, 'net': {'select': 'tcp'}}"
                                              : "{'wait': {'timeout': 5}}" });
}

static void close_standard_descriptors(struct rank *self)
{
    for (int fd = 0; fd <= STDERR_FILENO && self->rank; fd++)
        close(fd);
}

static void close_the_logs_reader(struct rank *self)
{
    int ends[2];

    REQUIRE(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0 && close(ends[0]) == 0);
    signal(SIGPIPE, self->rank ? SIG_DFL : SIG_IGN);
}

static void sum_while_writing(struct rank *self)
{
    int *values;

    REQUIRE_OK(weft_mem_alloc_on((void **)&values, 4096 * sizeof(int), WEFT_DEVICE_HOST));
    for (int i = 0; i < 4096; i++)
        values[i] = 1;
    CHECK(weft_barrier(NULL, NULL) != WEFT_OK); /* which is logged */
    for (int fd = 1; fd <= STDERR_FILENO && self->rank && !self->argument; fd++)
        CHECK(write(fd, "the program's own output", 24) < 0);
    REQUIRE_OK(weft_all_reduce(values, values, 4096, WEFT_INT32, WEFT_SUM, self->comm, NULL));
    int wrong = 0;
    for (int i = 0; i < 4096; i++)
        wrong += values[i] != 2;
    CHECK(wrong == 0);
    CHECK_STATUS(weft_mem_free(values), WEFT_OK);
}

TEST(process, output_to_closed_descriptors_harms_neither_data_nor_the_process)
{
    job_run((struct job){
        .nranks = 2, .prepare = close_standard_descriptors, .run = sum_while_writing });
    job_run((struct job){ .nranks = 2,
                          .prepare = close_the_logs_reader,
                          .run = sum_while_writing,
                          .argument = "pipe" });
}

static void limit_file_size(struct rank *self)
{
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 16384, 16384 }) == 0);
    setenv("WEFT_LOG_RECORDER", test_scratch_dir(), 1);
    setenv("WEFT_LOG_TIMELINE", test_format("%s/trace-%d", test_scratch_dir(), self->rank), 1);
}

static void make_many_calls(struct rank *self)
{
    for (int i = 0; i < 1100; i++)
        REQUIRE_OK(weft_barrier(self->comm, NULL));
}

TEST(process, a_limit_on_file_size_costs_the_diagnostics_and_raises_no_signal)
{
    job_run((struct job){ .nranks = 2,
                          .prepare = limit_file_size,
                          .run = make_many_calls,
                          .settings = "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}" });
    CHECK_HAS(test_log(), "cannot keep a record");
    CHECK_HAS(test_log(), "cannot write the timeline");
}

static void run_out_of_descriptors(struct rank *self)
{
    weft_comm *part;

    if (self->rank == 1)
        REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, 1024 }) == 0);
    CHECK(weft_comm_split(self->comm, 0, 0, &part, NULL) != WEFT_OK);
    CHECK_HAS(weft_get_last_error(NULL), "ulimit -n");
    REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }) == 0);
}

TEST(process, a_rank_without_descriptors_fails_a_split_for_all_and_is_not_called_dead)
{
    job_run((struct job){ .nranks = 3, .run = run_out_of_descriptors });
}

TEST(process, every_call_on_an_ended_communicator_is_refused)
{
    weft_comm *comm;
    weft_comm *other;
    weft_unique_id id;
    weft_status status;
    char *text;
    int number;

    for (int aborts = 0; aborts < 2; aborts++) {
        REQUIRE_OK(weft_comm_init_all(&comm, 1, (int[]){ WEFT_DEVICE_HOST }));
        REQUIRE_OK((aborts ? weft_comm_abort : weft_comm_destroy)(comm));
        REQUIRE_OK(weft_comm_init_all(&other, 1, (int[]){ WEFT_DEVICE_HOST }));
        weft_status results[] = {
            weft_comm_destroy(comm),
            weft_comm_abort(comm),
            weft_comm_finalize(comm),
            weft_comm_revoke(comm),
            weft_comm_count(comm, &number),
            weft_comm_user_rank(comm, &number),
            weft_comm_device(comm, &number),
            weft_comm_get_async_error(comm, &status),
            weft_barrier(comm, NULL),
            weft_send(&number, 1, WEFT_INT32, 0, comm, NULL),
            weft_comm_split(comm, 0, 0, &(weft_comm *){ NULL }, NULL),
            weft_comm_shrink(comm, &number, 1, &(weft_comm *){ NULL }, NULL, 0),
            weft_comm_shrink_to_survivors(comm, &(weft_comm *){ NULL }, NULL, NULL),
            weft_comm_grow(comm, 2, NULL, -1, &(weft_comm *){ NULL }, NULL),
            weft_comm_get_unique_id(comm, &id),
            weft_comm_get_failed_ranks(comm, NULL, 0, &number),
            weft_inspect_comm(comm, &text),
        };
        for (size_t i = 0; i < LENGTH(results); i++)
            CHECKF(results[i] == WEFT_INVALID_ARGUMENT, "call %zu gave %d", i, results[i]);
        CHECK_HAS(weft_get_last_error(comm), "has been destroyed");
        REQUIRE_OK(weft_barrier(other, NULL));
        REQUIRE_OK(weft_comm_destroy(other));
    }
}

static void take_ipv6_address(struct rank *self)
{
    cluster_enter(self->rank / 2);
    if (self->argument)
        setenv("NCCL_SOCKET_FAMILY", self->argument, 1);
}

static void reduce_and_split(struct rank *self)
{
    weft_comm *part;

    job_try(self, (struct guarded_trial){ .trial = { .count = 50000 } });
    REQUIRE_OK(weft_comm_split(self->comm, self->rank % 2, 0, &part, NULL));
    REQUIRE_OK(weft_barrier(part, NULL));
    CHECK_STATUS(weft_comm_destroy(part), WEFT_OK);
}

/* The id comes from the host with both families, or from the one that has not even 127.0.0.1. */
static void meet_by_ipv6(size_t row)
{
    cluster_create(2, 1);
    for (int host = 0; host < 2; host++)
        cluster_shell(host, test_format("ip address add fd77::%d/64 dev eth0 nodad", host + 1));
    cluster_shell((int)row % 2, "ip -4 address flush dev eth0; ip -4 address flush dev lo");
    job_run((struct job){ .nranks = 4,
                          .prepare = take_ipv6_address,
                          .run = reduce_and_split,
                          .argument = row / 2 ? "AF_INET6" : NULL,
                          .settings = "{'wait': {'init_timeout': 20}}" });
}

TEST(process, hosts_meet_by_the_family_that_both_have)
{
    if (access("/proc/sys/net/ipv6", F_OK) != 0)
        test_skip("this kernel has no IPv6");
    run_side_by_side(4, meet_by_ipv6);
}
