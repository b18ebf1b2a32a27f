#include "perf/options.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "launch.h"

const char perf_usage[] =
    "usage: weft perf COLLECTIVE [-n RANKS] [OPTION...]\n\n"
    "COLLECTIVE is all_reduce, all_gather, reduce_scatter, all_to_all, all_to_allv, broadcast,\n"
    "reduce, gather, scatter, all_gatherv, reduce_scatterv, gatherv, scatterv, send_recv or\n"
    "barrier. Flags and columns are those of nccl-tests, except that -n counts ranks. With no\n"
    "size flag, sizes double from 64 to 32M.\n\n"
    "  -n, --ranks N           start N local ranks (2); omit it under mpirun, srun or torchrun\n"
    "  -b, --minbytes SIZE     the first size (32M); K, M and G are binary\n"
    "  -e, --maxbytes SIZE     the last size (32M)\n"
    "  -i, --stepbytes SIZE    add this to each size (1M), or\n"
    "  -f, --stepfactor N      multiply each size by N\n"
    "  -d, --datatype TYPE     int8 uint8 int32 uint32 int64 uint64 half float double bfloat16\n"
    "                          f8e4m3 f8e5m2, or all (float)\n"
    "  -o, --op OP             sum prod max min avg mulsum, or all (sum)\n"
    "  -r, --root RANK         or all (0)\n"
    "      --iters N           timed iterations (20)\n"
    "  -w, --warmup_iters N    untimed iterations before them (1)\n"
    "  -m, --agg_iters N       calls per iteration, in one group (1)\n"
    "  -N, --run_cycles N      sweeps (1); 0 never ends\n"
    "  -c, --check N           checked calls per size (1)\n"
    "  -u, --unalign N         start the buffers N elements off (0)\n"
    "  -a, --average N         report rank 0's time (0), the mean (1), least (2) or most (3)\n"
    "  -T, --timeout SECONDS   fail a call that makes no progress for this long\n"
    "  -R, --local_register N  buffers from malloc (0), or from weft_mem_alloc and registered (1)\n"
    "                          or in windows (2)\n"
    "      --accel NAME        where the buffers are: host, cuda or hip (WEFT_ACCEL, or host)\n"
    "      --device N          put every rank on GPU N, not each on that of its local rank\n"
    "  -t, --nthreads N        ranks per process, a thread each (1)\n"
    "  -g, --ngpus N           multiply that by N; it also picks the GPUs, if there are any, and\n"
    "                          one process in place of two\n"
    "  -z, --blocking N        after each iteration, wait (2), or wait and hold a barrier (1, 3)\n"
    "  -y, --stream_null 0|1   use the GPU's default stream (0)\n"
    "  -p, --parallel_init 0|1 has no effect: ranks always start in parallel\n"
    "  -G, --cudagraph N       capture the iterations in a graph, and time N launches of it (0)\n"
    "      --rendezvous H:P    where rank 0 listens, if the launcher does not tell\n"
    "      --counters          show the change in the counters of the NICs and TCP\n"
    "      --json              print JSON, not a table\n"
    "  -J, --output_file FILE  write that JSON to FILE too\n\n"
    "The exit status is 1 if a value is wrong or a call fails. `weft perf net` measures one link,\n"
    "`weft perf links` all of a cluster's, and `weft perf moe` dispatch and combine.";

enum {
    OPTION_ITERS = 256,
    OPTION_RENDEZVOUS,
    OPTION_COUNTERS,
    OPTION_ACCEL,
    OPTION_DEVICE,
    OPTION_JSON
};

