/* What a coll component must do: offer alike everywhere, write sound plans, and get jobs right. */
#include <pthread.h>
#include <stdio.h>
#include <sys/param.h>
#include <weft/inspect.h>
#include <weft/instance.h>

#include "conformance/plan_check.h"
#include "conformance/suite.h"
#include "json_text.h"
#include "reference/trial.h"

#define MAX_OFFERS 256
#define MAX_RANKS 4096
#define JOB_RANKS 5

enum spread {
    ONE_HOST,
    EVEN,
    UNEVEN,
    ROUND_ROBIN, /* neighbours are never on one host */
    SPREADS
};

struct list {
    struct weft_offers offers; /* first, so that add() can find the rest */
    size_t count;
    struct weft_offer items[MAX_OFFERS];
};

static void add(struct weft_offers *offers, const struct weft_offer *offer)
{
    struct list *list = (struct list *)offers;

    REQUIRE(list->count < MAX_OFFERS && offer->name && offer->min_bytes <= offer->max_bytes);
    list->items[list->count++] = *offer;
}

static struct weft_layout layout_of(int nranks, enum spread spread)
{
    static int hosts[MAX_RANKS];
    static int processes[MAX_RANKS];
    int each = MIN(8, MAX(1, nranks / 2));
    int nhosts = 1;

    while (nranks % each)
        each--;
    for (int rank = 0, local_rank = 0; rank < nranks; rank++, local_rank++) {
        if (spread == UNEVEN && local_rank == 2 + (nhosts * 5 + nranks) % 7) {
            nhosts++;
            local_rank = 0;
        }
        hosts[rank] = spread == EVEN          ? rank / each
                      : spread == ROUND_ROBIN ? rank % (nranks / 5 + 2)
                                              : nhosts - 1;
        nhosts = MAX(nhosts, hosts[rank] + 1);
        processes[rank] = rank;
    }
    return (struct weft_layout){
        sizeof(struct weft_layout), 0, nranks, nhosts, nranks, hosts, processes, "host",
        .host_memory = true
    };
}

static void collect(const struct weft_instance *instance, const struct weft_layout *layout,
                    struct list *list)
{
    list->offers = (struct weft_offers){ sizeof(list->offers), PLAN_CHECK_SCRATCH_BYTES, add };
    list->count = 0;
    if (((const struct weft_coll_ops *)instance->ops)
            ->offer(instance->context, layout, &list->offers) != WEFT_OK)
        list->count = 0;
}

static void offers_are_the_same_on_every_rank(const struct subject *subject)
{
    static struct list lists[2];
    struct weft_instance *instance;

    REQUIRE_OK(weft_instance_open("coll", subject->name, NULL, &instance));
    for (int turn = 0; turn < 16 * SPREADS; turn++) {
        struct weft_layout layout = layout_of(1 + turn / SPREADS, (enum spread)(turn % SPREADS));
        collect(instance, &layout, &lists[0]);
        layout.rank = layout.nranks - 1;
        collect(instance, &layout, &lists[1]);
        REQUIRE(lists[0].count == lists[1].count);
        for (const struct weft_offer *a = lists[0].items, *b = lists[1].items;
             a < lists[0].items + lists[0].count; a++, b++)
            CHECK(a->collective == b->collective && a->algorithm == b->algorithm &&
                  a->score == b->score && a->min_bytes == b->min_bytes &&
                  a->max_bytes == b->max_bytes && a->start_ns == b->start_ns);
    }
    weft_instance_close(instance);
}

/* An all-reduce gets a share per rank and a few elements more; the rest get short blocks. */
static void check_offer(struct plan_case *plans, int variant)
{
    const struct weft_offer *offer = &plans->offer;
    int nranks = plans->layout.nranks;
    size_t count = nranks <= 9 ? 19 : 1;

    plans->in_place = variant % 2;
    plans->call =
        (struct weft_call){ .collective = offer->collective, .type = WEFT_FLOAT32, .count = 1 };
    plans->call.op = weft_collective_reduces(offer->collective) && variant % 3 == 2
                         ? WEFT_PRE_MUL_SUM
                         : WEFT_SUM;
    plans->call.root = weft_collective_has_root(offer->collective) ? variant * 7 % nranks : 0;
    uint64_t unit = weft_call_bytes(&plans->call, nranks);
    count = offer->collective == WEFT_ALL_REDUCE ? count * (size_t)nranks + 3 : count;
    plans->call.count =
        offer->collective == WEFT_BARRIER
            ? 0
            : MIN(MAX(count, howmany(offer->min_bytes, unit)), offer->max_bytes / unit);
    if (offer->excluded_types >> WEFT_FLOAT32 & 1 || offer->excluded_ops >> plans->call.op & 1 ||
        (!plans->call.count && offer->collective != WEFT_BARRIER) || offer->min_bytes > 1 << 20)
        return;
    const char *fault = plan_fault(plans);
    if (!CHECKF(!fault, "%s for collective %d of %zu elements%s, on %d ranks and %d hosts: %s",
                offer->name, offer->collective, plans->call.count,
                plans->in_place ? " in place" : "", nranks, plans->layout.nhosts, fault))
        test_stop();
}

