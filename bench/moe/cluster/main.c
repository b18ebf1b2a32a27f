/*
 * Times a dispatch and a combine of bf16, by rank and in place, on the pretended hosts of
 * bench/cluster. It prints a line for each count of tokens: the layout, that count, the median
 * microseconds, the share of the NICs' rate, the bytes that they carried for each that had to
 * cross, and "right" or "wrong".
 */
#include <pthread.h>
#include <sys/param.h>
#include <unistd.h>

#include "cluster/hosts.h"
#include "cluster/nics.h"
#include "gpu/client.h"
#include "gpu/timing.h"
#include "moe/model.h"

#define TRIALS 3
#define MOST_PAIRS 16
#define TOKENS_IN_A_ROW 2048 /* a trial has about so many */

#define USAGE                                                                                      \
    "usage: moe-cluster-bench [OPTION...] LAYOUT TOKENS...\n"                                      \
    "  -H HIDDEN   (7168)\n"                                                                       \
    "  -b BLOCKS   of each NIC (3)\n"                                                              \
    "  -r GB/S     of each NIC (50)\n"                                                             \
    "  -w SECONDS  after which a trial has failed (3)\n"

struct rank {
    struct moe_trial trial;
    weft_stream stream;
    weft_comm *comm;
    weft_moe *moe;
};

static int hidden = 7168, nic_blocks = 3, nic_rate = 50, patience = 3;
static const char *layout_name;
static struct layout layout;
static char **cells;
static weft_unique_id id;
static pthread_barrier_t all_ranks;
static _Atomic size_t wrong_ranks;

/* True on one rank. */
static bool meet(const struct rank *self)
{
    pthread_barrier_wait(&all_ranks);
    return self->trial.rank == 0;
}

static void enqueue(const struct rank *self, bool dispatches, bool combines)
{
    if (dispatches)
        need(weft_moe_dispatch(self->moe, &self->trial.dispatch, self->stream) == WEFT_OK,
             "a dispatch");
    if (combines)
        need(weft_moe_combine(self->moe, &self->trial.combine, self->stream) == WEFT_OK,
             "a combine");
}

/* The first turn brings the ranks in step, and is not timed. Only rank 0 gets the time. */
static double run(const struct rank *self, bool dispatches, bool combines, size_t timed_turns)
{
    meet(self);
    nics_add_gate(self->stream);
    enqueue(self, dispatches, combines);
    nics_add_stamp(self->stream, self->trial.rank, STAMP_FIRST);
    for (size_t i = 0; i < timed_turns; i++)
        enqueue(self, dispatches, combines);
    nics_add_stamp(self->stream, self->trial.rank, STAMP_LAST);
    double time = meet(self) ? nics_run() : 0;
    meet(self);
    return time;
}

static bool gives_right_results(struct rank *self)
{
    run(self, true, false, 0);
    bool is_right = moe_trial_check_rows(&self->trial) && moe_trial_load_results(&self->trial);
    run(self, false, true, 0);
    return is_right && moe_trial_check_sums(&self->trial);
}

/* Of all ranks together: a row for each token and each other host that has one of its experts. */
static double bytes_that_must_cross(const struct moe_trial *trial)
{
    size_t rows = 0;

    for (int rank = 0; rank < trial->nranks; rank++) {
        for (size_t index = 0; index < trial->tokens; index++) {
            struct moe_token token = moe_token_of(trial, rank, index);
            unsigned hosts = 0;
            for (int k = 0; k < trial->config.top_k; k++)
                hosts |= 1U << host_of(moe_rank_of_expert(trial, token.ids[k]));
            rows += (size_t)__builtin_popcount(hosts & ~(1U << host_of(rank)));
        }
    }
    return (double)(rows * trial->config.hidden * weft_type_size(trial->config.type));
}

static uint64_t bytes_carried(void)
{
    uint64_t bytes = 0;

    for (int nic = 0; nic < layout.nranks; nic++)
        bytes += plugin_traffic(nic).bytes;
    return bytes;
}

