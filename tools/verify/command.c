/* weft verify: runs the conformance suite of a component's kind on it. */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>
#include <weft/instance.h>

#include "arguments.h"
#include "commands.h"
#include "conformance/suite.h"
#include "launch.h"
#include "verify/runner.h"

#define CASE_SECONDS 120
#define THOROUGH_SECONDS 3600

static const char usage[] =
    "usage: weft verify KIND_NAME.so | KIND/NAME [OPTION...]\n\n"
    "Runs the conformance suite of the component's kind on that file, or on the component that a\n"
    "job would find, and reports case by case. Under mpirun, srun or torchrun, the links of a net\n"
    "component run between the ranks, of which there may be up to four.\n\n"
    "  -n, --ranks N     start N local ranks (1)\n"
    "      --only WORD   run the cases whose name holds WORD\n"
    "      --long        run the long variants; plans on 4,096 ranks take 5 GiB\n\n"
    "The exit status is 1 if a case fails.";

static const struct suite {
    const char *kind;
    const struct conformance_case *const *lists;
} suites[] = { { "accel", accel_suite },
               { "coll", coll_suite },
               { "net", net_suite },
               { "topo", topo_suite },
               { NULL, NULL } };

struct request {
    const struct suite *suite;
    char name[NAME_MAX + 1];
    const char *only;
    bool thorough;
    long ranks;
};

struct trial_run {
    const struct conformance_case *each;
    struct subject subject;
    weft_comm *comm; /* for the ids and verdicts; NULL in one process */
    unsigned passed, failed, skipped;
};

static void report(struct trial_run *run, const struct verdict verdicts[])
{
    unsigned failures = 0;

    for (int rank = 0; rank < run->subject.nranks; rank++)
        failures += verdicts[rank].failures;
    bool applies = strcmp(verdicts->skipped, NOT_APPLICABLE) != 0;
    bool skipped = !failures && *verdicts->skipped;
    run->failed += failures > 0;
    run->passed += !failures && !skipped;
    run->skipped += skipped && applies;
    if (run->subject.rank)
        return;
    printf("%-4s %s%s%s\n",
           failures   ? "FAIL"
           : !applies ? "n/a"
           : skipped  ? "skip"
                      : "ok",
           run->each->name, skipped && applies ? ": " : "", applies ? verdicts->skipped : "");
    for (int rank = 0; rank < run->subject.nranks; rank++) {
        for (unsigned i = 0; i < verdicts[rank].failures && i < VERDICT_MAX_FAILURES; i++) {
            printf(run->comm ? "     rank %d: " : "     ", rank);
            print_text(verdicts[rank].failed[i], 0);
            putchar('\n');
        }
    }
    fflush(stdout);
}

static weft_status run_case(struct trial_run *run)
{
    static struct verdict verdicts[VERDICT_MAX_RANKS];
    struct subject *subject = &run->subject;
    weft_status status = WEFT_OK;

    if (run->comm && subject->rank == 0)
        status = weft_get_unique_id(&subject->id);
    if (run->comm && status == WEFT_OK)
        status = weft_broadcast(&subject->id, &subject->id, sizeof(subject->id), WEFT_UINT8, 0,
                                run->comm, NULL);
    if (status != WEFT_OK)
        return status;
    const struct verdict *own =
        runner_run(run->each, subject, subject->thorough ? THOROUGH_SECONDS : CASE_SECONDS);
    if (run->comm)
        status = weft_all_gather(own, verdicts, sizeof(*own), WEFT_UINT8, run->comm, NULL);
    if (status == WEFT_OK)
        report(run, run->comm ? verdicts : own);
    return status;
}