static void check_plans(const struct subject *subject, int fewest, int most)
{
    static struct list list;
    struct weft_instance *instance;

    REQUIRE_OK(weft_instance_open("coll", subject->name, NULL, &instance));
    struct plan_case plans = { .ops = instance->ops, .context = instance->context };
    if (!plans.ops->plan)
        test_skip(NOT_APPLICABLE);
    for (int nranks = fewest; nranks <= most; nranks++) {
        for (enum spread spread = nranks > 64 ? EVEN : ONE_HOST;
             spread < (nranks > 64 ? ROUND_ROBIN : SPREADS); spread++) {
            plans.layout = layout_of(nranks, spread);
            collect(instance, &plans.layout, &list);
            for (size_t i = 0; i < list.count; i++) {
                plans.offer = list.items[i];
                for (int variant = 0; variant < (nranks > 9 ? 1 : 6); variant++)
                    check_offer(&plans, variant + nranks + (int)spread);
            }
        }
    }
    weft_instance_close(instance);
}

static void plans_are_sound_on_1_to_64_ranks(const struct subject *subject)
{
    check_plans(subject, 1, 64);
}

static void plans_are_sound_on_many_ranks(const struct subject *subject)
{
    static const int samples[] = { 129, 1000, 4096 };

    for (size_t i = 0; i < (subject->thorough ? LENGTH(samples) : 1); i++)
        check_plans(subject, samples[i], samples[i]);
}

struct member {
    pthread_t thread;
    const char *name;
    weft_unique_id id;
    struct trial trial;
    bool was_used;
};

static void try_call(struct member *self)
{
    struct trial *trial = &self->trial;
    char *send = malloc(trial_send_bytes(trial) + 1);
    char *recv = malloc(MAX(trial_send_bytes(trial), trial_recv_bytes(trial)) + 1);
    char *facts;

    REQUIRE(send && recv);
    trial_place(trial, send + 1, recv + 1);
    trial_fill(trial);
    REQUIRE_OK(trial_call(trial, NULL));
    CHECKF(trial_count_wrong(trial) == 0,
           "%s of %zu elements of type %d, with operator %d, is wrong on rank %d of %d",
           trial_shapes[trial->kind].name, trial->count, trial->type, trial->op, trial->rank,
           trial->nranks);
    free(send);
    free(recv);
    if (self->was_used)
        return;
    REQUIRE_OK(weft_inspect_comm(trial->comm, &facts));
    json_object *json = json_tokener_parse(facts);
    self->was_used =
        strcmp(text_of(json_object_object_get(json, "last_used"), "component"), self->name) == 0;
    json_object_put(json);
    free(facts);
}

static void *be_member(void *argument)
{
    static const size_t counts[] = { 1, 7, 1001, 70001 };
    struct member *self = argument;
    struct trial *trial = &self->trial;
    weft_config config = WEFT_CONFIG_INITIALIZER;
    char settings[512];

    snprintf(settings, sizeof(settings), "{\"coll\": {\"%s\": {\"priority\": 1000}}}", self->name);
    config.settings = settings;
    config.device = WEFT_DEVICE_HOST;
    REQUIRE_OK(
        weft_comm_init_rank_config(&trial->comm, trial->nranks, self->id, trial->rank, &config));
    for (trial->kind = 0; trial->kind < TRIAL_KINDS; trial->kind++) {
        const struct trial_shape *shape = &trial_shapes[trial->kind];
        for (unsigned turn = 0; turn < 2 * WEFT_NUM_TYPES; turn++) {
            trial->type = (weft_datatype)(turn / 2);
            trial->op = shape->reduces ? (weft_red_op)(turn % (NUMBER_MUL_SUM + 1)) : WEFT_SUM;
            trial->root = shape->has_root ? (int)turn % trial->nranks : 0;
            trial->count = counts[turn % 7 % LENGTH(counts)];
            trial->in_place = shape->works_in_place && turn % 5 < 2;
            trial->seed = turn;
            try_call(self);
        }
    }
    CHECK_STATUS(weft_comm_destroy(trial->comm), WEFT_OK);
    return NULL;
}

static void jobs_on_the_host_are_right(const struct subject *subject)
{
    struct member members[JOB_RANKS];
    bool was_used = false;
    weft_unique_id id;

    for (int nranks = 1; nranks <= JOB_RANKS; nranks++) {
        REQUIRE_OK(weft_get_unique_id(&id));
        for (int rank = 0; rank < nranks; rank++) {
            members[rank] = (struct member){ .name = subject->name,
                                             .id = id,
                                             .trial = { .rank = rank, .nranks = nranks } };
            REQUIRE(pthread_create(&members[rank].thread, NULL, be_member, &members[rank]) == 0);
        }
        for (int rank = 0; rank < nranks; rank++)
            pthread_join(members[rank].thread, NULL);
        was_used |= members->was_used;
    }
    if (!was_used)
        test_skip("it took no call of up to %d ranks on one host's memory", JOB_RANKS);
}

static const struct conformance_case cases[] = {
    PLAIN_CASE(offers_are_the_same_on_every_rank),
    PLAIN_CASE(plans_are_sound_on_1_to_64_ranks),
    PLAIN_CASE(plans_are_sound_on_many_ranks),
    PLAIN_CASE(jobs_on_the_host_are_right),
    { 0 },
};

const struct conformance_case *const coll_suite[] = { cases, NULL };