static void measure(struct rank *self)
{
    struct moe_trial *trial = &self->trial;
    size_t pairs = MAX(2, MIN(MOST_PAIRS, TOKENS_IN_A_ROW / trial->tokens));
    double times[TRIALS];

    if (!gives_right_results(self)) {
        fprintf(stderr, "rank %d: %s\n", trial->rank, trial->error);
        wrong_ranks++;
    }
    uint64_t before = bytes_carried();
    for (size_t i = 0; i < TRIALS; i++)
        times[i] = run(self, true, true, pairs) / (double)pairs;
    if (!meet(self))
        return;
    double time = median(times, TRIALS);
    double least = 2 * bytes_that_must_cross(trial);
    printf("%s %zu %.1f %.3f %.3f %s\n", layout_name, trial->tokens, time,
           least / layout.nranks / nic_rate / 1000 / time,
           (double)(bytes_carried() - before) / (double)(TRIALS * (pairs + 1)) / least,
           wrong_ranks ? "wrong" : "right");
}

static void run_cell(struct rank *self, size_t tokens)
{
    struct moe_trial *trial = &self->trial;
    struct moe_arena arena;

    need(tokens > 0, "reading a count of tokens");
    trial->tokens = trial->config.max_tokens = tokens;
    need(weft_moe_create(self->comm, &trial->config, &self->moe) == WEFT_OK &&
             moe_arena_open(&arena, moe_trial_bytes(trial), true, self->stream) &&
             moe_trial_place(trial, &arena, self->moe) && moe_trial_load_tokens(trial),
         "the set-up");
    measure(self);
    meet(self);
    weft_moe_destroy(self->moe);
    moe_arena_close(&arena);
}

static void *run_rank(void *argument)
{
    struct rank *self = argument;

    become_rank(self->trial.rank);
    need(client_bind(0) && (self->trial.rank || weft_get_unique_id(&id) == WEFT_OK), "the GPU");
    meet(self);
    weft_config config = WEFT_CONFIG_INITIALIZER;
    config.device = 0;
    need(weft_comm_init_rank_config(&self->comm, layout.nranks, id, self->trial.rank, &config) ==
             WEFT_OK,
         "creation");
    for (char **cell = cells; *cell; cell++)
        run_cell(self, strtoul(*cell, NULL, 10));
    return NULL;
}

static bool read_options(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "H:b:r:w:")) != -1;) {
        int *number = option == 'H'   ? &hidden
                      : option == 'b' ? &nic_blocks
                      : option == 'r' ? &nic_rate
                                      : &patience;
        if (option == '?' || (*number = (int)strtol(optarg, NULL, 10)) < 1)
            return false;
    }
    if (argc - optind < 2)
        return false;
    layout_name = argv[optind];
    layout = read_layout(layout_name);
    cells = argv + optind + 1;
    return layout.nhosts > 1 && layout.nranks <= MAX_NICS;
}

int main(int argc, char **argv)
{
    static struct rank ranks[MAX_NICS];
    pthread_t threads[MAX_NICS];
    int devices;

    if (!read_options(argc, argv))
        return fputs(USAGE, stderr), 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    hosts_set_environment();
    hosts_open(layout, 0);
    need(client_open("cuda", &devices) && client_bind(0), "the GPU");
    nics_open(layout.nranks, nic_blocks, nic_rate, patience, seat_of_thread);
    plugin_copy_short_messages();
    pthread_barrier_init(&all_ranks, NULL, (unsigned)layout.nranks);
    for (int rank = 0; rank < layout.nranks; rank++) {
        ranks[rank].trial = (struct moe_trial){
            .config = { sizeof(struct weft_moe_config), .hidden = (size_t)hidden, .experts = 128,
                        .top_k = 8, .type = WEFT_BFLOAT16 },
            .nranks = layout.nranks,
            .rank = rank,
            .layout = WEFT_MOE_BY_RANK_PADDED,
            .is_in_place = true,
        };

        /* A first launch loads its kernel, which waits for all others. */
        need(client_stream(&ranks[rank].stream), "a stream");
        nics_add_stamp(ranks[rank].stream, rank, STAMP_FIRST);
        need(client_synchronize(ranks[rank].stream), "a stream");
    }
    for (int rank = 0; rank < layout.nranks; rank++)
        need(pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]) == 0, "a thread");
    for (int rank = 0; rank < layout.nranks; rank++)
        pthread_join(threads[rank], NULL);
    _Exit(wrong_ranks != 0); /* the library's threads are still running */
}
