/*
 * Times a dispatch and a combine of bf16 under graph replay. It prints a line for each cell: the
 * contender, the ranks, the tokens of each, the median microseconds, and "right" or "wrong".
 */
#include <math.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "contender.h"
#include "gpu/client.h"
#include "gpu/timing.h"
#include "moe/arena.h"
#include "moe/model.h"
#include "reference/numbers.h"

#define TRIALS 7
#define REPLAYS 3

#define USAGE                                                                                      \
    "usage: moe-bench [-n RANKS] [-H HIDDEN] [-k TOP_K] [-e EXPERTS] [-s] [-l NCCL_LIBRARY] "      \
    "cuda|hip CONTENDER:TOKENS...\n  -s skews the routing\n"

#pragma weak nccl_ep_contenders

static void dispatch(struct rank *self)
{
    need(weft_moe_dispatch(self->moe, &self->trial.dispatch, self->stream) == WEFT_OK,
         "a dispatch");
}

static void combine(struct rank *self)
{
    need(weft_moe_combine(self->moe, &self->trial.combine, self->stream) == WEFT_OK, "a combine");
}

static const struct contender weft_contenders[] = {
    { "weft_in_place", BY_TRIAL, WEFT_MOE_BY_RANK_PADDED, true, .dispatch = dispatch, combine },
    { "weft_by_rank", BY_TRIAL, WEFT_MOE_BY_RANK, .dispatch = dispatch, combine },
    { "weft_by_expert", BY_TRIAL, WEFT_MOE_BY_EXPERT_PADDED, .dispatch = dispatch, combine },
    { 0 },
};

static struct moe_trial shape = {
    .config = { sizeof(shape.config), .hidden = 7168, .experts = 128, .top_k = 8,
                .type = WEFT_BFLOAT16 },
    .nranks = MOST_RANKS,
    .has_wide_ids = true,
    .is_weighted = true,
};
static char **cells;
static weft_unique_id id;
static pthread_barrier_t barrier;
static _Atomic int wrong_results;

void meet_threads(void)
{
    pthread_barrier_wait(&barrier);
}

void meet(const struct rank *self)
{
    need(client_synchronize(self->stream), "a stream");
    meet_threads();
}

static const struct contender *contender_of(const char *cell)
{
    const struct contender *lists[] = { weft_contenders, nccl_contenders, nccl_ep_contenders,
                                        NULL };

    for (size_t i = 0; lists[i]; i++)
        for (const struct contender *each = lists[i]; each->name; each++)
            if (strncmp(cell, each->name, strlen(each->name)) == 0 &&
                cell[strlen(each->name)] == ':')
                return each;
    return NULL;
}

static double factor_of(const struct moe_trial *trial, const struct moe_token *token,
                        enum factor factor)
{
    unsigned ranks = 0;
    double weights = 0;

    for (int k = 0; k < trial->config.top_k && token->ids[k] >= 0; k++) {
        ranks |= 1U << moe_rank_of_expert(trial, token->ids[k]);
        weights += token->weights[k];
    }
    if (factor == ALL_RANKS)
        return trial->nranks;
    return factor == ITS_RANKS ? __builtin_popcount(ranks) : weights;
}

static bool has_right_sums(struct moe_trial *trial, enum factor factor)
{
    const uint16_t *sums = moe_mirror_of(trial, trial->combine.tokens);
    bool is_right = moe_mirror(trial, trial->sums_at, trial->end, false);

    for (size_t index = 0; index < trial->tokens; index++) {
        struct moe_token token = moe_token_of(trial, trial->rank, index);
        for (size_t column = index % 97; column < trial->config.hidden; column += 97) {
            double wanted =
                factor_of(trial, &token, factor) * moe_value(moe_token_key(trial, &token), column);
            double got = number_decode(WEFT_BFLOAT16, sums[index * trial->config.hidden + column]);
            is_right &= fabs(got - wanted) <= fabs(wanted) / 32;
        }
    }
    return is_right;
}

static double time_pairs(struct rank *self, const struct contender *contender)
{
    size_t pairs = MAX(2, MIN(50, 4096 / self->trial.tokens));
    double times[TRIALS];
    void *graph;

    /* A contender may connect, or compile and load kernels, on first use. */
    contender->dispatch(self);
    meet(self);
    contender->combine(self);
    meet(self);
    need(client_begin_capture(self->stream), "a capture");
    for (size_t i = 0; i < pairs; i++) {
        contender->dispatch(self);
        contender->combine(self);
    }
    need(client_end_capture(self->stream, &graph), "a capture");
    for (size_t trial = 0; trial < TRIALS; trial++) {
        meet(self);
        need(client_replay(graph, self->stream), "a replay"); /* which brings the ranks in step */
        need(client_synchronize(self->stream), "a stream");
        double start = now_us();
        for (int i = 0; i < REPLAYS; i++)
            need(client_replay(graph, self->stream), "a replay");
        need(client_synchronize(self->stream), "a stream");
        times[trial] = (now_us() - start) / REPLAYS / (double)pairs;
    }
    meet(self);
    client_destroy_graph(graph);
    return median(times, TRIALS);
}

