/* What the GPU programs of large jobs may cost, counted from those of a few of their ranks. */
#include <limits.h>
#include <sys/param.h>
#include <unistd.h>

#include "api/connect.h"
#include "api/explain.h"
#include "exec/gpu/compile/compile_plan.h"
#include "exec/gpu/fifo_sizes.h"
#include "harness/harness.h"
#include "select/table.h"

#define LOCAL_RANKS 8
#define SAMPLES 5
#define MOST_PASSES 64
#define MIB ((size_t)1 << 20)

struct large_job {
    struct weft_simulated_job simulated;
    struct weft_fifos *fifos;
    struct weft_plan_compiler compiler;
    struct weft_builder builder;
};

struct tally {
    struct {
        int first, last; /* of its stages that use the network, on any rank */
    } passes[MOST_PASSES];
    size_t nic_bytes;     /* the most that one sends or receives */
    size_t message_bytes; /* the lowest mean that a rank has */
    size_t messages;      /* the most that a rank sends and receives */
    size_t program_bytes;
};

static void open_job(struct large_job *job, int nhosts)
{
    int nranks = nhosts * LOCAL_RANKS;
    struct weft_question question = {
        .size = sizeof(question),
        .type = WEFT_FLOAT32,
        .nranks = nranks,
        .nhosts = nhosts,
        .topology_file =
            test_format("%s/tests/source/bench/simulation/machine.xml", test_build_dir()),
    };
    const struct weft_comm *comm = &job->simulated.comm;

    if (access(test_format("%s/lib/weft/accel_cuda.so", test_build_dir()), F_OK) != 0)
        test_skip("accel_cuda is not built");
    REQUIRE_OK(weft_simulated_job_open(&job->simulated, &question));
    job->fifos = calloc(1, sizeof(*job->fifos) + (size_t)nranks * sizeof(*job->fifos->peers));
    REQUIRE(job->fifos);
    job->fifos->local_ranks = LOCAL_RANKS;
    weft_fifos_size(job->fifos, &comm->runtime->core, comm->accel.properties.max_blocks,
                    nranks - LOCAL_RANKS);
    REQUIRE((job->fifos->ends = calloc(job->fifos->count, sizeof(struct weft_fifo))));
}

static void close_job(struct large_job *job)
{
    weft_plan_compiler_free(&job->compiler);
    weft_builder_free(&job->builder);
    free(job->fifos->ends);
    free(job->fifos);
    weft_comm_clear(&job->simulated.comm);
    free(job->simulated.seats);
}

static void become_rank(struct large_job *job, int rank)
{
    job->simulated.comm.layout.rank = rank;
    for (int peer = 0; peer < job->simulated.comm.layout.nranks; peer++)
        job->fifos->peers[peer] = (struct weft_gpu_peer){
            .path = peer / LOCAL_RANKS == rank / LOCAL_RANKS ? WEFT_PATH_PEER : WEFT_PATH_NET,
            .local_rank = peer % LOCAL_RANKS,
        };
}

static void note_stages(const struct weft_routed_pass *pass, size_t number, struct tally *tally)
{
    for (size_t i = 0; i < pass->transfers.count; i++) {
        size_t index = pass->transfers.items[i].index;
        int stage = pass->kept.steps.items[index].step.stage;
        if (!pass->routes.items[index].is_net)
            continue;
        tally->passes[number].first = MIN(tally->passes[number].first, stage);
        tally->passes[number].last = MAX(tally->passes[number].last, stage);
    }
}

static void count_rank(struct large_job *job, const struct weft_task *task, struct tally *tally)
{
    const struct weft_exposure hidden[2] = { { 0 } };
    const struct weft_builder *builder = &job->builder;
    size_t bytes[2] = { 0 };
    size_t messages = 0;
    size_t number = 0;

    do {
        REQUIRE(number < MOST_PASSES);
        REQUIRE_OK(
            weft_compile_plan(&job->compiler, task, job->fifos, hidden, number, &job->builder));
        note_stages(&job->compiler.pass, number++, tally);
        tally->program_bytes = MAX(tally->program_bytes, builder->program.bytes);
        for (size_t i = 0; i < builder->net.count; i++) {
            const struct weft_instruction *each = &builder->net.items[i].instruction;
            uint64_t longest = MIN(each->slice, each->piece) * builder->program.width;
            bytes[builder->net.items[i].sends] += each->count * each->size;
            messages += howmany(each->count, longest);
        }
    } while (weft_plan_has_next_pass(&job->compiler.pass.kept));
    tally->nic_bytes = MAX(tally->nic_bytes, MAX(bytes[0], bytes[1]));
    tally->messages = MAX(tally->messages, messages);
    if (messages)
        tally->message_bytes = MIN(tally->message_bytes, (bytes[0] + bytes[1]) / messages);
}

