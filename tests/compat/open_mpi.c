/* MPI programs under `weft run --mpi`. */
#include <stdlib.h>
#include <unistd.h>

#include "harness/harness.h"

#define AT_ONCE "--mca coll_weft_start_after 0 "
#define NEVER_WITHDRAW "--mca coll_weft_patience_us 100000000 "

struct mpi_job {
    const char *command; /* a program of tests/clients without its prefix, and its arguments */
    const char *options; /* of mpirun; may be NULL */
    int nranks;          /* 3 unless given */
    bool without_weft;
};

static void need_the_component(void)
{
    if (access(test_format("%s/tests/mpi-program", test_build_dir()), X_OK) != 0)
        test_skip("this build lacks the Open MPI component");
}

static bool is_open_mpi_5(void)
{
    return strstr(test_run("mpirun --allow-run-as-root --version").out, "(Open MPI) 5.");
}

/* Without single copies, a long message needs its receiver's help, as it does on most networks. */
static struct command_result run_job(struct mpi_job job)
{
    need_the_component();
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0", 1);
    /* Open MPI 5 will not start on loopback alone, but on one host its launcher has no peer. */
    const char *network = is_open_mpi_5() ? "" : "--mca oob_tcp_if_include lo";
    struct command_result result =
        test_run("NCCL_DEBUG=VERSION %s mpirun --allow-run-as-root --oversubscribe -n %d %s --mca "
                 "btl self,vader --mca btl_vader_single_copy_mechanism none --mca coll_weft_report "
                 "1 %s %s/tests/mpi-%s",
                 job.without_weft ? "" : "$weft run --mpi --", job.nranks ? job.nranks : 3, network,
                 job.options ? job.options : "", test_build_dir(), job.command);
    CHECKF(result.status == 0, "%s %s: %s%s", job.options ? job.options : "", job.command,
           result.out, result.err);
    return result;
}

/** Run one of tests/clients/mpi_scenarios.c on three ranks, and give its log. */
static const char *run_scenario(const char *name, const char *options)
{
    return run_job((struct mpi_job){ .command = test_format("scenarios %s", name), options }).err;
}

/** On the first rank that says. */
static long calls_served(const char *log)
{
    const char *report = strstr(log, "Weft served ");

    return report ? strtol(report + strlen("Weft served "), NULL, 10) : -1;
}

static size_t groups_started(const char *log)
{
    return test_count(log, "rank 0 of 3 is ready");
}

static bool open_mpi_has(const char *component)
{
    return test_run("ompi_info | grep -q 'MCA %s '", component).status == 0;
}

TEST(open_mpi, every_collective_gives_what_open_mpis_own_does)
{
    const char *log = run_job((struct mpi_job){ .command = "program", AT_ONCE NEVER_WITHDRAW }).err;

    CHECK(calls_served(log) > 300 && !strstr(log, "differ"));
    CHECK_HAS(run_job((struct mpi_job){ .command = "program",
                                        AT_ONCE "-x WEFT_COLL=plan -x NCCL_DEBUG=INFO" })
                  .err,
              "sends to rank 1 over shm");
}

TEST(open_mpi, a_communicator_is_taken_over_only_once_it_has_had_some_use)
{
    CHECK(groups_started(run_job((struct mpi_job){ .command = "program 1000" }).err) == 0);
    CHECK(calls_served(run_job((struct mpi_job){ .command = "program 1001" }).err) == 1);
}

TEST(open_mpi, broadcasts_alone_bring_a_takeover_but_those_that_can_overlap_stay_with_open_mpi)
{
    CHECK(calls_served(run_scenario("broadcasts", NEVER_WITHDRAW)) == 50);
}

TEST(open_mpi, if_weft_cannot_start_it_says_why_and_the_job_goes_on)
{
    CHECK_HAS(run_scenario("sums", "-x WEFT_COLL=absent"), "Open MPI keeps the collectives");
}

TEST(open_mpi, the_network_that_a_site_names_for_its_gpus_does_not_matter)
{
    CHECK(calls_served(run_scenario("sums", "-x NCCL_NET=absent -x NCCL_SOCKET_IFNAME=absent")) ==
          100);
}

TEST(open_mpi, a_component_that_builds_one_collective_from_others_does_not_reenter_weft)
{
    CHECK_HAS(run_scenario("sums", "--mca coll ^tuned"), "Weft served 100 of 1100 calls");
}

TEST(open_mpi, the_takeover_sends_nothing_that_the_program_can_receive)
{
    CHECK(calls_served(run_scenario("open_receive", NULL)) == 100);
}