static void run_cell(struct rank *self, const char *cell)
{
    const struct contender *contender = contender_of(cell);
    struct moe_trial *trial = &self->trial;
    int wrong_before = wrong_results;
    struct moe_arena arena;

    trial->tokens = trial->config.max_tokens = strtoul(strchr(cell, ':') + 1, NULL, 10);
    trial->layout = contender->layout;
    trial->is_in_place = contender->is_in_place;
    trial->capacity = contender->factor == BY_TRIAL ? 0 : 1; /* the others have rows of their own */
    need(weft_moe_create(self->comm, &trial->config, &self->moe) == WEFT_OK &&
             moe_arena_open(&arena, moe_trial_bytes(trial), true, self->stream) &&
             moe_trial_place(trial, &arena, self->moe) && moe_trial_load_tokens(trial),
         "the set-up");
    meet(self);
    if (contender->open)
        contender->open(self);
    meet(self);
    double microseconds = time_pairs(self, contender);
    if (contender->close)
        contender->close(self);
    meet(self);
    if (contender->factor == BY_TRIAL ? !moe_trial_run(trial, self->moe, self->comm)
                                      : !has_right_sums(trial, contender->factor))
        wrong_results++;
    meet(self);
    if (trial->rank == 0)
        printf("%s %d %zu %.1f %s\n", contender->name, trial->nranks, trial->tokens, microseconds,
               wrong_results == wrong_before ? "right" : "wrong");
    weft_moe_destroy(self->moe);
    moe_arena_close(&arena);
    meet(self);
}

static void *run_rank(void *argument)
{
    struct rank *self = argument;
    weft_config config = WEFT_CONFIG_INITIALIZER;

    config.device = 0;
    need(client_bind(0) && client_stream(&self->stream) &&
             weft_comm_init_rank_config(&self->comm, shape.nranks, id, self->trial.rank, &config) ==
                 WEFT_OK,
         "creation");
    for (char **cell = cells; *cell; cell++)
        run_cell(self, *cell);
    return NULL;
}

static bool read_options(int argc, char **argv, const char **nccl)
{
    for (int option; (option = getopt(argc, argv, "n:H:k:e:sl:")) != -1;) {
        long number = optarg ? strtol(optarg, NULL, 10) : 0;
        if (option == 'n')
            shape.nranks = (int)number;
        else if (option == 'H')
            shape.config.hidden = (size_t)number;
        else if (option == 'k')
            shape.config.top_k = (int)number;
        else if (option == 'e')
            shape.config.experts = (int)number;
        else if (option == 's')
            shape.routing = MOE_SKEWED;
        else if (option == 'l')
            *nccl = optarg;
        else
            return false;
    }
    for (int i = optind + 1; i < argc; i++)
        if (!contender_of(argv[i]))
            return false;
    return argc - optind > 1 && shape.nranks > 0 && shape.nranks <= MOST_RANKS;
}

int main(int argc, char **argv)
{
    static struct rank ranks[MOST_RANKS];
    pthread_t threads[MOST_RANKS];
    const char *nccl = NULL;
    char blocks[8];
    int devices;

    if (!read_options(argc, argv, &nccl))
        return fputs(USAGE, stderr), 2;
    cells = argv + optind + 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    snprintf(blocks, sizeof(blocks), "%d", BLOCKS_OF_A_RANK);
    setenv("NCCL_MAX_CTAS", blocks, 0);
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    setenv("NCCL_NVLS_ENABLE", "0", 0);
    setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    need(client_open(argv[optind], &devices) && client_bind(0) &&
             weft_get_unique_id(&id) == WEFT_OK,
         "the GPU");
    if (nccl)
        nccl_create(nccl, ranks, shape.nranks);
    for (char **cell = cells; *cell; cell++)
        need(nccl || contender_of(*cell)->factor == BY_TRIAL, "finding NCCL (give it with -l)");
    pthread_barrier_init(&barrier, NULL, (unsigned)shape.nranks);
    for (int i = 0; i < shape.nranks; i++) {
        ranks[i].trial = shape;
        ranks[i].trial.rank = i;
        need(pthread_create(&threads[i], NULL, run_rank, &ranks[i]) == 0, "a thread");
    }
    for (int i = 0; i < shape.nranks; i++)
        pthread_join(threads[i], NULL);
    _Exit(wrong_results != 0);
}
