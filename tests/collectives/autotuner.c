/* The copy modes that dda's autotuner chooses on the host, given what each costs. */
#include "dda/host/tuning.h"
#include "harness/harness.h"

#define BOTH (DDA_COPY_STAGED | DDA_COPY_CACHED)

/* A machine on which a choice takes effect one call later, as it does between ranks. */
struct machine {
    double cost[DDA_COPY_MODES];
    unsigned open;
    double cold;     /* the factor on the first call after a change of mode */
    int stall_every; /* calls, of which one takes a hundred times as long */

    struct dda_timings timings;
    unsigned mode, previous;
    int calls_in[DDA_COPY_MODES]; /* during the latest run */
};

static void run_calls(struct machine *machine, int calls)
{
    memset(machine->calls_in, 0, sizeof(machine->calls_in));
    for (int i = 1; i <= calls; i++) {
        unsigned next = dda_autotuner_choose(&machine->timings, machine->open);
        double cost = machine->cost[machine->mode];
        cost *= machine->cold && machine->mode != machine->previous ? machine->cold : 1;
        cost *= machine->stall_every && i % machine->stall_every == 0 ? 100 : 1;
        dda_autotuner_record(&machine->timings, machine->mode, cost);
        machine->calls_in[machine->mode]++;
        machine->previous = machine->mode;
        machine->mode = next;
    }
}

TEST(autotuner, settles_on_the_fastest_open_mode)
{
    static const struct {
        const char *name;
        struct machine machine;
        unsigned best;
    } rows[] = {
        { "the first", { .cost = { 1, 2, 2, 2 }, BOTH }, 0 },
        { "staged", { .cost = { 2, 1, 2, 2 }, BOTH }, DDA_COPY_STAGED },
        { "cached", { .cost = { 2, 2, 1, 2 }, BOTH }, DDA_COPY_CACHED },
        { "both, by a little", { .cost = { 1.02, 1.02, 1.02, 1 }, BOTH }, BOTH },
        { "staging is closed", { .cost = { 3, 1, 2, 1 }, DDA_COPY_CACHED }, DDA_COPY_CACHED },
        { "caching is closed", { .cost = { 3, 2, 1, 1 }, DDA_COPY_STAGED }, DDA_COPY_STAGED },
        { "all are closed", { .cost = { 3, 1, 1, 1 }, 0 }, 0 },
        { "cold caches", { .cost = { 1.2, 1.2, 1, 1.2 }, BOTH, .cold = 3 }, DDA_COPY_CACHED },
        { "stalls", { .cost = { 2, 1, 2, 2 }, BOTH, .stall_every = 3 }, DDA_COPY_STAGED },
    };

    for (size_t i = 0; i < LENGTH(rows); i++) {
        struct machine machine = rows[i].machine;
        run_calls(&machine, 10);
        CHECKF(machine.mode == rows[i].best, "%s: mode %u after 10 calls", rows[i].name,
               machine.mode);
        run_calls(&machine, 10000);
        CHECKF(machine.calls_in[rows[i].best] >= 9900, "%s: only %d of 10000 calls", rows[i].name,
               machine.calls_in[rows[i].best]);
        for (unsigned mode = 0; mode < DDA_COPY_MODES; mode++)
            CHECKF(!machine.calls_in[mode] == !!(mode & ~machine.open), "%s: %d calls in mode %u",
                   rows[i].name, machine.calls_in[mode], mode);
    }
}

TEST(autotuner, puts_off_trying_to_stage_what_is_longer_than_a_size_at_which_that_lost)
{
    for (int staging_wins = 0; staging_wins < 2; staging_wins++) {
        struct dda_autotuner tuner = { 0 };
        struct dda_size_bucket *shorter = dda_autotuner_bucket(&tuner, WEFT_ALL_GATHER, 2, 1 << 18);
        struct dda_size_bucket *longer = dda_autotuner_bucket(&tuner, WEFT_ALL_GATHER, 2, 1 << 20);
        struct machine machine = { .cost = { 2, staging_wins ? 1 : 3 }, DDA_COPY_STAGED };

        run_calls(&machine, 10);
        shorter->timings[false] = machine.timings;
        dda_autotuner_learn_from_smaller(longer, 1 << 20, DDA_COPY_STAGED);
        machine = (struct machine){ .cost = { 2, 1 }, DDA_COPY_STAGED };
        machine.timings = longer->timings[false];
        run_calls(&machine, 30);
        CHECK((machine.calls_in[DDA_COPY_STAGED] > 0) == staging_wins);
        run_calls(&machine, 10);
        CHECK(machine.mode == DDA_COPY_STAGED);
    }
}