TEST(open_mpi, a_call_that_only_some_ranks_skip_leaves_them_in_step)
{
    CHECK(calls_served(run_scenario("empty_calls", NULL)) == 1100);
}

/* On more ranks, Open MPI by itself hangs in that broadcast. */
TEST(open_mpi, short_data_may_go_into_longer_buffers_before_and_after_the_takeover)
{
    const char *log =
        run_job(
            (struct mpi_job){ .command = "scenarios long_buffers", NEVER_WITHDRAW, .nranks = 2 })
            .err;

    CHECK(calls_served(log) > 5000);
    CHECK_HAS(log, "differ in the lengths of a bcast");
}

TEST(open_mpi, ranks_that_disagree_get_an_error_and_other_communicators_go_on)
{
    CHECK_HAS(run_scenario("different_counts", NULL), "ranks differ in the count");
}

TEST(open_mpi, a_rank_may_run_ahead_wherever_open_mpi_lets_it)
{
    CHECK(calls_served(run_scenario("running_ahead", NULL)) == 2000);
    CHECK(calls_served(run_scenario("broadcasts_in_different_orders", NULL)) > 1000);
}

TEST(open_mpi, rounding_does_not_depend_on_which_rank_is_late)
{
    struct command_result prompt =
        run_job((struct mpi_job){ .command = "scenarios rounded_sums", "" });
    struct command_result late =
        run_job((struct mpi_job){ .command = "scenarios rounded_sums", "-x LATE_RANK=1" });

    CHECK(calls_served(prompt.err) > 0 && calls_served(late.err) > 0);
    CHECK_HAS(late.out, prompt.out);
}

TEST(open_mpi, threads_may_use_two_communicators_of_a_group_in_different_orders)
{
    CHECK(calls_served(run_scenario("threads", NULL)) >= 1380);
    CHECK(calls_served(run_scenario("threads", "--mca coll_weft_max_groups 1")) > 1000);
}

TEST(open_mpi, a_waiting_rank_keeps_serving_its_window)
{
    CHECK(calls_served(run_scenario("window_updates", "--mca osc ^ucx")) > 100);
}

TEST(open_mpi, a_waiting_rank_says_whom_it_waits_for)
{
    CHECK_HAS(run_scenario("late_rank", "-x WEFT_WAIT_WARNING=0.6"), "for rank 1, which is behind");
}

TEST(open_mpi, hundreds_of_communicators_stay_within_the_budget)
{
    const char *log =
        run_job((struct mpi_job){ .command = "scenarios many_communicators", AT_ONCE, .nranks = 4 })
            .err;

    CHECK(calls_served(log) >= 250L * 20);
    CHECK_HAS(log, "raise coll_weft_max_groups");
}

TEST(open_mpi, the_last_descriptors_are_left_to_the_program)
{
    CHECK_HAS(run_scenario("few_descriptors", NULL), "raise ulimit -n");
}

TEST(open_mpi, short_lived_duplicates_start_weft_once_or_not_at_all)
{
    const char *log = run_scenario("duplicates_used_a_little", NULL);

    CHECK(groups_started(log) == 1 && calls_served(log) == 20L * 85);
    CHECK(groups_started(run_scenario("duplicates_used_once", NULL)) == 0);
}

TEST(open_mpi, an_unused_group_makes_room_only_for_a_busy_one)
{
    const char *options = "--mca coll_weft_max_groups 1 --mca coll_weft_start_after";

    CHECK(groups_started(run_scenario("one_group_after_another", test_format("%s 1", options))) ==
          3);
    CHECK(groups_started(run_scenario("one_group_after_another", test_format("%s 99", options))) ==
          1);
}

static const char *with_a_gpu_driver(void)
{
    const char *driver = test_format("%s/libcuda.so.1", test_scratch_dir());

    REQUIRE(symlink(test_format("%s/tests/doubles/libgpu.so", test_build_dir()), driver) == 0);
    return test_format("-x LD_LIBRARY_PATH=%s -x LD_PRELOAD=%s", test_scratch_dir(), driver);
}

TEST(open_mpi, a_call_with_a_buffer_on_one_ranks_gpu_stays_with_open_mpi)
{
    need_the_component();
    if (!is_open_mpi_5())
        test_skip("a GPU can be pretended only under Open MPI 5");
    CHECK_HAS(run_scenario("gpu_buffers", NULL), "Weft served 110 of 1210 calls");
    CHECK_HAS(run_scenario("gpu_buffers", test_format("-x WEFT_COLL=plan %s", with_a_gpu_driver())),
              "Weft served 110 of 1210 calls");
}

