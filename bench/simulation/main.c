/*
 * Simulates the plans that Weft chooses for a job, and prints a row for each call: the time, a
 * lower bound, and what `weft explain` predicts. Rows go to stdout, and with the headings to
 * stderr.
 */
#include <math.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/connect.h"
#include "gpu/lists.h"
#include "gpu/timing.h"
#include "select/table.h"
#include "simulation/bound.h"
#include "simulation/gpus.h"

#define AMPLE_MESSAGES 100000 /* about a second's work */
#define MOST_MESSAGES 5000000
#define SHORT_WAVES 3

#define USAGE                                                                                      \
    "usage: weft-simulation [OPTION...] MACHINE_XML\n"                                             \
    "  -l LAYOUT,...   such as 128x8 or 3+3+2\n"                                                   \
    "  -p PATTERN,...  such as all_reduce or reduce_scatter_bf16\n"                                \
    "  -s SIZE,...     of a rank's larger buffer\n"                                                \
    "  -c CALLS        so many in a row, timed from the end of the first\n"                        \
    "  -m COST=VALUE   a member of struct costs, in us or bytes per us\n"                          \
    "  -1              all ranks share one GPU, as in cluster-bench; implies -x\n"                 \
    "  -x              simulate every rank and every wave, however long it takes\n"

static struct {
    const char *layouts, *patterns, *sizes, *machine;
    bool is_exact;
    struct run run;
} options = {
    .layouts = "16x8,128x8",
    .sizes = "1K,16K,256K,4M,25M,256M,1G",
    /* Fitted to bench/cluster on an H100, but for the memory's rate, which is that card's, and the
       message's cost, which is measured. The two rates that are left out come from the machine's
       file. */
    .run = { .costs = { .launch = 6.5,
                        .stage = 4.2,
                        .step = 0.3,
                        .load_rate = 45000,
                        .store_rate = 100000,
                        .memory_rate = 3350000,
                        .local_hop = 2.5,
                        .hop = 15,
                        .message = 0.3 },
             .calls = 1 },
};

struct tally {
    size_t messages, bytes; /* that the simulated ranks send to other hosts */
    size_t waves;           /* of the longest pass */
};

static struct tally tally_of(const struct folded_job *job)
{
    struct tally tally = { 0 };

    for (size_t rank = 0; rank < job->ranks.count; rank++) {
        const struct plan *plan = &job->ranks.items[rank].plan;
        for (size_t number = 0; number < plan->passes.count; number++) {
            const struct pass *pass = &plan->passes.items[number];
            tally.waves = MAX(tally.waves, pass_waves(pass));
            for (struct step *step = pass->steps; step < pass->steps + pass_steps(pass); step++) {
                if (step->kind != WEFT_STEP_SEND || !step->is_net)
                    continue;
                tally.messages += MAX(1, howmany(step->count, pass->slice * pass->width));
                tally.bytes += step->count * step->size;
            }
        }
    }
    return tally;
}

static void shorten(const struct folded_job *job, double share)
{
    for (size_t rank = 0; rank < job->ranks.count; rank++) {
        const struct plan *plan = &job->ranks.items[rank].plan;
        for (size_t number = 0; number < plan->passes.count; number++) {
            struct pass *pass = &plan->passes.items[number];
            pass->longest = (size_t)ceil((double)pass->longest * share);
            for (struct step *step = pass->steps; step < pass->steps + pass_steps(pass); step++)
                step->count = (size_t)ceil((double)step->count * share);
        }
    }
}

static void await_child(pid_t child)
{
    int status;

    need(child > 0 && waitpid(child, &status, 0) == child && status == 0, "a child process");
}

