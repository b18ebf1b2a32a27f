/* `weft explain` names what a job really runs, as its links and its kernels show. */
#include <dlfcn.h>
#include <sys/param.h>
#include <weft/inspect.h>
#include <weft/op.h>

#include "base/text.h"
#include "dda/kernels/arguments.h"
#include "harness/gpu.h"
#include "json_text.h"

#define MOST_BYTES (300 << 10)
#define ARENA_BYTES (2 * MOST_BYTES + 8192)

struct scenario {
    int nranks, nhosts;
    const char *gpu; /* the vendor, or NULL for the host */
    bool as_threads;
    const char *variables[4]; /* NAME=VALUE */
    const char *must_meet;    /* algorithms, or the scenario has not shown what it is for */
};

static const struct {
    enum trial_kind kind;
    enum weft_collective collective;
} calls[] = {
    { TRIAL_ALL_REDUCE, WEFT_ALL_REDUCE },   { TRIAL_REDUCE_SCATTER, WEFT_REDUCE_SCATTER },
    { TRIAL_REDUCE, WEFT_REDUCE },           { TRIAL_BROADCAST, WEFT_BROADCAST },
    { TRIAL_GATHER, WEFT_GATHER },           { TRIAL_SCATTER, WEFT_SCATTER },
    { TRIAL_ALL_GATHER, WEFT_ALL_GATHER },   { TRIAL_ALL_TO_ALL, WEFT_ALL_TO_ALL },
    { TRIAL_ALL_TO_ALLV, WEFT_ALL_TO_ALLV }, { TRIAL_BARRIER, WEFT_BARRIER },
};

struct member {
    struct rank *self;
    const struct scenario *scenario;
    void *stream;
    struct arena arena;
    unsigned turn;
    char met[1024];
};

static _Thread_local const char *launched;

static void note_launch(const void *kernel, const void *argument)
{
    const struct dda_call *dda = ((const struct dda_arguments *)argument)->calls;
    Dl_info symbol;

    REQUIRE(dladdr(kernel, &symbol) && symbol.dli_sname);
    if (!strstr(symbol.dli_sname, "weft_dda_"))
        launched = "plan";
    else if (dda->cut.shape & DDA_IN_LINES)
        launched = "dda/flagged";
    else if (dda->cut.shape & DDA_SHARES_IF_IN_PLACE)
        launched = "dda/one_shot";
    else if (dda->cut.shape & DDA_SHARES_IF_DIRECT)
        launched = "dda/two_shot_if_direct";
    else
        launched = dda->cut.shape & DDA_SHARES ? "dda/two_shot" : "dda/one_shot";
}

static long bytes_over_links(weft_comm *comm)
{
    json_object *facts = job_inspect(comm);
    json_object *peer;
    long bytes = 0;

    for (size_t i = 0; (peer = item_of(facts, "peers", i)); i++)
        bytes += number_of(peer, "bytes_sent") + number_of(peer, "bytes_received");
    json_object_put(facts);
    return bytes;
}

static const char *explained(const struct member *member, struct weft_question question)
{
    const struct scenario *scenario = member->scenario;
    char *text;

    question.size = sizeof(question);
    question.nranks = scenario->nranks;
    question.nhosts = MAX(scenario->nhosts, 1);
    question.on_host = !scenario->gpu;
    question.ranks_per_gpu = scenario->gpu && scenario->as_threads ? scenario->nranks : 1;
    REQUIRE_OK(weft_inspect_choice(&question, &text));
    json_object *answer = json_tokener_parse(text);
    json_object *uses = json_object_object_get(answer, "algorithm");
    const char *name = test_format("%s/%s", text_of(uses, "component"), text_of(uses, "algorithm"));
    json_object_put(answer);
    free(text);
    return name;
}

static void run_checked(struct member *member, struct trial trial, bool grouped)
{
    struct arena *arena = member->scenario->gpu ? &member->arena : NULL;
    struct guarded_trial guarded = { .trial = trial, .arena = arena };

    member->arena.used = 0;
    guarded_begin(&guarded, member->self);
    REQUIRE(!arena || client_copy(arena->base, arena->mirror, arena->used, member->stream));
    if (grouped)
        weft_group_start();
    REQUIRE_OK(trial_call(&guarded.trial, member->stream));
    if (grouped)
        REQUIRE_OK(weft_group_end());
    REQUIRE(!arena || (client_copy(arena->mirror, arena->base, arena->used, member->stream) &&
                       client_synchronize(member->stream)));
    REQUIRE(guarded_end(&guarded));
}

