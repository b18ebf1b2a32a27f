/* MPI programs under `weft run --mpi`. */
#include <unistd.h>

#include "harness/harness.h"

/* Without single copies, a long message needs its receiver's help, as it does on most networks. */
static struct command_result run_job(const char *options, const char *arguments)
{
    const char *program = test_format("%s/tests/mpi-program", test_build_dir());

    if (access(program, X_OK) != 0)
        test_skip("this build lacks the Open MPI component");
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0", 1);
    struct command_result result =
        test_run("NCCL_DEBUG=INFO $weft run --mpi -- mpirun --allow-run-as-root --oversubscribe -n "
                 "3 --mca btl self,vader --mca oob_tcp_if_include lo --mca "
                 "btl_vader_single_copy_mechanism none %s %s %s",
                 options, program, arguments);
    CHECKF(result.status == 0, "%s%s", result.out, result.err);
    return result;
}

TEST(open_mpi, every_collective_gives_what_open_mpis_own_does)
{
    const char *at_once = "--mca coll_weft_start_after 0";

    CHECK_HAS(run_job(at_once, "").err, "rank 2 of 3 is ready");
    CHECK_HAS(run_job(test_format("%s -x WEFT_COLL=plan", at_once), "").err,
              "sends to rank 1 over shm");
}

TEST(open_mpi, a_communicator_is_taken_over_only_once_it_has_had_some_use)
{
    CHECK(!strstr(run_job("", "1000").err, "is ready"));
    CHECK_HAS(run_job("", "1001").err, "rank 2 of 3 is ready");
}

TEST(open_mpi, if_weft_cannot_start_it_says_why_and_the_job_goes_on)
{
    CHECK_HAS(run_job("-x WEFT_COLL=absent", "1100").err, "Open MPI keeps the collectives");
}
