/* The weft command, run as a user would. */
#include <netinet/in.h>
#include <unistd.h>

#include "harness/job.h"
#include "json_text.h"

#define MPIRUN                                                                                     \
    "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo"

static json_object *parsed(struct command_result result, int status)
{
    json_object *json = json_tokener_parse(result.out);

    CHECKF(result.status == status, "exit status %d: %s", result.status, result.err);
    REQUIRE(json);
    return json;
}

static json_object *item_with(json_object *json, const char *list, const char *key,
                              const char *text)
{
    json_object *item;
    for (size_t i = 0; (item = item_of(json, list, i)); i++)
        if (strcmp(text_of(item, key), text) == 0)
            return item;
    return NULL;
}

TEST(cli, perf_prints_nccl_tests_columns)
{
    struct command_result result = test_run(
        "$weft perf alltoall -n 3 -b 1K -e 4K -f 2 -d half | awk '!/^#/ { print NF, $1, $2, $3, "
        "$4, $5, $9, $13 } /Out of/'");

    CHECKF(strcmp(result.out, "13 1020 170 half none -1 0 0\n13 2046 341 half none -1 0 0\n"
                              "13 4092 682 half none -1 0 0\n# Out of bounds values : 0 OK\n") == 0,
           "%s%s", result.out, result.err);
}

TEST(cli, perf_sweeps_every_collective_and_reports_json)
{
    for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        const struct trial_shape *shape = &trial_shapes[kind];
        json_object *json = parsed(test_run("$weft perf %s -n 4 -b 4K -e 8K -i 4K -d all -o all -r "
                                            "all -u 1 -m 2 -R %d --iters 1 --json",
                                            shape->name, kind % 2),
                                   0);
        size_t rows = (size_t)12 * (kind == TRIAL_BARRIER ? 1 : 2) * (shape->reduces ? 6 : 1) *
                      (shape->has_root ? 4 : 1);
        CHECK(item_of(json, "results", rows - 1) && !item_of(json, "results", rows));
        CHECK(strcmp(text_of(json, "wrong"), "0") == 0);
        json_object *timing = json_object_object_get(item_of(json, "results", 0), "out_of_place");
        if (kind == TRIAL_ALL_REDUCE) {
            double algbw = 4096 / real_of(timing, "time_us") / 1000;
            CHECK(abs((int)(1000 * real_of(timing, "algbw") / algbw) - 1000) <= 1);
            CHECK(abs((int)(1000 * real_of(timing, "busbw") / algbw) - 1500) <= 1);
        }
        json_object_put(json);
    }
}

TEST(cli, a_wrong_value_fails_perf)
{
    setenv("WEFT_COMPONENT_PATH", test_format("%s/tests/fixtures/faulty", test_build_dir()), 1);
    struct command_result result = test_run("$weft perf all_reduce -n 2 -b 1K -e 1K");

    CHECK(result.status == 1);
    CHECK_HAS(result.out, "FAILED");
}

/* Runs `deed` once both ranks are at work, with their process ids in $1 and $2. */
static struct command_result perf_after(const char *deed)
{
    return test_run("export WEFT_LOG_RECORDER=%s/records; $weft perf all_reduce -n 2 -b 1M -e 1M "
                    "-N 0 >/dev/null & "
                    "ranks() { $weft report $WEFT_LOG_RECORDER 2>&1 | awk '/not closed/ && $6 > 9 "
                    "{ print $3 }'; }; "
                    "until [ $# = 2 ]; do sleep 0.05; set -- $(ranks); done; "
                    "%s; wait $! || $weft report $WEFT_LOG_RECORDER",
                    test_scratch_dir(), deed);
}

TEST(cli, perf_lets_the_survivors_record_who_died)
{
    struct command_result result = perf_after("kill -KILL $2");

    CHECK_HAS(result.err, "rank 1 has died");
    CHECK_HAS(result.out, "lost     rank 1");
}

TEST(cli, perf_ends_a_survivor_that_does_not_end_itself)
{
    struct command_result result = perf_after("kill -STOP $1; kill -KILL $2");

    CHECK_HAS(result.err, "weft: rank 1 died: Killed");
    CHECK(test_count(result.out, "not closed") == 2);
}