static const struct option long_options[] = {
    { "ranks", required_argument, NULL, 'n' },
    { "minbytes", required_argument, NULL, 'b' },
    { "maxbytes", required_argument, NULL, 'e' },
    { "stepbytes", required_argument, NULL, 'i' },
    { "stepfactor", required_argument, NULL, 'f' },
    { "datatype", required_argument, NULL, 'd' },
    { "op", required_argument, NULL, 'o' },
    { "root", required_argument, NULL, 'r' },
    { "iters", required_argument, NULL, OPTION_ITERS },
    { "warmup_iters", required_argument, NULL, 'w' },
    { "agg_iters", required_argument, NULL, 'm' },
    { "run_cycles", required_argument, NULL, 'N' },
    { "check", required_argument, NULL, 'c' },
    { "unalign", required_argument, NULL, 'u' },
    { "average", required_argument, NULL, 'a' },
    { "timeout", required_argument, NULL, 'T' },
    { "local_register", required_argument, NULL, 'R' },
    { "rendezvous", required_argument, NULL, OPTION_RENDEZVOUS },
    { "accel", required_argument, NULL, OPTION_ACCEL },
    { "device", required_argument, NULL, OPTION_DEVICE },
    { "nthreads", required_argument, NULL, 't' },
    { "cudagraph", required_argument, NULL, 'G' },
    { "counters", no_argument, NULL, OPTION_COUNTERS },
    { "json", no_argument, NULL, OPTION_JSON },
    { "ngpus", required_argument, NULL, 'g' },
    { "blocking", required_argument, NULL, 'z' },
    { "stream_null", required_argument, NULL, 'y' },
    { "parallel_init", required_argument, NULL, 'p' },
    { "output_file", required_argument, NULL, 'J' },
    { "report_cputime", required_argument, NULL, 'C' },
    { "report_timestamps", required_argument, NULL, 'S' },
    { "cta_policy", required_argument, NULL, 'x' },
    { "device_implementation", required_argument, NULL, 'D' },
    { "device_cta_count", required_argument, NULL, 'V' },
    { "memory", required_argument, NULL, 'M' },
    { "per_iter_timing", required_argument, NULL, 'I' },
    { "per_iter_skip", required_argument, NULL, 'K' },
    { 0 },
};

static const char *const accels[] = { "host", "cuda", "hip", NULL };

int perf_read_accel(struct perf_options *options)
{
    int index = 0;
    int status = read_choice(accels, false, &index);

    options->accel = !status && index ? accels[index] : NULL;
    return status ? status : setenv("WEFT_ACCEL", optarg, 1);
}

/* Those flags of nccl-tests whose default, 0, is all that Weft offers. */
static int read_foreign_option(int option)
{
    static const struct {
        const char *letters, *instead;
    } flags[] = {
        { "CSIK", "for each call's times, set WEFT_LOG_TIMELINE=FILE" },
        { "xV", "limit a kernel's blocks with NCCL_MAX_CTAS" },
        { "D", "choose an algorithm with WEFT_COLL, or with a tuning rule" },
        { "M", "weft_inspect_comm() reports a communicator's GPU memory" },
    };
    size_t i = 0;

    while (!strchr(flags[i].letters, option))
        i++;
    return strcmp(optarg, "0") == 0
               ? 0
               : usage_error("perf takes nccl-tests' -%c only as 0; %s", option, flags[i].instead);
}

static int read_rare_option(int option, struct perf_options *options)
{
    long unused;

    switch (option) {
    case 'g':
        return read_number(1, 1024, &options->gpus);
    case 'z':
        return read_number(0, 3, &options->blocking);
    case 'y':
        return read_number(0, 1, &options->null_stream);
    case 'p':
        return read_number(0, 1, &unused);
    case 'J':
        options->output_file = optarg;
        return 0;
    default:
        return read_foreign_option(option);
    }
}

static int read_option(int option, void *into)
{
    struct perf_options *options = into;
    long number = ARGUMENT_ALL;
    int status = 0;

    switch (option) {
    case 'n':
        return read_number(1, 4096, &options->ranks);
    case 'b':
        return read_size(&options->min_bytes);
    case 'e':
        return read_size(&options->max_bytes);
    case 'i':
        return read_size(&options->step_bytes);
    case 'f':
        return read_number(1, 1 << 16, &options->factor);
    case 'd':
        return read_choice(type_names, true, &options->type);
    case 'o':
        return read_choice(op_names, true, &options->op);
    case 'r':
        status = strcmp(optarg, "all") == 0 ? 0 : read_number(0, INT_MAX, &number);
        options->root = (int)number;
        return status;
    case OPTION_ITERS:
        return read_number(1, INT_MAX, &options->iterations);
    case 'w':
        return read_number(0, INT_MAX, &options->warm_up);
    case 'm':
        return read_number(1, 1 << 16, &options->grouped);
    case 'N':
        return read_number(0, INT_MAX, &options->cycles);
    case 'c':
        return read_number(0, INT_MAX, &options->checks);
    case 'u':
        return read_number(0, 4096, &options->misalignment);
    case 'a':
        return read_number(0, 3, &options->average);
    case 'T':
        return read_number(0, INT_MAX, &options->timeout);
    case 'R':
        return read_number(0, 2, &options->registration);
    case 't':
        return read_number(1, 1024, &options->threads);
    case 'G':
        return read_number(0, INT_MAX, &options->graph_launches);
    case OPTION_DEVICE:
        return read_number(0, INT_MAX, &options->device);
    case OPTION_ACCEL:
        return perf_read_accel(options);
    case OPTION_RENDEZVOUS:
        options->rendezvous = optarg;
        return 0;
    case OPTION_JSON:
    case OPTION_COUNTERS:
        *(option == OPTION_JSON ? &options->json : &options->counters) = true;
        return 0;
    default:
        return read_rare_option(option, options);
    }
}