TEST(autotuner, follows_a_machine_that_changes)
{
    struct machine machine = { .cost = { 1, 2, 2, 2 }, BOTH };

    run_calls(&machine, 100000);
    machine.cost[BOTH] = 0.8;
    run_calls(&machine, 2100);
    run_calls(&machine, 1000);
    CHECKF(machine.calls_in[BOTH] >= 990, "a mode that became faster is not found");

    /* Its good time is remembered, but fades. */
    machine.cost[BOTH] = 4;
    run_calls(&machine, 8000);
    run_calls(&machine, 1000);
    CHECKF(machine.calls_in[0] >= 990, "a mode that became slower keeps its lead");
}

TEST(autotuner, keeps_collectives_and_powers_of_two_apart)
{
    static struct dda_autotuner tuner;
    const struct dda_size_bucket *bucket = dda_autotuner_bucket(&tuner, WEFT_ALL_REDUCE, 3, 65536);

    CHECK(bucket && dda_autotuner_bucket(&tuner, WEFT_ALL_REDUCE, 3, 131071) == bucket);
    CHECK(dda_autotuner_bucket(&tuner, WEFT_ALL_REDUCE, 3, 131072) != bucket);
    CHECK(dda_autotuner_bucket(&tuner, WEFT_ALL_REDUCE, 3, 65535) != bucket);
    CHECK(dda_autotuner_bucket(&tuner, WEFT_ALL_TO_ALL, 3, 65536) != bucket);
    CHECK(dda_autotuner_bucket(&tuner, WEFT_ALL_TO_ALL, 3, SIZE_MAX) ==
          &tuner.buckets[WEFT_ALL_TO_ALL][DDA_SIZE_BUCKETS - 1]);
    CHECK(!dda_autotuner_bucket(&tuner, WEFT_BROADCAST, 3, 65536));
    CHECK(dda_autotuner_bucket(&tuner, WEFT_BROADCAST, 2, 65536));
    CHECK(!dda_autotuner_bucket(&tuner, WEFT_REDUCE, 3, 65536));
    CHECK(dda_autotuner_bucket(&tuner, WEFT_REDUCE, 2, 65536));
    CHECK(!dda_autotuner_bucket(&tuner, WEFT_ALL_TO_ALLV, 3, 65536));
}

TEST(autotuner, an_uneven_call_of_equal_blocks_is_tuned_as_its_even_twin)
{
    const struct weft_layout layout = { .nranks = 3 };
    const size_t equal[] = { 5, 5, 5 }, unequal[] = { 5, 5, 4 };
    struct weft_call call = { .collective = WEFT_ALL_TO_ALLV,
                              .send_counts = equal,
                              .recv_counts = equal };
    struct dda_host host = { .peers.layout = &layout, .call = &call };

    CHECK(tuned_as(&host) == WEFT_ALL_TO_ALL);
    call.collective = WEFT_ALL_GATHERV;
    CHECK(tuned_as(&host) == WEFT_ALL_GATHER);
    call.recv_counts = unequal;
    CHECK(tuned_as(&host) == WEFT_ALL_GATHERV);
}

static long reads_with(const char *variables, const char *collective)
{
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);
    struct command_result result =
        test_run("LD_PRELOAD=%s/tests/fixtures/slow_readv.so %s $weft perf %s -n 2 -b 128K "
                 "-e 128K --iters 200",
                 test_build_dir(), variables, collective);

    if (strstr(result.err, "cannot read each other's memory"))
        test_skip("process_vm_readv is forbidden here");
    CHECKF(result.status == 0, "%s%s", result.out, result.err);
    return (long)test_count(result.err, "readv\n");
}

TEST(autotuner, a_job_turns_to_staging_where_the_kernel_copies_slowly)
{
    long fixed = reads_with("WEFT_COLL_DDA_ADAPT=false", "all_gather");
    long tuned = reads_with("READV_DELAY_US=50000", "all_gather");

    CHECKF(fixed >= 800 && tuned > 0 && tuned < fixed / 8, "%ld reads, and %ld untuned", tuned,
           fixed);
}

TEST(autotuner, a_broadcast_to_one_reader_tries_the_kernels_copy_too)
{
    long fixed = reads_with("WEFT_COLL_DDA_ADAPT=false", "broadcast");
    long tuned = reads_with("READV_DELAY_US=50000", "broadcast");

    CHECKF(fixed >= 400 && tuned > 0 && tuned < fixed / 8, "%ld reads, and %ld untuned", tuned,
           fixed);
}