TEST(open_mpi, weft_stays_out_where_ucx_may_get_gpu_buffers_unseen)
{
    const char *over_ucx = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x "
                           "UCX_TLS=self,sm";

    need_the_component();
    if (!open_mpi_has("pml: ucx"))
        test_skip("this Open MPI lacks UCX");
    CHECK(calls_served(run_scenario("running_ahead", over_ucx)) == 2000);
    CHECK_HAS(run_scenario("sums", test_format("%s %s", over_ucx, with_a_gpu_driver())),
              "UCX may be given buffers on a GPU");
}

TEST(open_mpi, make_leaves_the_component_out_beside_an_unknown_series)
{
    const char *scratch = test_scratch_dir();

    need_the_component();
    test_write("mpi.h", "#include_next <mpi.h>\n"
                        "#undef OMPI_MAJOR_VERSION\n"
                        "#define OMPI_MAJOR_VERSION 6\n");
    const char *mpicc = test_write(
        "mpicc", test_format("[ $1 != --showme:incdirs ] || printf '%s '; mpicc $1\n", scratch));
    struct command_result result =
        test_run("MAKEFLAGS= make -n BUILD=%s/build MPICC='sh %s' all", scratch, mpicc);

    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, "Leaving out the Open MPI component");
    CHECK(!strstr(result.out, "mca_coll_weft"));
}

static void on_128_ranks(const void *unused)
{
    (void)unused;
    CHECK(calls_served(
              run_job((struct mpi_job){ .command = "scenarios sums", .nranks = 128 }).err) == 100);
}

/* Random programs */

static const struct foundation {
    const char *name;
    const char *component; /* that it needs */
    const char *options;
    bool runs_always;
} foundations[] = {
    { "tuned", "coll: tuned", "", true },
    { "basic", "coll: basic", "--mca coll ^tuned", true },
    { "sm", "coll: sm", "--mca coll_sm_priority 90", false },
    { "adapt", "coll: adapt", "--mca coll_adapt_priority 90", false },
    { "han", "coll: han", "--mca coll_han_priority 90", false },
    { "sync", "coll: sync", "--mca coll_sync_barrier_before 7", false },
    { "monitoring", "coll: monitoring", "--mca pml_monitoring_enable 1", false },
};

/* Odd seeds have threads. Every other pair starts Weft at once, and the rest soon. */
static void compare_random_programs(const void *argument)
{
    const struct foundation *foundation = argument;
    long first = getenv("SEED") ? strtol(getenv("SEED"), NULL, 10) : foundation - foundations;
    /* Open MPI is slow to make communicators when threads outnumber cores. */
    const char *threaded = getenv("TEST_LARGE") ? "2 500 1500" : "2 20 600";
    long rounds = getenv("MPI_ROUNDS") ? strtol(getenv("MPI_ROUNDS"), NULL, 10) : 1;

    need_the_component();
    if (!open_mpi_has(foundation->component))
        test_skip("this Open MPI lacks that component");
    for (long seed = first; seed < first + rounds; seed++) {
        const char *program =
            test_format("random %ld %s", seed, seed % 2 ? threaded : "1 500 4000");
        int nranks = 4 - (int)(seed % 3);
        struct command_result expected = run_job((struct mpi_job){
            .command = program, foundation->options, nranks, .without_weft = true });
        struct command_result result =
            run_job((struct mpi_job){ .command = test_format("%s lopsided", program),
                                      test_format("%s --mca coll_weft_start_after %d",
                                                  foundation->options, seed / 2 % 2 ? 0 : 20),
                                      nranks });
        CHECKF(*expected.out && strcmp(result.out, expected.out) == 0, "SEED=%ld", seed);
        CHECKF(calls_served(result.err) > 100, "SEED=%ld: %ld", seed, calls_served(result.err));
    }
}

__attribute__((constructor)) static void add_longer_tests(void)
{
    bool is_large = getenv("TEST_LARGE");

    if (is_large)
        test_add("open_mpi", "128_ranks_on_one_host_need_no_option", on_128_ranks, NULL);
    for (const struct foundation *each = foundations; each < foundations + LENGTH(foundations);
         each++)
        if (each->runs_always || is_large)
            test_add("open_mpi", test_format("random_programs_give_the_same_over_%s", each->name),
                     compare_random_programs, each);
}