/* The call is the largest of up to @p bytes, or if @p above the smallest of more. */
static void compare(struct member *member, size_t call, uint64_t bytes, bool above)
{
    static const weft_datatype types[] = { WEFT_FLOAT32, WEFT_UINT8, WEFT_BFLOAT16, WEFT_INT64,
                                           WEFT_FLOAT8_E4M3 };
    struct rank *self = member->self;
    struct trial trial = { .kind = calls[call].kind,
                           .type = types[member->turn++ % LENGTH(types)] };
    struct weft_call one = { .collective = calls[call].collective, .type = trial.type, .count = 1 };
    uint64_t unit = weft_call_bytes(&one, self->nranks);
    bool grouped = member->turn % 3 == 0;

    trial.count = MAX(bytes / unit + above, 1);
    long before = self->rank ? 0 : bytes_over_links(self->comm);
    run_checked(member, trial, grouped);
    if (self->rank)
        return;
    const char *said = explained(member, (struct weft_question){ .collective = one.collective,
                                                                 .type = trial.type,
                                                                 .bytes = trial.count * unit,
                                                                 .grouped = grouped });
    const char *ran = job_last_algorithm(self->comm);
    bool is_plan = strncmp(ran, "plan/", 5) == 0;
    const char *label = test_format("%s of %zu bytes of type %d on %d ranks%s",
                                    trial_shapes[trial.kind].name, (size_t)(trial.count * unit),
                                    trial.type, self->nranks, grouped ? " in a group" : "");
    CHECKF(strcmp(said, ran) == 0, "%s: %s was explained, and %s ran", label, said, ran);
    if (member->scenario->gpu && gpu_double_state())
        CHECKF(strcmp(launched, is_plan ? "plan" : said) == 0,
               "%s: %s was explained, and the kernel was that of %s", label, said, launched);
    if (!member->scenario->gpu && self->nranks > 1 && trial.kind <= TRIAL_ALL_TO_ALL)
        CHECKF((bytes_over_links(self->comm) > before) == is_plan,
               "%s: %s was explained, which the links' counters do not bear out", label, said);
    if (!strstr(member->met, test_format("%s,", ran)))
        snprintf(member->met + strlen(member->met), sizeof(member->met) - strlen(member->met),
                 "%s,", ran);
}

/* Each side of each size at which an offer ends, and some sizes between. */
static void compare_at_each_size(struct member *member, size_t call, json_object *facts)
{
    uint64_t last = 0;
    json_object *offer;

    compare(member, call, 8, false);
    if (calls[call].kind > TRIAL_ALL_TO_ALL)
        return;
    compare(member, call, 3000 + 9000 * call, false);
    for (size_t i = 0; (offer = item_of(facts, "offers", i)); i++) {
        uint64_t limit = (uint64_t)number_of(offer, "max_bytes");
        if (strcmp(text_of(offer, "collective"), trial_shapes[calls[call].kind].name) != 0 ||
            !limit || limit == last || limit > MOST_BYTES - 1024)
            continue;
        compare(member, call, limit, false);
        compare(member, call, limit, true);
        last = limit;
    }
}

static void compare_all_calls(struct rank *self)
{
    struct member member = { self, self->argument, .arena.bytes = ARENA_BYTES };
    const struct scenario *scenario = member.scenario;
    char name[64];

    if (scenario->gpu) {
        gpu_open_client();
        REQUIRE(client_bind(0) && client_stream(&member.stream) &&
                client_alloc(CLIENT_DEVICE, ARENA_BYTES, (void **)&member.arena.base) &&
                client_alloc(CLIENT_PINNED, ARENA_BYTES, (void **)&member.arena.mirror));
        if (gpu_double_state())
            gpu_double_state()->on_launch = note_launch;
    }
    REQUIRE_OK(job_create(self, job_on_host(self->rank * scenario->nhosts / self->nranks, NULL)));
    json_object *facts = job_inspect(self->comm);
    for (size_t call = 0; call < LENGTH(calls); call++)
        compare_at_each_size(&member, call, facts);
    json_object_put(facts);
    for (const char *rest = scenario->must_meet;
         self->rank == 0 && weft_next_item(&rest, ',', name, sizeof(name));)
        CHECK_HAS(member.met, test_format("%s,", name));
}

