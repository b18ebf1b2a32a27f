/* What an operator can find out of a job, during it and after it. */
#include <signal.h>

#include "base/clock.h"
#include "diagnosis/status_page.h"
#include "harness/cluster.h"
#include "harness/side_by_side.h"
#include "json_text.h"

#define LATE_RANK 2

struct scene {
    _Atomic pid_t pids[4];
    _Atomic int steps;
    _Atomic bool is_over;
    const char *settings;
};

static json_object *first_communicator(struct command_result result)
{
    json_object *comm = item_of(json_tokener_parse(result.out), "communicators", 0);

    if (!CHECKF(comm, "%s%s", result.out, result.err))
        test_stop();
    return comm;
}

static void step_with_one_late(struct rank *self)
{
    struct scene *scene = (struct scene *)self->argument;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    static int data[20000];

    config.name = "a \"job\"\\\n\xff";
    config.settings = scene->settings;
    REQUIRE_OK(
        weft_comm_init_rank_config(&self->comm, self->nranks, self->id, self->rank, &config));
    scene->pids[self->rank] = getpid();
    for (*data = 0; !*data; scene->steps += self->rank == 0) {
        if (self->rank == LATE_RANK)
            weft_sleep(0.2);
        *data = scene->is_over;
        REQUIRE_OK(
            weft_all_reduce(data, data, LENGTH(data), WEFT_INT32, WEFT_MAX, self->comm, NULL));
    }
}

static void check_metrics(const char *arguments)
{
    const char *text = test_run("$weft status %s --prometheus", arguments).out;
    struct command_result checked = test_run("promtool check metrics <%s",
                                             test_write(test_format("metrics-%d", getpid()), text));

    CHECK_HAS(text, "name=\"a \\\"job\\\"\\\\\\n?\",rank=\"1\",call=\"all_reduce\",le=\"+Inf\"}");
    CHECK_HAS(text, "weft_wait_seconds_total{");
    if (checked.status == 127)
        test_skip("promtool is not installed; it is in Debian's package prometheus");
    CHECKF(checked.status == 0, "%s%s", checked.out, checked.err);
}

static double seconds_of_the_latest(json_object *job)
{
    return json_object_get_double(json_object_object_get(item_of(job, "late", 0), "seconds"));
}

static void look_at_the_job(void *argument)
{
    struct scene *scene = argument;

    while (scene->steps < 8)
        weft_sleep(0.05);
    if (!scene->settings)
        cluster_enter(1);
    int asked = scene->pids[1];
    /* On a busy machine all ranks wait now and then, so it takes longer for one to stand out. */
    while (seconds_of_the_latest(
               first_communicator(test_run("$weft status %d --job --json", asked))) < 2)
        weft_sleep(0.2);
    CHECK_HAS(test_run("$weft status").out, test_format("%8d      3      4", scene->pids[3]));
    const char *shown = test_run("$weft status %d --job", asked).out;
    CHECK_HAS(shown, test_format("4 ranks\n  rank 2 (process %d on ", scene->pids[LATE_RANK]));
    if (!scene->settings)
        CHECK_HAS(shown, "eth1         up");

    json_object *job = first_communicator(test_run("$weft status %d --job --json", asked));
    CHECK(number_of(item_of(job, "late", 0), "rank") == LATE_RANK &&
          length_of(job, "members") == 4);
    json_object *counters = item_of(item_of(job, "members", 3), "counters", 0);
    CHECK(number_of(counters, "calls") >= 8 && number_of(counters, "bytes") % 80000 == 0);

    kill(scene->pids[3], SIGSTOP);
    job = first_communicator(test_run("$weft status %d --job --json", asked));
    kill(scene->pids[3], SIGCONT);
    CHECK_HAS(text_of(item_of(job, "members", 3), "state"), "stopped");
    check_metrics(test_format("%d --job", asked));
    check_metrics("");
    scene->is_over = true;
}

static void watch_a_late_rank(size_t row)
{
    static const char *const settings[] = { NULL, "{}",
                                            "{'coll': {'select': 'plan'}, 'algorithms': 'ring'}" };
    struct scene *scene = test_shared(sizeof(*scene));

    scene->settings = settings[row];
    if (!scene->settings)
        cluster_create(2, 2);
    job_run((struct job){ .nranks = 4,
                          .prepare = scene->settings ? NULL : cluster_place_rank,
                          .run = step_with_one_late,
                          .drive = look_at_the_job,
                          .argument = scene,
                          .creates_itself = true });
}

