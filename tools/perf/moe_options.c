#include "perf/moe_options.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "commands.h"
#include "launch.h"

const char moe_usage[] =
    "usage: weft perf moe [-n RANKS] [OPTION...]\n\n"
    "Times a dispatch and a combine together, and checks both.\n\n"
    "  -n, --ranks N          start N local ranks (2); omit it under mpirun, srun or torchrun\n"
    "  -b, --mintokens N      the first number of tokens on each rank (1)\n"
    "  -e, --maxtokens N      the last (128)\n"
    "  -f, --stepfactor N     multiply each by N (2)\n"
    "      --hidden N         values in a token (7168)\n"
    "      --experts N        on all ranks together (128)\n"
    "      --top_k N          experts of each token (8)\n"
    "  -d, --datatype TYPE    bfloat16, half or float (bfloat16)\n"
    "      --format NAME      plain, fp8 or to_fp8 (plain)\n"
    "      --layout NAME      by_rank, by_rank_padded, by_expert or by_expert_padded (by_expert)\n"
    "      --in_place         by_rank_padded, in the exchange's own rows\n"
    "      --routing NAME     uniform, skewed, ragged or one_expert (uniform)\n"
    "      --seed N           of the tokens and their routing (0)\n"
    "      --iters N          timed iterations (20)\n"
    "      --accel NAME       where the tokens are: host, cuda or hip (WEFT_ACCEL, or host)\n"
    "      --device N         put every rank on GPU N, not each on that of its local rank\n"
    "  -t, --nthreads N       ranks per process, a thread each (1)\n"
    "  -G, --cudagraph N      capture the iterations in a graph, and time N launches of it (0)\n"
    "      --rendezvous H:P   where rank 0 listens, if the launcher does not tell\n"
    "      --json             print JSON, not a table\n\n"
    "The exit status is 1 if a value is wrong or a call fails.";

enum {
    OPTION_HIDDEN = 256,
    OPTION_EXPERTS,
    OPTION_TOP_K,
    OPTION_FORMAT,
    OPTION_LAYOUT,
    OPTION_IN_PLACE,
    OPTION_ROUTING,
    OPTION_SEED,
    OPTION_ITERS,
    OPTION_ACCEL,
    OPTION_DEVICE,
    OPTION_RENDEZVOUS,
    OPTION_JSON
};

static int read_trial_option(int option, struct moe_trial *trial)
{
    static const char *const types[] = { "bfloat16", "half", "float", NULL };
    long number = 0;
    int choice = 0;
    int status = 0;

    switch (option) {
    case 'd':
        status = read_choice(types, false, &choice);
        trial->config.type = (weft_datatype[]){ WEFT_BFLOAT16, WEFT_FLOAT16, WEFT_FLOAT32 }[choice];
        break;
    case OPTION_HIDDEN:
        status = read_number(1, WEFT_MOE_MAX_HIDDEN, &number);
        trial->config.hidden = (size_t)number;
        break;
    case OPTION_EXPERTS:
        status = read_number(1, WEFT_MOE_MAX_EXPERTS, &number);
        trial->config.experts = (int)number;
        break;
    case OPTION_TOP_K:
        status = read_number(1, WEFT_MOE_MAX_TOP_K, &number);
        trial->config.top_k = (int)number;
        break;
    case OPTION_FORMAT:
        status = read_choice(moe_format_names, false, &choice);
        trial->format = (enum weft_moe_format)choice;
        break;
    case OPTION_LAYOUT:
        status = read_choice(moe_layout_names, false, &choice);
        trial->layout = (enum weft_moe_layout)choice;
        break;
    case OPTION_ROUTING:
        status = read_choice(moe_routing_names, false, &choice);
        trial->routing = (enum moe_routing)choice;
        break;
    case OPTION_SEED:
        status = read_number(0, INT32_MAX, &number);
        trial->seed = (uint64_t)number;
        break;
    default:
        trial->is_in_place = true;
    }
    return status;
}

