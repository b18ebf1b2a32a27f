/* Ports and memory that many links take. Each test has a namespace, and so ports, of its own. */
#include <sys/param.h>
#include <sys/resource.h>

#include "harness/job.h"

#define OVER_TCP "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}"
#define MAX_RANKS 100

static long scale(long usual, long large)
{
    return getenv("TEST_LARGE") ? large : usual;
}

static void have_ports(long count)
{
    struct rlimit files;

    namespace_create();
    REQUIRE(test_run("echo 30000 %ld >/proc/sys/net/ipv4/ip_local_port_range", 30000 + count - 1)
                .status == 0);
    REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);
}

static void greet_everyone(const struct rank *self)
{
    int64_t mine = self->rank;
    int64_t theirs[MAX_RANKS];

    REQUIRE_OK(weft_group_start());
    for (int peer = 0; peer < self->nranks; peer++) {
        REQUIRE_OK(weft_send(&mine, 1, WEFT_INT64, peer, self->comm, NULL));
        REQUIRE_OK(weft_recv(&theirs[peer], 1, WEFT_INT64, peer, self->comm, NULL));
    }
    REQUIRE_OK(weft_group_end());
    for (int peer = 0; peer < self->nranks; peer++)
        CHECK(theirs[peer] == peer);
}

static void cycle(struct rank *self)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    struct rank child = *self;

    config.settings = OVER_TCP;
    for (long i = 0; i < *(const long *)self->argument; i++) {
        if (self->rank == 0)
            REQUIRE_OK(weft_get_unique_id(&child.id));
        REQUIRE_OK(weft_broadcast(&child.id, &child.id, sizeof(child.id), WEFT_UINT8, 0, self->comm,
                                  NULL));
        REQUIRE_OK(
            weft_comm_init_rank_config(&child.comm, child.nranks, child.id, child.rank, &config));
        job_try(&child,
                (struct guarded_trial){
                    .trial = { .kind = TRIAL_ALL_TO_ALL, .type = WEFT_INT32, .count = 2 } });
        greet_everyone(&child);
        REQUIRE_OK(weft_comm_destroy(child.comm));
    }
}

static void run_cycles(long ranks, long cycles)
{
    job_run((struct job){
        .nranks = (int)ranks, .settings = OVER_TCP, .run = cycle, .argument = &cycles });
}

/* A listener for each link would take twice these ports in one cycle. */
TEST(ports, ranks_that_all_talk_to_each_other_take_few)
{
    have_ports(scale(500, 28232));
    run_cycles(scale(24, 100), scale(1, 2));
}

TEST(ports, communicator_after_communicator_does_not_use_them_up)
{
    have_ports(scale(2800, 28232));
    run_cycles(4, scale(100, 1000));
}

static long shared_kib(void)
{
    const char *line = strstr(test_read("/proc/self/status"), "RssShmem:");
    return line ? strtol(line + strlen("RssShmem:"), NULL, 10) : -1;
}

/* Pages that are reserved count too, though nobody has touched them. */
static long committed_kib(void)
{
    return strtol(test_run("awk '/memfd:/ && !seen[$5]++ { print $1 }' /proc/$PPID/maps | "
                           "sed \"s|^|/proc/$PPID/map_files/|\" | xargs -r stat -L -c %%b | "
                           "awk '{ blocks += $1 } END { print blocks / 2 }'")
                      .out,
                  NULL, 10);
}

static void weigh_links(struct rank *self)
{
    long links = 2L * (self->nranks - 1);

    REQUIRE_OK(weft_barrier(self->comm, NULL));
    long before[] = { shared_kib(), self->rank ? 0 : committed_kib() };
    greet_everyone(self);
    long grown[] = { shared_kib() - before[0], self->rank ? 0 : committed_kib() - before[1] };
    long each = MAX(grown[0], grown[1]) / MAX(links, 1);
    CHECKF(each > 0 && each < 64, "a link takes %ld KiB", each);
    if (self->rank == 0 && getenv("TEST_LARGE"))
        printf("     %ld KiB for each link\n", each);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
}

TEST(ports, a_shared_memory_link_that_carries_little_takes_little_memory)
{
    job_run((struct job){ .nranks = (int)scale(8, 100), .run = weigh_links });
}