TEST(monitoring, status_of_any_rank_pins_the_late_one_and_feeds_prometheus)
{
    run_side_by_side(3, watch_a_late_rank);
    CHECK(test_run("$weft status --job").status == 2);
    CHECK(test_run("$weft status --json --prometheus").status == 2);
}

enum ending {
    ONE_IS_KILLED,
    ALL_ARE_KILLED, /* as a scheduler does with a job that hangs */
    ALL_FINISH,
};

struct recording {
    struct scene scene;
    enum ending ending;
};

static void be_recorded(struct rank *self)
{
    struct recording *recording = (struct recording *)self->argument;
    weft_status status = WEFT_OK;
    int value = 0;

    recording->scene.pids[self->rank] = getpid();
    for (int call = 1; call <= 3000 && status == WEFT_OK; call++) {
        if (self->rank == LATE_RANK && call == 2500 && recording->ending != ALL_FINISH) {
            recording->scene.steps = call;
            recording->ending == ONE_IS_KILLED ? raise(SIGKILL) : pause();
        }
        status = weft_all_reduce(&value, &value, 1, WEFT_INT32, WEFT_SUM, self->comm, NULL);
    }
}

static void kill_all_later(void *argument)
{
    struct recording *recording = argument;

    while (!recording->scene.steps)
        weft_sleep(0.01);
    while (!strstr(test_run("$weft status %d", recording->scene.pids[1]).out, "has waited 2."))
        weft_sleep(0.1);
    for (int rank = 0; rank < 4; rank++) {
        kill(recording->scene.pids[rank], SIGKILL);
        weft_sleep(0.002); /* so that the others see rank 0 die first */
    }
}

static const char *record_a_job(enum ending ending, pid_t *late)
{
    const char *directory = test_format("%s/records/%d", test_scratch_dir(), ending);
    struct recording *recording = test_shared(sizeof(*recording));

    recording->ending = ending;
    job_run((struct job){
        .nranks = 4,
        .run = be_recorded,
        .argument = recording,
        .may_die = 0xf,
        .drive = ending == ALL_ARE_KILLED ? kill_all_later : NULL,
        .settings = test_format(
            "{'log': {'recorder': '%s'%s}}", directory,
            ending == ALL_ARE_KILLED ? test_format(", 'timeline': '%s.json'", directory) : "") });
    *late = recording->scene.pids[LATE_RANK];
    return directory;
}

static int count_events(const char *path, const char *phase, const char *name)
{
    json_object *trace = json_object_from_file(path);
    int count = 0;

    REQUIRE(json_object_is_type(trace, json_type_array));
    for (size_t i = 0; i < json_object_array_length(trace); i++)
        count += strcmp(text_of(json_object_array_get_idx(trace, i), "ph"), phase) == 0 &&
                 strstr(text_of(json_object_array_get_idx(trace, i), "name"), name);
    json_object_put(trace);
    return count;
}

static void report_on(size_t ending)
{
    pid_t late;
    const char *directory = record_a_job(ending, &late);
    const char *trace = test_format("%s-last.json", directory);
    struct command_result result = test_run("$weft report %s --timeline %s", directory, trace);

    CHECK(result.status == 0);
    CHECK_HAS(result.out, "4 ranks, 4 of them recorded here");
    CHECK(count_events(trace, "X", "all_reduce") >= 4 * 3); /* one in 16 of a burst */
    if (ending == ALL_FINISH) {
        CHECK_HAS(result.out, "ended in good order");
        CHECK_HAS(test_run("$weft report %s --timeline %s", directory, trace).err,
                  "name a new file");
        return;
    }
    CHECK_HAS(result.out, test_format("rank 2 (process %d on ", late));
    /* The rank that kills itself does so microseconds after that call, and its record is older. */
    CHECK_HAS(result.out, test_format("%s all_reduce(count 1, int32, sum), collective number 2499:",
                                      ending == ALL_ARE_KILLED ? "stopped first, after" : ""));
    CHECK(count_events(trace, "B", "collective number 2500") >= 1);
    if (ending == ALL_ARE_KILLED)
        CHECK(count_events(test_format("%s.json", directory), "b", "collective number 2500") >= 1);
    CHECK_HAS(
        test_run("rm %s/*-%d-*; $weft report %s", directory, late, directory).out,
        "rank 2 stopped first, in or before all_reduce(count 1, int32, sum), collective number");
}

TEST(monitoring, a_report_pins_the_rank_that_stopped_first_even_without_its_record)
{
    run_side_by_side(3, report_on);
}