static int read_option(int option, void *into)
{
    struct moe_options *options = into;
    struct perf_options *job = &options->job;

    switch (option) {
    case 'n':
        return read_number(1, WEFT_MOE_MAX_RANKS, &job->ranks);
    case 'b':
        return read_number(1, WEFT_MOE_MAX_TOKENS, &options->min_tokens);
    case 'e':
        return read_number(1, WEFT_MOE_MAX_TOKENS, &options->max_tokens);
    case 'f':
        return read_number(2, WEFT_MOE_MAX_TOKENS, &job->factor);
    case 't':
        return read_number(1, WEFT_MOE_MAX_RANKS, &job->threads);
    case 'G':
        return read_number(0, INT32_MAX, &job->graph_launches);
    case OPTION_ITERS:
        return read_number(1, INT32_MAX, &job->iterations);
    case OPTION_ACCEL:
        return perf_read_accel(job);
    case OPTION_DEVICE:
        return read_number(0, 1023, &job->device);
    case OPTION_RENDEZVOUS:
        job->rendezvous = optarg;
        return 0;
    case OPTION_JSON:
        job->json = true;
        return 0;
    default:
        return read_trial_option(option, &options->trial);
    }
}

static int complete(struct moe_options *options)
{
    struct perf_options *job = &options->job;
    const char *accel = getenv("WEFT_ACCEL");

    if (accel && (strcmp(accel, "cuda") == 0 || strcmp(accel, "hip") == 0))
        job->accel = accel;
    if (!options->max_tokens)
        options->max_tokens = MAX(options->min_tokens, 128);
    if (options->trial.is_in_place)
        options->trial.layout = WEFT_MOE_BY_RANK_PADDED;
    if (!job->ranks && job->threads > 1 && !has_launcher())
        job->ranks = job->threads;
    if (options->min_tokens > options->max_tokens)
        return usage_error("--mintokens is above --maxtokens");
    if (job->ranks % job->threads)
        return usage_error("--ranks must be a multiple of --nthreads");
    if (job->graph_launches && !job->accel)
        return usage_error("--cudagraph needs a GPU; add --accel cuda or --accel hip");
    return 0;
}

int moe_parse(int argc, char **argv, struct moe_options *options)
{
    static const struct option long_options[] = {
        { "ranks", required_argument, NULL, 'n' },
        { "mintokens", required_argument, NULL, 'b' },
        { "maxtokens", required_argument, NULL, 'e' },
        { "stepfactor", required_argument, NULL, 'f' },
        { "datatype", required_argument, NULL, 'd' },
        { "nthreads", required_argument, NULL, 't' },
        { "cudagraph", required_argument, NULL, 'G' },
        { "hidden", required_argument, NULL, OPTION_HIDDEN },
        { "experts", required_argument, NULL, OPTION_EXPERTS },
        { "top_k", required_argument, NULL, OPTION_TOP_K },
        { "format", required_argument, NULL, OPTION_FORMAT },
        { "layout", required_argument, NULL, OPTION_LAYOUT },
        { "in_place", no_argument, NULL, OPTION_IN_PLACE },
        { "routing", required_argument, NULL, OPTION_ROUTING },
        { "seed", required_argument, NULL, OPTION_SEED },
        { "iters", required_argument, NULL, OPTION_ITERS },
        { "accel", required_argument, NULL, OPTION_ACCEL },
        { "device", required_argument, NULL, OPTION_DEVICE },
        { "rendezvous", required_argument, NULL, OPTION_RENDEZVOUS },
        { "json", no_argument, NULL, OPTION_JSON },
        { 0 },
    };

    *options = (struct moe_options){
        .job = { .factor = 2, .iterations = 20, .threads = 1, .device = -1 },
        .trial = { .config = { .size = sizeof(struct weft_moe_config),
                               .hidden = 7168,
                               .experts = 128,
                               .top_k = 8,
                               .type = WEFT_BFLOAT16 },
                   .layout = WEFT_MOE_BY_EXPERT,
                   .is_weighted = true },
        .min_tokens = 1,
    };
    argv[0] = "perf moe";
    if (read_options(argc, argv, "n:b:e:f:d:t:G:", long_options, read_option, options))
        return EXIT_USAGE;
    return optind < argc ? usage_error("perf moe takes only options") : complete(options);
}