/* The root, which is rank 0, the last rank, and some between. */
static struct tally count_call(struct large_job *job, enum weft_collective collective, size_t bytes)
{
    int nranks = job->simulated.comm.layout.nranks;
    struct weft_task task = { .comm = &job->simulated.comm,
                              .call = { .collective = collective,
                                        .type = WEFT_BFLOAT16,
                                        .count = 1,
                                        /* NOLINTBEGIN(performance-no-int-to-ptr): never touched */
                                        .send = (void *)(1ULL << 44),
                                        .recv = (void *)(2ULL << 44) } };
    /* NOLINTEND(performance-no-int-to-ptr) */
    struct tally tally = { .message_bytes = SIZE_MAX };

    task.call.count = bytes / weft_call_bytes(&task.call, nranks);
    task.choice = weft_table_find(task.comm->table,
                                  &(struct weft_query){ .call = &task.call, .bytes = bytes });
    REQUIRE(task.choice);
    for (size_t i = 0; i < MOST_PASSES; i++) {
        tally.passes[i].first = INT_MAX;
        tally.passes[i].last = INT_MIN;
    }
    for (int sample = 0; sample < SAMPLES; sample++) {
        become_rank(job, sample * (nranks - 1) / (SAMPLES - 1));
        count_rank(job, &task, &tally);
    }
    return tally;
}

static int hops_of(const struct tally *tally)
{
    int hops = 0;

    for (size_t i = 0; i < MOST_PASSES; i++)
        if (tally->passes[i].first <= tally->passes[i].last)
            hops += tally->passes[i].last - tally->passes[i].first + 1;
    return hops;
}

static void check_bounds(int nhosts)
{
    static const struct {
        enum weft_collective collective;
        int crossings; /* of a host's NICs together, in calls' worth */
    } cases[] = { { WEFT_ALL_REDUCE, 2 }, { WEFT_REDUCE_SCATTER, 1 },
                  { WEFT_ALL_GATHER, 1 }, { WEFT_BROADCAST, 1 },
                  { WEFT_REDUCE, 1 },     { WEFT_ALL_TO_ALL, LOCAL_RANKS } };
    int hops_of_a_tree = 2 * __builtin_ctz((unsigned)nhosts); /* up and down a binary one */
    struct large_job job = { 0 };

    open_job(&job, nhosts);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        for (size_t bytes = 64 << 10; bytes <= 1024 * MIB; bytes *= 128) {
            struct tally tally = count_call(&job, cases[i].collective, bytes);
            double least = (double)bytes * cases[i].crossings / LOCAL_RANKS;
            const char *call =
                test_format("%s of %zu bytes", weft_collective_name(cases[i].collective), bytes);

            if (!weft_collective_has_root(cases[i].collective))
                least *= 1 - 1.0 / nhosts;
            CHECKF(tally.program_bytes < job.fifos->large_room_bytes[WEFT_TRAFFIC_COLLECTIVE],
                   "%s has a program of %zu bytes", call, tally.program_bytes);
            if (bytes < 1024 * MIB) {
                CHECKF(hops_of(&tally) <= hops_of_a_tree, "%s takes %d hops", call,
                       hops_of(&tally));
                CHECKF(tally.messages <= (size_t)nhosts * 2, "%s takes %zu messages", call,
                       tally.messages);
                continue;
            }
            CHECKF((double)tally.nic_bytes <= 1.05 * least, "%s takes %zu bytes through a NIC",
                   call, tally.nic_bytes);
            CHECKF(tally.message_bytes >= 60 << 10, "%s has messages of %zu bytes", call,
                   tally.message_bytes);
        }
    }
    CHECK(job.fifos->local_bytes + 2 * weft_fifos_net_bytes(job.fifos, true) +
              weft_fifos_private_bytes(job.fifos) <=
          128 * MIB);
    close_job(&job);
}

TEST(plan_bounds, of_1024_ranks)
{
    check_bounds(128);
}

TEST(plan_bounds, of_16384_ranks)
{
    check_bounds(2048);
}
