/* Whatever happens to the files of the recorder and the timeline, the job goes on. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

#include "diagnosis/status_page.h"
#include "harness/job.h"
#include "json_text.h"

static weft_comm *start(void)
{
    weft_comm *comm;

    REQUIRE_OK(weft_comm_init_all(&comm, 1, (int[]){ WEFT_DEVICE_HOST }));
    return comm;
}

static void make_calls(weft_comm *comm, int count)
{
    for (int value = 0; count > 0; count--)
        REQUIRE_OK(weft_all_reduce(&value, &value, 1, WEFT_INT32, WEFT_SUM, comm, NULL));
}

static long recorded_calls(const char *directory)
{
    json_object *report = json_tokener_parse(test_run("$weft report %s --json", directory).out);
    long calls =
        number_of(item_of(item_of(report, "communicators", 0), "members", 0), "collectives");

    json_object_put(report);
    return calls;
}

/* -1 if the file is not valid JSON. */
static long traced_events(const char *path)
{
    struct command_result result =
        test_run("python3 -c 'import json, sys; print(len(json.load(sys.stdin)))' <%s", path);

    return result.status == 0 ? strtol(result.out, NULL, 10) : -1;
}

TEST(monitoring_faults, files_that_are_truncated_cost_no_call_and_are_written_again)
{
    const char *directory = test_format("%s/records", test_scratch_dir());
    const char *trace = test_format("%s/trace.json", test_scratch_dir());

    setenv("WEFT_LOG_RECORDER", directory, 1);
    setenv("WEFT_LOG_TIMELINE", trace, 1);
    weft_comm *comm = start();
    make_calls(comm, 10);
    REQUIRE(test_run("truncate -s 0 %s/* %s", directory, trace).status == 0);
    make_calls(comm, 3000);
    AWAIT(recorded_calls(directory) == 3010);
    REQUIRE_OK(weft_comm_destroy(comm));
    CHECK(traced_events(trace) >= 3000);
}

TEST(monitoring_faults, the_status_page_cannot_be_truncated)
{
    weft_comm *comm = start();

    test_run("truncate -s 0 /proc/%d/fd/%d", getpid(), comm->status_page_fd);
    make_calls(comm, 10);
    REQUIRE_OK(weft_comm_destroy(comm));
}

static const char *mount_a_small_disk(void)
{
    const char *directory = test_format("%s/disk", test_scratch_dir());

    namespace_create(); /* which also gets the right to mount */
    REQUIRE(test_run("mkdir %s", directory).status == 0);
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", directory, "tmpfs", 0, "size=256k") != 0)
        test_skip("no file system can be mounted here");
    return directory;
}

TEST(monitoring_faults, a_full_disk_ends_no_job_and_leaves_the_timeline_valid)
{
    const char *disk = mount_a_small_disk();

    setenv("WEFT_LOG_RECORDER", disk, 1);
    for (int is_full_at_first = 0; is_full_at_first < 2; is_full_at_first++) {
        setenv("WEFT_LOG_TIMELINE", test_format("%s/trace%d.json", disk, is_full_at_first), 1);
        if (is_full_at_first)
            test_run("cat /dev/zero >%s/filler", disk);
        weft_comm *comm = start();
        make_calls(comm, 5000);
        REQUIRE_OK(weft_comm_destroy(comm));
    }
    CHECK(traced_events(test_format("%s/trace0.json", disk)) >= 2);
    CHECK(recorded_calls(disk) == 5000);
    CHECK_HAS(test_log(), "cannot write the timeline");
    CHECK_HAS(test_log(), "cannot keep a record");
}

/* So it is when a rank that shares the file is stopped while it writes. */
TEST(monitoring_faults, a_timeline_that_stays_locked_holds_up_no_call)
{
    const char *trace = test_write("trace.json", "");

    setenv("WEFT_LOG_TIMELINE", trace, 1);
    weft_comm *comm = start();
    int fd = open(trace, O_RDONLY);
    REQUIRE(fd >= 0 && flock(fd, LOCK_EX) == 0);
    alarm(30);
    make_calls(comm, 5000);
    REQUIRE_OK(weft_comm_destroy(comm));
    close(fd);
    AWAIT(traced_events(trace) == 5002);
}

TEST(monitoring_faults, a_timeline_that_a_killed_rank_left_cut_is_mended_by_the_next)
{
    const char *trace = test_format("%s/trace.json", test_scratch_dir());

    setenv("WEFT_LOG_TIMELINE", trace, 1);
    for (int round = 0; round < 2; round++) {
        weft_comm *comm = start();
        make_calls(comm, 10);
        REQUIRE_OK(weft_comm_destroy(comm));
        if (round == 0)
            REQUIRE(test_run("truncate -s -30 %s", trace).status == 0);
    }
    CHECK(traced_events(trace) == 2 * 12 - 1);
}

static void call_until_killed(struct rank *self)
{
    *(_Atomic pid_t *)self->argument = getpid();
    for (;;)
        make_calls(self->comm, 1000);
}

static void kill_soon(void *pid)
{
    AWAIT(*(_Atomic pid_t *)pid);
    weft_sleep(0.05);
    kill(*(_Atomic pid_t *)pid, SIGKILL);
}

TEST(monitoring_faults, a_rank_that_is_killed_amid_the_fastest_calls_leaves_a_whole_record)
{
    for (int round = 0; round < 10; round++) {
        const char *directory = test_format("%s/%d", test_scratch_dir(), round);
        setenv("WEFT_LOG_RECORDER", directory, 1);
        job_run((struct job){ .nranks = 1,
                              .run = call_until_killed,
                              .drive = kill_soon,
                              .argument = test_shared(sizeof(pid_t)),
                              .may_die = 1 });
        CHECK_HAS(test_run("$weft report %s", directory).out, "1 of them recorded here");
    }
}

static void exit_without_destroying(struct rank *self)
{
    make_calls(self->comm, 77);
    exit(EXIT_SUCCESS);
}

TEST(monitoring_faults, a_record_has_the_last_call_before_an_exit)
{
    setenv("WEFT_LOG_RECORDER", test_scratch_dir(), 1);
    job_run((struct job){ .nranks = 1, .run = exit_without_destroying });
    CHECK(recorded_calls(test_scratch_dir()) == 77);
}

TEST(monitoring_faults, a_dump_of_the_topology_past_the_limit_on_file_size_raises_no_signal)
{
    const char *dump = test_format("%s/dump.xml", test_scratch_dir());
    struct command_result result = test_run(
        "(ulimit -f 1; NCCL_TOPO_DUMP_FILE=%s $weft topo tests/topo/machines/mi300x.xml; echo "
        "ended with $?) 2>&1 | cat",
        dump);

    CHECK_HAS(result.out, "cannot write NCCL_TOPO_DUMP_FILE");
    CHECK_HAS(result.out, "ended with 0");
    CHECK(access(dump, F_OK) != 0);
}

/* The first release wrote them, in `weft perf all_reduce -n 2 -e 64` on x86-64. */
TEST(monitoring_faults, records_of_format_1_still_open)
{
    const char *directory = test_scratch_dir();

    REQUIRE(test_run("cp tests/engine/records/*.gz %s && gunzip %s/*.gz", directory, directory)
                .status == 0);
    struct command_result result = test_run("$weft report %s", directory);
    CHECK_HAS(result.out, "communicator d548d515d40db641, 2 ranks, 2 of them recorded here");
    CHECK_HAS(result.out, "these ranks ended in good order");
    CHECK_HAS(result.out, "in or after recv(count 48, uint8, peer 1)");
    CHECK(recorded_calls(directory) == 46);
}
