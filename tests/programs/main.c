/* Runs the programs of a range of seeds, or prints them. docs/testing.md describes it. */
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/faults.h"
#include "programs/supervisor.h"

#define USAGE                                                                                      \
    "usage: programs [OPTION]... SEED [COUNT]\n"                                                   \
    "  --print             show the programs, and run none\n"                                      \
    "  --only clean|fault  make only that one of each seed's two runs\n"                           \
    "  --jobs N            make N runs at a time\n"                                                \
    "  --repeat N          make each run N times\n"                                                \
    "  --patience SECONDS  without a step, after which a run hangs (60)\n"                         \
    "  --events N          end each program after about N events\n"                                \
    "  --without FEATURE   leave out one of:\n"
#define SHOWN_BYTES 12000 /* of the end of a failed run's log */

static const char *const feature_names[FEATURES] = {
    [FEATURE_HOST] = "host",
    [FEATURE_GPU] = "gpu",
    [FEATURE_VERBS] = "verbs",
    [FEATURE_TAGS] = "tags",
    [FEATURE_UP_TO] = "up-to",
    [FEATURE_TIMEOUTS] = "timeouts",
    [FEATURE_PUTS] = "puts",
    [FEATURE_SUSPENSION] = "suspension",
    [FEATURE_MIXED_GROUPS] = "mixed-groups",
    [FEATURE_GRAPHS] = "graphs",
    [FEATURE_CALLBACKS] = "callbacks",
    [FEATURE_THREADS] = "threads",
    [FEATURE_LONG_PAUSES] = "long-pauses",
    [FEATURE_SIGNALS] = "signals",
};

static struct {
    uint64_t first, count;
    bool prints;
    bool skips[2]; /* by whether the run has a fault */
    long jobs, repeats, patience, events;
    unsigned features;
} options = { .count = 1,
              .jobs = 1,
              .repeats = 1,
              .patience = 60,
              .events = INT_MAX,
              .features = (1U << FEATURES) - 1 };

static _Noreturn void refuse(void)
{
    fputs(USAGE, stderr);
    for (int feature = 0; feature < FEATURES; feature++)
        fprintf(stderr, "                        %s\n", feature_names[feature]);
    exit(2);
}

static long read_number(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);

    if (*end || number < 1)
        refuse();
    return number;
}

static void leave_out(const char *name)
{
    int feature = 0;

    while (feature < FEATURES && strcmp(name, feature_names[feature]) != 0)
        feature++;
    if (feature == FEATURES)
        refuse();
    options.features &= ~(1U << feature);
}

static void read_options(int argc, char **argv)
{
    static const struct option known[] = {
        { "print", no_argument, NULL, 'p' },          { "only", required_argument, NULL, 'o' },
        { "jobs", required_argument, NULL, 'j' },     { "repeat", required_argument, NULL, 'r' },
        { "patience", required_argument, NULL, 't' }, { "events", required_argument, NULL, 'e' },
        { "without", required_argument, NULL, 'w' },  { 0 }
    };

    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 'p')
            options.prints = true;
        else if (option == 'o' && (strcmp(optarg, "clean") == 0 || strcmp(optarg, "fault") == 0))
            options.skips[strcmp(optarg, "clean") == 0] = true;
        else if (option == 'j')
            options.jobs = read_number(optarg);
        else if (option == 'r')
            options.repeats = read_number(optarg);
        else if (option == 't')
            options.patience = read_number(optarg);
        else if (option == 'e')
            options.events = read_number(optarg);
        else if (option == 'w')
            leave_out(optarg);
        else
            refuse();
    }
    if (optind == argc || argc - optind > 2)
        refuse();
    options.first = read_number(argv[optind]);
    if (argv[optind + 1])
        options.count = read_number(argv[optind + 1]);
#ifndef HAVE_VERBS
    leave_out("verbs");
#endif
#ifndef HAVE_GPU
    leave_out("gpu");
#endif
}

static struct program *generate(uint64_t seed)
{
    struct program *program = calloc(1, sizeof(*program));

    if (!program)
        abort();
    program->seed = seed;
    program->features = options.features;
    program->most_events = (int)options.events;
    generate_layout(program);
    generate_events(program);
    for (int driver = 0; driver < program->ndrivers; driver++)
        generate_script(program, driver);
    return program;
}

static void print_fault(const struct program *program, struct fault fault)
{
    printf("seed %" PRIu64 ", with %s", program->seed, fault_names[fault.kind]);
    if (fault.kind == FAULT_ABORT || fault.kind == FAULT_REVOKE)
        printf(" of %c", 'A' + fault.comm);
    if (fault.kind != FAULT_NONE)
        printf(" on rank %d at step %d", fault.rank, fault.step);
    putchar('\n');
}

static void show_log(int log)
{
    static char text[SHOWN_BYTES];
    off_t size = lseek(log, 0, SEEK_END);

    if (pread(log, text, SHOWN_BYTES - 1, size < SHOWN_BYTES ? 0 : size - SHOWN_BYTES + 1) > 0)
        puts(text);
}

/* In a process of its own. Only a run by itself writes its log as it goes. */
static bool make_run(uint64_t seed, bool has_fault, struct tally *tally)
{
    static struct run run;
    bool is_alone = options.count == 1 && options.repeats == 1;
    int log = is_alone ? -1 : memfd_create("log", 0);

    if (!is_alone && (log < 0 || dup2(log, STDERR_FILENO) < 0))
        abort();
    run.program = generate(seed);
    run.tally = tally;
    if (has_fault)
        run.fault = choose_fault(run.program);
    tally->runs[run.fault.kind]++;
    if (supervise(&run, (double)options.patience))
        return true;
    printf("FAIL ");
    print_fault(run.program, run.fault);
    if (!is_alone)
        show_log(log);
    return false;
}

static long make_runs(struct tally *tally)
{
    long running = 0;
    long failures = 0;
    int status;

    for (uint64_t index = 0; index < 2 * options.count * options.repeats; index++) {
        if (options.skips[index % 2])
            continue;
        if (running == options.jobs && wait(&status) > 0) {
            failures += status != 0;
            running--;
        }
        pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            exit(!make_run(options.first + index / 2 / options.repeats, index % 2, tally));
        }
        failures += child < 0;
        running += child > 0;
    }
    while (wait(&status) > 0)
        failures += status != 0;
    return failures;
}

int main(int argc, char **argv)
{
    static char output[2 * SHOWN_BYTES]; /* so that each report is written whole */
    struct tally *tally = share_memory(sizeof(*tally));

    setvbuf(stdout, output, _IOFBF, sizeof(output));
    read_options(argc, argv);
    for (uint64_t i = 0; options.prints && i < options.count; i++) {
        struct program *program = generate(options.first + i);
        print_program(program, stdout);
        print_fault(program, choose_fault(program));
        free(program);
    }
    if (options.prints)
        return EXIT_SUCCESS;
    long failures = make_runs(tally);
    for (int kind = 0; kind < FAULT_KINDS; kind++)
        printf("%s%ld with %s", kind ? ", " : "Runs: ", tally->runs[kind], fault_names[kind]);
    printf(".\n%ld calls were right, and %ld failed after a fault. %ld runs went wrong.\n",
           tally->checked, tally->failed, failures);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