static void play(const void *argument)
{
    const struct scenario *scenario = argument;

    if (scenario->gpu && real_gpu() && strcmp(real_gpu(), scenario->gpu) != 0)
        test_skip("it is for the other vendor's GPUs");
    if (scenario->gpu)
        gpu_choose(scenario->gpu);
    for (size_t i = 0; i < LENGTH(scenario->variables) && scenario->variables[i]; i++)
        putenv((char *)scenario->variables[i]);
    job_run((struct job){ .nranks = scenario->nranks,
                          .run = compare_all_calls,
                          .argument = scenario,
                          .as_threads = scenario->as_threads,
                          .creates_itself = true });
}

#define SCENARIO(name, ...)                                                                        \
    TEST(explain, name)                                                                            \
    {                                                                                              \
        play(&(struct scenario){ __VA_ARGS__ });                                                   \
    }

SCENARIO(one_rank, .nranks = 1, .must_meet = "dda/one_shot")

SCENARIO(ranks_of_one_host, .nranks = 3, .must_meet = "dda/one_shot,dda/one_shot_fp8,dda/two_shot")

SCENARIO(uneven_hosts, .nranks = 5, .nhosts = 2, .as_threads = true,
         .variables = { "WEFT_ENGINE_SCRATCH_BYTES=128K" }, .must_meet = "plan/pairwise")

SCENARIO(every_kind_of_rule_at_once, .nranks = 4, .as_threads = true,
         .variables = { "WEFT_COLL_DDA_LIMITS={'host': {'allreduce': '20K', 'in_group': false}}",
                        "NCCL_ALGO=allgather:Ring;broadcast:Ring;gather:^one_shot",
                        "WEFT_TUNING={'a': {'use': 'plan/pairwise', 'max_bytes': 5000}}",
                        "WEFT_DETERMINISTIC=1" },
         .must_meet = "dda/two_shot,plan/ring,plan/chain,plan/pairwise,plan/direct")

SCENARIO(gpus_with_one_block, .nranks = 2, .gpu = "cuda",
         .variables = { "NCCL_MAX_CTAS=1", "WEFT_COLL_DDA_ONE_SHOT_MAX=40K" },
         .must_meet = "dda/flagged,dda/one_shot,dda/two_shot,dda/two_shot_if_direct,plan/pairwise")

SCENARIO(gpus_with_three_blocks, .nranks = 3, .gpu = "cuda",
         .variables = { "NCCL_MAX_CTAS=3", "WEFT_COLL_DDA_ONE_SHOT_MAX=160K" },
         .must_meet = "dda/flagged,dda/one_shot,dda/two_shot")

SCENARIO(threads_that_share_a_gpu, .nranks = 4, .gpu = "cuda", .as_threads = true,
         .must_meet = "dda/flagged,dda/one_shot")

SCENARIO(gpus_whose_scratch_holds_few_blocks, .nranks = 2, .gpu = "cuda",
         .variables = { "WEFT_COLL_DDA_SCRATCH_BYTES=300K" },
         .must_meet = "dda/flagged,dda/one_shot")

SCENARIO(gpus_behind_a_gate, .nranks = 2, .gpu = "hip", .as_threads = true,
         .variables = { "WEFT_COLL_DDA_LIMITS={'gfx942': {'min_ranks': 2, 'alltoall': '20K'}}",
                        "NCCL_MAX_CTAS=2" },
         .must_meet = "dda/flagged,plan/pairwise,plan/linear")

SCENARIO(gpus_of_two_hosts, .nranks = 4, .nhosts = 2, .gpu = "cuda", .as_threads = true,
         .must_meet = "plan/pairwise")

TEST(explain, another_machines_gpus_get_the_blocks_that_the_settings_give)
{
    const char *explain =
        test_format("WEFT_COLL_DDA_LIMITS_GFX942_MIN_RANKS=2 $weft explain all_reduce --ranks 2 "
                    "--bytes 64K --topo %s/tests/source/tests/topo/machines/mi300x.xml",
                    test_build_dir());

    gpu_choose("hip");
    unsetenv("WEFT_ACCEL");
    CHECK_HAS(test_run("%s", explain).out, "uses  dda/flagged");
    CHECK_HAS(test_run("NCCL_MAX_CTAS=2 %s", explain).out, "uses  dda/one_shot");
    CHECK_HAS(test_run("%s --ranks 8 --bytes 9M", explain).out,
              "it takes 0 to 8388608 bytes, by coll.dda.limits.gfx942.allreduce");
}
