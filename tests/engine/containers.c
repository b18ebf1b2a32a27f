/* Ordinary hosts and containers need no setting. */
#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "harness/job.h"

static void use_every_path(struct rank *self)
{
    for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++)
        job_try(self, (struct guarded_trial){ .trial = { .kind = kind, .count = 1000003 },
                                              .mem_alloc = kind % 2 });
}

TEST(containers, f9_a_full_dev_shm_changes_nothing)
{
    namespace_create();
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("none", "/dev/shm", "tmpfs", 0, "size=4k") != 0)
        test_skip("cannot mount a file system here");
    CHECK(test_run("head -c 8192 /dev/zero >/dev/shm/filler").status != 0);
    job_run((struct job){ .nranks = 3, .run = use_every_path });
    CHECK(strcmp(test_log(), "") == 0);
}

static void become_nobody(struct rank *self)
{
    (void)self;
    if (geteuid() == 0 && (setgroups(0, NULL) != 0 || setgid(65534) != 0 || setuid(65534) != 0))
        test_skip("there is no other user here");
    prctl(PR_SET_DUMPABLE, 1);
}

TEST(containers, a_user_who_is_not_root_needs_no_setting)
{
    const char *copy = test_format("%s/weft", test_scratch_dir());

    REQUIRE(test_run("cp -rL %s/lib/weft %s && chmod -R a+rX %s", test_build_dir(), copy,
                     test_scratch_dir())
                .status == 0);
    setenv("WEFT_COMPONENT_PATH", copy, 1);
    job_run((struct job){ .nranks = 3, .prepare = become_nobody, .run = use_every_path });
}

static void fork_in_between(struct rank *self)
{
    int status = -1;

    use_every_path(self);
    CHECK(!strstr(test_run("ls -l /proc/self/fd | grep -E 'socket|memfd|eventfd'").out, "->"));
    pid_t child = fork();
    if (child == 0)
        _exit(weft_get_version(&status));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    use_every_path(self);
}

TEST(containers, f12_a_fork_harms_nothing_and_no_descriptor_survives_exec)
{
    for (int fd = 3; fd < 64; fd++)
        close(fd); /* whatever started the tests may have left some */
    job_run((struct job){ .nranks = 2, .run = fork_in_between });
    job_run((struct job){ .nranks = 2,
                          .run = fork_in_between,
                          .settings = "{'coll': {'select': 'plan'}, 'net': {'select': 'tcp'}}" });
}

static double own_cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static void idle_and_wait(struct rank *self)
{
    for (int i = 0; i < 2000; i++)
        REQUIRE_OK(weft_barrier(self->comm, NULL));
    double before = own_cpu_seconds();
    weft_sleep(self->rank ? 1 : 2);
    CHECKF(own_cpu_seconds() - before < 0.05, "an idle communicator took %.3f s",
           own_cpu_seconds() - before);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    CHECKF(own_cpu_seconds() - before < 0.3, "a wait of a second took %.3f s",
           own_cpu_seconds() - before);
}

TEST(containers, f13_twelve_ranks_on_one_core_sleep_while_they_wait)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    REQUIRE(sched_setaffinity(0, sizeof(one), &one) == 0);
    job_run((struct job){ .nranks = 12, .run = idle_and_wait });
}

/* Each rank has a host name, process ids and IPC objects of its own. */
static struct command_result run_in_containers(int second_host, const char *environment)
{
    const char *rank =
        "%s RANK=%d nsenter --net=/proc/self/fd/%d unshare --uts --ipc --pid --fork --mount-proc "
        "sh -c 'hostname box$RANK; $weft perf all_reduce -b 1K -e 1M -f 1024 --iters 2'";
    static int networks[2];

    if (!networks[0]) {
        networks[0] = namespace_create();
        networks[1] = namespace_create();
        namespace_connect(networks[0], networks[1], "eth0", "10.82.0");
    }
    struct command_result result =
        test_run("export WORLD_SIZE=2 MASTER_ADDR=10.82.0.1 MASTER_PORT=20000 "
                 "WEFT_SOCKET_IFNAME=eth0; %s & %s && wait $!",
                 test_format(rank, environment, 1, networks[second_host]),
                 test_format(rank, environment, 0, networks[0]));
    CHECKF(result.status == 0, "%s%s", result.out, result.err);
    return result;
}

TEST(containers, two_that_share_a_network_and_a_host_id_share_memory_or_say_why_not)
{
    struct command_result result = run_in_containers(0, "WEFT_HOST_ID=a");
    CHECK_HAS(result.out, "# dda/");
    CHECK(!strstr(result.err, "use the network"));
    CHECK_HAS(run_in_containers(0, "WEFT_HOST_ID=a WEFT_COLL=plan WEFT_NET=shm").out, "# plan/");

    CHECK_HAS(run_in_containers(0, "").err,
              "host names differ; give containers of one machine the same WEFT_HOST_ID");
    CHECK_HAS(run_in_containers(1, "WEFT_HOST_ID=a").err, "different network namespaces");
    CHECK(!*run_in_containers(1, "").err);
}