static int run_rank(const struct launched *self, const void *argument)
{
    const struct request *request = argument;
    struct trial_run run = { .subject = { request->name, request->thorough, self->rank,
                                          self->nranks } };
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_status status = WEFT_OK;

    if (self->nranks > (request->suite->lists == net_suite ? VERDICT_MAX_RANKS : 1))
        return self->rank
                   ? EXIT_USAGE
                   : usage_error("verify runs a net component on up to %d ranks, and another on 1",
                                 VERDICT_MAX_RANKS);
    if (!runner_start())
        return EXIT_FAILURE;
    config.settings = "{\"net\": {\"select\": \"Socket\"}, \"wait\": {\"warning\": 0}}";
    config.device = WEFT_DEVICE_HOST;
    if (self->nranks > 1)
        status = weft_comm_init_rank_config(&run.comm, self->nranks, self->id, self->rank, &config);
    for (const struct conformance_case *const *list = request->suite->lists; *list; list++)
        for (run.each = *list; run.each->name && status == WEFT_OK; run.each++)
            if (!request->only || strstr(run.each->name, request->only))
                status = run_case(&run);
    if (self->rank == 0)
        printf("%u passed, %u failed, %u skipped\n", run.passed, run.failed, run.skipped);
    weft_comm_destroy(run.comm);
    runner_stop();
    return status == WEFT_OK && run.passed && !run.failed ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* The loader finds a component by its directory, so the file's goes first on the path. */
static int prefer_file(const char *file)
{
    const char *others = getenv("WEFT_COMPONENT_PATH");
    char *copy = strdup(file);
    char *directory = copy ? realpath(dirname(copy), NULL) : NULL;
    char *path = NULL;
    int status = 0;

    if (!directory || access(file, R_OK) != 0)
        status = usage_error("cannot read %s: %m", file);
    else if (strchr(directory, ':'))
        status = usage_error("%s has a colon, which a search path cannot hold; move it", directory);
    else if (asprintf(&path, "%s%s%s", directory, others ? ":" : "", others ? others : "") < 0 ||
             setenv("WEFT_COMPONENT_PATH", path, 1) != 0)
        status = usage_error("out of memory");
    free(path);
    free(directory);
    free(copy);
    return status;
}

static int read_component(const char *given, struct request *request)
{
    size_t length = strlen(given);
    bool is_file = length > 3 && strcmp(given + length - 3, ".so") == 0;
    const char *kind = is_file && strrchr(given, '/') ? strrchr(given, '/') + 1 : given;
    size_t kind_length = strcspn(kind, is_file ? "_" : "/");

    for (request->suite = suites; request->suite->kind; request->suite++)
        if (kind[kind_length] && strlen(request->suite->kind) == kind_length &&
            strncmp(kind, request->suite->kind, kind_length) == 0)
            break;
    if (!request->suite->kind)
        return usage_error(
            "\"%s\" is neither a file KIND_NAME.so nor KIND/NAME; the kinds are accel, "
            "coll, net and topo",
            given);
    const char *name = kind + kind_length + 1;
    snprintf(request->name, sizeof(request->name), "%.*s", (int)strlen(name) - (is_file ? 3 : 0),
             name);
    return is_file ? prefer_file(given) : 0;
}

static void open_once(const void *argument)
{
    const struct request *request = argument;
    struct weft_instance *instance = NULL;

    REQUIRE_OK(weft_instance_open(request->suite->kind, request->name, NULL, &instance));
    weft_instance_close(instance);
}

static int read_option(int option, void *into)
{
    struct request *request = into;

    request->thorough |= option == 'l';
    request->only = option == 'o' ? optarg : request->only;
    return option == 'n' ? read_number(1, VERDICT_MAX_RANKS, &request->ranks) : 0;
}

static int command_verify(int argc, char **argv)
{
    static const struct option options[] = { { "ranks", required_argument, NULL, 'n' },
                                             { "only", required_argument, NULL, 'o' },
                                             { "long", no_argument, NULL, 'l' },
                                             { 0 } };
    struct request request = { .ranks = !has_launcher() };

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    if (read_options(argc, argv, "n:", options, read_option, &request))
        return EXIT_USAGE;
    if (argc - optind != 1)
        return usage_error("verify takes one component; see `weft verify --help`");
    if (read_component(argv[optind], &request))
        return EXIT_USAGE;
    const struct verdict *opening = verdict_of(open_once, &request, CASE_SECONDS);
    if (opening->failures) {
        printf("FAIL opens\n     %s\n0 passed, 1 failed, 0 skipped\n", opening->failed[0]);
        return EXIT_FAILURE;
    }
    /* A launcher's rank may get threads as it fetches the id. */
    if (!request.ranks && !runner_start())
        return EXIT_FAILURE;
    return launch(request.ranks, NULL, run_rank, &request);
}

COMMAND("verify", command_verify, "run the conformance suite on a component");