TEST(monitoring, a_record_that_is_cut_or_garbled_is_named_and_skipped)
{
    const struct {
        const char *name, *damage, *reason;
    } rows[] = {
        { "empty", "truncate -s 0", "it is empty" },
        { "stub", "truncate -s 20", "it is cut short, at 20 bytes" },
        { "cut", "truncate -s 70000", "it is cut short: 70000 bytes" },
        { "long", "truncate -s +1", "it is too long" },
        { "text", "echo some notes >", "it is no record of Weft's" },
        { "newer", "printf '\\011' | dd conv=notrunc bs=1 seek=8 of=", "it has version 9" },
        { "header", "printf x | dd conv=notrunc bs=1 seek=100 of=", "its header is garbled" },
        { "calls",
          test_format("printf xy | dd conv=notrunc bs=1 seek=%zu of=",
                      offsetof(struct weft_status_page, history.slots[9][1])),
          "its calls are garbled" },
    };
    pid_t late;
    const char *directory = record_a_job(ALL_FINISH, &late);

    for (size_t i = 0; i < LENGTH(rows); i++)
        REQUIRE(test_run("cd %s && cp *-%d-* %s.weftrec && %s%s%s.weftrec", directory, late,
                         rows[i].name, rows[i].damage, strstr(rows[i].damage, "of=") ? "" : " ",
                         rows[i].name)
                    .status == 0);
    struct command_result result =
        test_run("mkfifo %s/pipe.weftrec; $weft report %s", directory, directory);
    CHECK(result.status == 0);
    CHECK_HAS(result.out, "4 of them recorded here");
    CHECK_HAS(result.out, "skipped pipe.weftrec: it is not a plain file");
    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECK_HAS(result.out, test_format("skipped %s.weftrec: %s", rows[i].name, rows[i].reason));
    CHECK_HAS(test_run("$weft report %s", test_scratch_dir()).err, "there is no readable record");
    CHECK(test_run("$weft report %s/absent", test_scratch_dir()).status == 1);
}

TEST(monitoring, a_process_keeps_a_bounded_number_of_records)
{
    weft_comm *comm;

    setenv("WEFT_LOG_RECORDER", test_format("%s/records", test_scratch_dir()), 1);
    for (int i = 0; i < 40; i++) {
        REQUIRE_OK(weft_comm_init_all(&comm, 1, (int[]){ WEFT_DEVICE_HOST }));
        if (i == 39)
            CHECK_HAS(test_run("$weft status %d", getpid()).out, "rank 0 of 1, ready");
        REQUIRE_OK((i ? weft_comm_destroy : weft_comm_abort)(comm));
    }
    CHECK(test_count(test_run("ls $WEFT_LOG_RECORDER").out, "\n") == 16);
    CHECK_HAS(test_run("$weft report $WEFT_LOG_RECORDER").out, "has aborted its communicator");
}

/* Each of two ranks sends half of the elements twice, and saves 2 bytes on each. */
static void sum_as_bf16(struct rank *self)
{
    static float data[1000];
    const char *shown = "";

    REQUIRE_OK(weft_all_reduce(data, data, LENGTH(data), WEFT_FLOAT32, WEFT_SUM, self->comm, NULL));
    if (self->rank == 0) {
        shown = test_run("$weft status %d --job --prometheus", getpid()).out;
        CHECK_HAS(shown, "# TYPE weft_component_total counter");
        while (!strstr(shown, "rank=\"0\",component=\"coll.bf16\",counter=\"saved_bytes\"} 2000\n"))
            shown = test_run("$weft status %d --prometheus", getpid()).out;
        CHECK_HAS(test_run("$weft status %d", getpid()).out, "0  coll.bf16        saved_bytes");
    }
    REQUIRE_OK(weft_all_reduce(data, data, 500, WEFT_FLOAT32, WEFT_SUM, self->comm, NULL));
}

TEST(monitoring, a_components_counter_shows_in_status_metrics_and_records)
{
    const char *directory = test_scratch_dir();

    setenv("WEFT_COMPONENT_PATH", test_format("%s/tests/fixtures/bf16", test_build_dir()), 1);
    setenv("WEFT_LOG_RECORDER", directory, 1);
    job_run(
        (struct job){ .nranks = 2, .settings = "{'algorithms': 'bf16/ring'}", .run = sum_as_bf16 });

    json_object *job = first_communicator(test_run("$weft report %s --json", directory));
    json_object *counter = item_of(item_of(job, "members", 1), "component_counters", 0);
    CHECK(number_of(counter, "value") == 3000);
    CHECK_HAS(test_run("$weft report %s", directory).out, "1  coll.bf16        saved_bytes");
}