static int settle_sizes(struct perf_options *options)
{
    const size_t usual = 32 << 20;

    if (options->min_bytes == SIZE_MAX && options->max_bytes == SIZE_MAX &&
        options->step_bytes == SIZE_MAX) {
        options->min_bytes = 64;
        options->factor = options->factor ? options->factor : 2;
    }
    if (options->max_bytes == SIZE_MAX)
        options->max_bytes = options->min_bytes != SIZE_MAX && options->min_bytes > usual
                                 ? options->min_bytes
                                 : usual;
    if (options->min_bytes == SIZE_MAX)
        options->min_bytes = options->max_bytes < usual ? options->max_bytes : usual;
    if (options->step_bytes == SIZE_MAX)
        options->step_bytes = 1 << 20;
    if (options->kind == TRIAL_BARRIER)
        options->min_bytes = options->max_bytes = 0;
    if (options->min_bytes > options->max_bytes)
        return usage_error("--minbytes %zu is above --maxbytes %zu", options->min_bytes,
                           options->max_bytes);
    if (options->step_bytes == 0 && options->factor < 2)
        return usage_error("--stepbytes 0 would never reach --maxbytes; raise it, or use -f");
    return 0;
}

/* As in nccl-tests, -g means GPUs of one process. Opening a driver here would break the fork. */
static void settle_gpus(struct perf_options *options)
{
    options->threads *= options->gpus;
    if (!options->ranks && !has_launcher())
        options->ranks = options->threads;
    if (!getenv("WEFT_ACCEL"))
        options->accel = access("/dev/nvidiactl", F_OK) == 0 ? "cuda"
                         : access("/dev/kfd", F_OK) == 0     ? "hip"
                                                             : NULL;
}

int perf_parse(int argc, char **argv, struct perf_options *options)
{
    *options = (struct perf_options){ .min_bytes = SIZE_MAX,
                                      .max_bytes = SIZE_MAX,
                                      .step_bytes = SIZE_MAX,
                                      .type = WEFT_FLOAT32,
                                      .iterations = 20,
                                      .warm_up = 1,
                                      .grouped = 1,
                                      .cycles = 1,
                                      .checks = 1,
                                      .threads = 1,
                                      .device = -1,
                                      .average = 1 };
    const char *selected = getenv("WEFT_ACCEL");

    for (int i = 1; selected && accels[i]; i++)
        options->accel = strcmp(selected, accels[i]) == 0 ? accels[i] : options->accel;

    int status = read_options(
        argc, argv, "n:b:e:i:f:d:o:r:w:m:N:c:u:a:T:R:t:G:g:z:y:p:J:C:S:x:D:V:M:I:K:", long_options,
        read_option, options);
    if (!status && argc - optind != 1)
        return usage_error("perf takes one collective, such as all_reduce; see `weft perf --help`");
    if (!status)
        status = read_collective(argv[optind], &options->kind);
    if (!status && options->gpus)
        settle_gpus(options);
    if (!status && options->graph_launches && (options->blocking || options->null_stream))
        return usage_error(
            "a graph can hold no wait, and needs a stream; leave out -G, or -z and -y");
    if (!status && !options->accel && (options->graph_launches || options->device >= 0))
        return usage_error("-G and --device are for a GPU; add --accel cuda or --accel hip");
    if (!status && options->ranks % options->threads)
        return usage_error("%ld ranks do not make whole processes of %ld threads; -n counts ranks, "
                           "and iterations are --iters",
                           options->ranks, options->threads);
    return status ? status : settle_sizes(options);
}