/* SimGrid runs once in a process, so each run has its own. */
static double simulate(const struct folded_job *job, const struct run *run, double share)
{
    double *result =
        mmap(NULL, sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    need(result != MAP_FAILED, "a mapping");
    pid_t child = fork();
    if (child == 0) {
        shorten(job, share);
        *result = gpus_run(job, run);
        _exit(0);
    }
    await_child(child);
    double time = *result;
    munmap(result, sizeof(double));
    return time;
}

/* Once a pipeline is full each wave adds the same time, so two short runs give a long one's. */
static double time_of(const struct folded_job *job, const struct run *run, struct tally tally)
{
    double share = SHORT_WAVES / (double)tally.waves;
    double messages = (double)tally.messages * run->calls;

    if (options.is_exact || messages < AMPLE_MESSAGES || 3 * share >= 1)
        return options.is_exact || messages < MOST_MESSAGES ? simulate(job, run, 1) : NAN;
    if (3 * share * messages > MOST_MESSAGES)
        return NAN;
    double shorter = simulate(job, run, share);
    double longer = simulate(job, run, 2 * share);
    return longer + (longer - shorter) * (1 - 2 * share) / share;
}

static void print_row(struct job *job, const char *layout, const struct call_kind *kind,
                      size_t size)
{
    const struct weft_location *location = job->simulated.comm.layout.location_of;
    struct weft_task task = job_task(job, kind->collective, kind->type, size);
    struct folded_job folded = { 0 };
    struct run run = options.run;
    struct tally tally = { 0 };
    double time = NAN;
    char row[256];

    if (!task.call.count)
        return;
    run.fifos = job->fifos;
    if (run.costs.nic_rate == 0)
        run.costs.nic_rate = location->nic_mbits / 8.0;
    if (run.costs.fabric_rate == 0 && run.is_on_one_gpu)
        run.costs.fabric_rate = run.costs.memory_rate;
    if (run.costs.fabric_rate == 0)
        run.costs.fabric_rate = MAX(location->peer_mbits, 1) / 8.0;
    need(run.costs.nic_rate > 0, "finding the NICs' speed in the machine's file");
    if (fold_job(&folded, job, &task, options.is_exact)) {
        tally = tally_of(&folded);
        time = time_of(&folded, &run, tally);
    }
    uint64_t bytes = weft_call_bytes(&task.call, job->layout.nranks);
    double bound = lower_bound(&run.costs, job->layout, kind->collective, (double)bytes);
    double predicted = (double)weft_offer_ns(&task.choice->offer, bytes) / 1000;
    snprintf(row, sizeof(row),
             "%-7s %-19s %10zu %-10s %9.1f %9.1f %7.2f %9.1f %6.2f %8.1f %6zu%s\n", layout,
             kind->name, size, task.choice->offer.name, time, bound, time / bound, predicted,
             predicted / time, (double)tally.bytes / 1024 / (double)MAX(tally.messages, 1),
             folded.ranks.count, folded.is_rough ? " rough" : "");
    dprintf(STDOUT_FILENO, "%s", row);
    if (!isatty(STDOUT_FILENO) && isatty(STDERR_FILENO))
        fputs(row, stderr);
}

static void sweep(const char *layout, const struct sizes *sizes)
{
    struct job *job = calloc(1, sizeof(*job));

    need(job, "an allocation");
    job_open(job, read_layout(layout), options.machine);
    for (const struct call_kind *each = call_kinds; each->name; each++) {
        if (each->collective == WEFT_SEND_RECV) /* which has no plan */
            continue;
        for (size_t i = 0; i < sizes->count && is_listed(options.patterns, each->name); i++) {
            pid_t child = fork(); /* whose end frees the plans */
            if (child == 0) {
                print_row(job, layout, each, sizes->bytes[i]);
                _exit(0);
            }
            await_child(child);
        }
    }
    weft_comm_clear(&job->simulated.comm);
    free(job->simulated.seats);
    free(job->fifos->ends);
    free(job->fifos);
    free(job);
}

#define COST(name)                                                                                 \
    {                                                                                              \
#name "=", offsetof(struct costs, name)                                                    \
    }

static void read_cost(const char *text)
{
    static const struct {
        const char *prefix;
        size_t offset;
    } costs[] = { COST(launch),      COST(stage),     COST(step),       COST(load_rate),
                  COST(store_rate),  COST(local_hop), COST(hop),        COST(message),
                  COST(fabric_rate), COST(nic_rate),  COST(memory_rate) };

    for (size_t i = 0; i < WEFT_LENGTH(costs); i++) {
        size_t length = strlen(costs[i].prefix);
        char *end;
        if (strncmp(text, costs[i].prefix, length) != 0)
            continue;
        double value = strtod(text + length, &end);
        if (*end || !(value > 0) || isinf(value))
            break;
        memcpy((char *)&options.run.costs + costs[i].offset, &value, sizeof(value));
        return;
    }
    refuse("a cost above 0, such as hop=10; bench/simulation/costs.h lists them", text);
}

static bool read_options(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "l:p:s:c:m:1x")) != -1;) {
        if (option == 'l')
            options.layouts = optarg;
        else if (option == 'p')
            options.patterns = optarg;
        else if (option == 's')
            options.sizes = optarg;
        else if (option == 'c')
            options.run.calls = (int)strtol(optarg, NULL, 10);
        else if (option == 'm')
            read_cost(optarg);
        else if (option == '1')
            options.is_exact = options.run.is_on_one_gpu = true;
        else if (option == 'x')
            options.is_exact = true;
        else
            return false;
    }
    options.machine = argv[optind];
    return argc - optind == 1 && options.run.calls > 0;
}

int main(int argc, char **argv)
{
    if (!read_options(argc, argv))
        return fputs(USAGE, stderr), 2;
    struct sizes sizes = read_sizes(options.sizes);
    char *layouts = strdup(options.layouts);

    need(layouts, "an allocation");
    check_kinds(options.patterns);
    fputs("layout  pattern                  bytes algorithm         us     bound   ratio   explain "
          " ratio  KiB/msg  ranks\n",
          stderr);
    for (char *rest = layouts, *layout; (layout = strsep(&rest, ","));)
        sweep(layout, &sizes);
    free(layouts);
    return 0;
}