TEST(cli, mistakes_get_status_2_and_a_remedy)
{
    static const struct {
        const char *arguments, *message;
    } rows[] = {
        { "", "usage: weft COMMAND" },
        { "pref", "no command \"pref\"" },
        { "perf", "takes one collective" },
        { "perf allreduc", "no collective \"allreduc\"" },
        { "perf reduce -n 0", "--ranks takes a whole number from 1" },
        { "perf reduce -n", "--ranks needs a value" },
        { "perf reduce -b 4X", "--minbytes takes a size" },
        { "perf reduce -b 2M -e 1M", "is above --maxbytes" },
        { "perf reduce -d fp32", "half, float, double" },
        { "perf reduce -r 2", "not one of the 2 ranks" },
        { "perf reduce -i 0", "would never reach" },
        { "perf reduce -Z", "no option -Z" },
        { "info --jsn", "not \"--jsn\"" },
        { "config check", "check FILE" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++) {
        struct command_result result = test_run("$weft %s", rows[i].arguments);
        CHECKF(result.status == 2 && !*result.out, "weft %s", rows[i].arguments);
        CHECK_HAS(result.err, rows[i].message);
    }
}

static int free_port(void)
{
    struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
    socklen_t length = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    REQUIRE(bind(fd, (struct sockaddr *)&address, length) == 0 &&
            getsockname(fd, (struct sockaddr *)&address, &length) == 0);
    close(fd);
    return ntohs(address.sin_port);
}

static void check_three_ranks(struct command_result result)
{
    json_object *json = parsed(result, 0);
    CHECK(real_of(json, "ranks") == 3 && strcmp(text_of(json, "wrong"), "0") == 0);
    json_object_put(json);
}

TEST(cli, perf_joins_the_ranks_that_torchrun_or_srun_would_start)
{
    const char *const variables[] = {
        test_format("RANK=$r WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 MASTER_PORT=%d", free_port() - 1),
        test_format("SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=3 SLURM_JOB_ID=%d SLURM_STEP_ID=0 "
                    "SLURM_STEP_NODELIST='127.0.0.[1-2,9],localhost'",
                    getpid()),
    };

    for (size_t i = 0; i < LENGTH(variables); i++)
        check_three_ranks(test_run("for r in 2 1 0; do %s $weft perf all_gather -e 1K --json & "
                                   "done; wait",
                                   variables[i]));
    CHECK_HAS(test_run("RANK=0 WORLD_SIZE=3 $weft perf barrier").err, "pass --rendezvous");
}

static void need_open_mpi(void)
{
    if (!strstr(test_run("mpirun --version").out, "Open MPI"))
        test_skip("Open MPI is not installed");
    setenv("ASAN_OPTIONS", "detect_leaks=0", 1); /* Open MPI has leaks of its own */
}

/* Three ranks of mpirun run @p script, unable to load the @p hidden libraries. */
static struct command_result run_hiding(const char *hidden, const char *script)
{
    need_open_mpi();
    if (test_run("grep -q PMIx_Init $weft").status != 0)
        test_skip("the command was built without PMIx's header");
    setenv("ASAN_OPTIONS", "detect_leaks=0:verify_asan_link_order=0", 1);
    return test_run(MPIRUN " -n 3 env LD_PRELOAD=%s/tests/fixtures/hide_library.so "
                           "HIDDEN_LIBRARIES='%s' sh -c '%s'",
                    test_build_dir(), hidden, script);
}

#define PERF "$weft perf all_reduce -e 1K --json"

TEST(cli, perf_joins_the_ranks_of_mpirun_by_pmix_or_else_by_its_library)
{
    check_three_ranks(run_hiding("libmpi.so.40", PERF));
    check_three_ranks(run_hiding("libpmix.so.2", PERF));

    struct command_result result = run_hiding("libmpi.so.40 libpmix.so.2", PERF);
    CHECK(result.status == 2);
    CHECK_HAS(result.err, "install libpmix");
    CHECK(test_run("ldd $weft %s/lib/libweft.so | grep -c pmix", test_build_dir()).status == 1);
}

/* Here mpirun stands in for the PMIx server of srun, and there is no host list to go by. */
#define AS_SRUN                                                                                    \
    "unset OMPI_COMM_WORLD_RANK; export SLURM_PROCID=$PMIX_RANK SLURM_STEP_NUM_TASKS=3; "

TEST(cli, perf_joins_the_ranks_of_srun_by_pmix_twice_in_one_step)
{
    check_three_ranks(run_hiding("libmpi.so.40", AS_SRUN PERF " >/dev/null && " PERF));

    struct command_result result =
        run_hiding("libmpi.so.40", AS_SRUN "WEFT_SOCKET_IFNAME=absent " PERF "; true");
    CHECK_HAS(result.err, "rank 0 could not make the job's id");
}

TEST(cli, the_benchmark_makes_its_communicator_from_mpi_and_checks_both_libraries)
{
    need_open_mpi();
    if (access(test_format("%s/bin/versus-mpi", test_build_dir()), X_OK) != 0)
        test_skip("the benchmark was not built, for want of Open MPI's headers");
    struct command_result result =
        test_run(MPIRUN " -n 2 %s/bin/versus-mpi --min 4194304 --max 4194304", test_build_dir());
    CHECKF(result.status == 0, "%s", result.err);
    CHECK_HAS(result.out, "\n0 wrong values");
}

TEST(cli, info_gives_states_reasons_values_and_origins)
{
    setenv("WEFT_COMPONENT_PATH", test_format("%s/tests/fixtures/other_abi", test_build_dir()), 1);
    setenv("WEFT_COLL", "^dda", 1);
    setenv("NCCL_HOSTID", "\"a\\\n\033[2J", 1);
    json_object *json = parsed(test_run("$weft info --json"), 0);

    CHECK_HAS(text_of(item_with(json, "components", "name", "vendor"), "reason"), "ABI 99");
    CHECK_HAS(text_of(item_with(json, "components", "name", "dda"), "state"), "excluded");
    CHECK(real_of(item_with(json, "components", "name", "shm"), "priority") == 100);
    json_object *host_id = item_with(json, "parameters", "key", "host_id");
    const char *given = getenv("NCCL_HOSTID");
    CHECK(given && strcmp(text_of(host_id, "value"), given) == 0);
    CHECK_HAS(text_of(host_id, "place"), "NCCL_HOSTID");
    json_object_put(json);

    struct command_result text = test_run("WEFT_NET=vendor $weft info");
    CHECK(text.status == 1 && !strchr(text.out, '\033'));
    CHECK_HAS(text.out, "A job would not start: net.select (WEFT_NET) asks for \"vendor\"");
}

TEST(cli, config_checks_files_and_prints_the_schema)
{
    const char *good = test_write("good.json", "{\"net\": {\"select\": [\"shm\", \"warp\"]}}");
    struct command_result result = test_run("$weft config check %s", good);
    CHECK(result.status == 0);
    CHECK_HAS(result.out, "good.json: ok");
    CHECK_HAS(result.err, "on this machine, net.select");

    result = test_run("$weft config check %s %s", test_write("bad.json", "{\"lg\": {}}"), good);
    CHECK(result.status == 1);
    CHECK_HAS(result.err, "bad.json:1: unknown key \"lg\"");

    json_object *schema = parsed(test_run("$weft config schema"), 0);
    json_object *found = NULL;
    json_pointer_get(schema, "/properties/engine/properties/lanes", &found);
    CHECK(real_of(found, "maximum") == 16 && number_of(found, "default") == 4);
    CHECK(json_pointer_get(schema,
                           "/properties/coll/properties/dda/properties/limits/"
                           "additionalProperties/properties/alltoall",
                           &found) == 0);
    json_object_put(schema);
}

TEST(cli, a_moved_tree_finds_its_components_and_its_system_file)
{
    const char *tree = test_format("%s/moved tree", test_scratch_dir());

    REQUIRE(test_run("mkdir -p '%s/etc/weft' && cp -r %s/bin %s/lib '%s' && echo '{\"host_id\": "
                     "\"site\", \"engine\": {\"lanes\": 9}}' > '%s/etc/weft/config.json'",
                     tree, test_build_dir(), test_build_dir(), tree, tree)
                .status == 0);
    setenv("WEFT_CONFIG", test_write("user.json", "{\"engine\": {\"lanes\": 2}}"), 1);
    json_object *json = parsed(test_run("'%s/bin/weft' info --json", tree), 0);
    CHECK_HAS(text_of(item_with(json, "components", "name", "tcp"), "path"), tree);
    CHECK_HAS(text_of(item_with(json, "parameters", "key", "host_id"), "origin"), "system file");
    CHECK(real_of(item_with(json, "parameters", "key", "engine.lanes"), "value") == 2);
    json_object_put(json);
}
