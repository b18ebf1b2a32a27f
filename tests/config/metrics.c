/* The labels that tell hosts and jobs apart, and the alert rules that are built on them. */
#include <unistd.h>

#include "base/system.h"
#include "harness/job.h"

static const char *own_metrics(void)
{
    return test_run("$weft status %d --prometheus", getpid()).out;
}

static void expect_labels(struct rank *self)
{
    CHECK_HAS(own_metrics(), test_format("\nweft_up{host=\"%s\",%scommunicator=", weft_host_name(),
                                         (const char *)self->argument));
}

TEST(metrics, every_series_names_its_host_and_the_schedulers_job)
{
    /* Each row adds a variable that outranks those before it. */
    static const struct {
        const char *variable, *value, *label;
    } rows[] = {
        { "TORCHELASTIC_RUN_ID", "none", "" },
        { "PMIX_NAMESPACE", "prterun-a-1@1", "job_id=\"prterun-a-1@1\"," },
        { "SLURM_JOB_ID", "4711", "job_id=\"4711\"," },
        { "WEFT_JOB_ID", "a \"run\"", "job_id=\"a \\\"run\\\"\"," },
    };

    for (const char *const *name = (const char *const[]){ "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
                                                          "PMIX_NAMESPACE", NULL };
         *name; name++)
        unsetenv(*name);
    for (size_t i = 0; i < LENGTH(rows); i++) {
        setenv(rows[i].variable, rows[i].value, 1);
        job_run((struct job){ .nranks = 1, .run = expect_labels, .argument = rows[i].label });
    }
}

static void stall_rank_0(struct rank *self)
{
    _Atomic pid_t *waiter = (_Atomic pid_t *)self->argument;

    if (self->rank == 0) {
        *waiter = getpid();
    } else {
        AWAIT(
            *waiter &&
            test_run("$weft status %d --prometheus | grep '^weft_stalled.* 1$'", *waiter).status ==
                0);
        CHECK(
            test_run("$weft status %d --prometheus | grep '^weft_stalled.* 0$'", getpid()).status ==
            0);
    }
    REQUIRE_OK(weft_barrier(self->comm, NULL));
}

TEST(metrics, a_rank_that_waits_shows_as_stalled)
{
    job_run(
        (struct job){ .nranks = 2, .run = stall_rank_0, .argument = test_shared(sizeof(pid_t)) });
}

TEST(metrics, the_alert_rules_use_real_metrics_and_fire_on_their_faults)
{
    struct command_result unknown =
        test_run("grep -o 'weft_[a-z_]*' config/alerts.yml | sort -u | while read -r name; do "
                 "grep -q \"^# TYPE $name \" %s || echo $name; done",
                 test_write("metrics", own_metrics()));
    CHECKF(!*unknown.out && !*unknown.err, "%s%s", unknown.out, unknown.err);

    struct command_result result =
        test_run("promtool check rules --lint-fatal config/alerts.yml && "
                 "promtool test rules tests/config/alerts-test.yml");
    if (result.status == 127)
        test_skip("promtool is not installed; it is in Debian's package prometheus");
    CHECKF(result.status == 0, "%s%s", result.out, result.err);
}
