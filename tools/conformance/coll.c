/* What a coll component must do: offer alike everywhere, and write sound plans. */
#include <stdio.h>
#include <sys/param.h>
#include <weft/instance.h>

#include "conformance/coll_jobs.h"
#include "conformance/common.h"
#include "conformance/plan_check.h"

#define MAX_OFFERS 256
#define MAX_RANKS 4096
#define FEW_RANKS 9 /* up to which every variant of a call is tried */
#define LARGE_BYTES (4U << 20)
#define SHORT_COUNT 4096
#define LONGEST_BYTES (UINT64_C(1) << 36) /* past 2^32 elements of every type */
#define LARGEST_SETTING (1U << 30)        /* of engine.message_bytes and engine.scratch_bytes */

enum spread {
    ONE_HOST,
    EVEN,
    UNEVEN,
    ROUND_ROBIN, /* neighbours are never on one host */
    SPREADS
};

struct list {
    struct weft_offers offers; /* first, so that add() can find the rest */
    struct weft_coll_ops ops;
    size_t count;
    uint64_t limits; /* a hash of them */
    struct weft_offer items[MAX_OFFERS];
    char names[MAX_OFFERS][64]; /* as they were when added */
};

static void add(struct weft_offers *offers, const struct weft_offer *offer)
{
    struct list *list = (struct list *)offers;

    REQUIRE(list->count < MAX_OFFERS);
    if (!CHECKF(offer->name && *offer->name, "an offer has no name") ||
        !CHECKF(offer->min_bytes <= offer->max_bytes,
                "the offer %s has a min_bytes above its max_bytes", offer->name) ||
        !CHECKF(offer->max_error >= 0 && offer->max_error < 1,
                "the offer %s has a max_error of %g, which bounds nothing; give 0 to below 1",
                offer->name, offer->max_error))
        test_stop();
    snprintf(list->names[list->count], sizeof(*list->names), "%s", offer->name);
    list->items[list->count++] = *offer;
}

static void add_limit(struct weft_offers *offers, const struct weft_limit *limit)
{
    struct list *list = (struct list *)offers;

    if (!CHECKF(limit->setting && *limit->setting, "a limit names no setting"))
        test_stop();
    list->limits = (list->limits * 31 + limit->collective) * 31 + limit->max_bytes;
    list->limits = list->limits * 31 + limit->not_in_groups;
}

static struct weft_layout layout_of(int nranks, enum spread spread, bool on_gpus)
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
    const char *gpu = (nranks + (int)spread) % 2 ? "gfx942" : "sm_90";
    return (struct weft_layout){ .size = sizeof(struct weft_layout),
                                 .nranks = nranks,
                                 .nhosts = nhosts,
                                 .nprocesses = nranks,
                                 .host_of = hosts,
                                 .process_of = processes,
                                 .arch = on_gpus ? gpu : "host",
                                 .host_memory = !on_gpus };
}

static void collect(const struct weft_instance *instance, const struct weft_layout *layout,
                    struct list *list)
{
    list->offers = (struct weft_offers){ .size = sizeof(list->offers),
                                         .scratch_bytes = PLAN_CHECK_SCRATCH_BYTES,
                                         .add = add,
                                         .add_limit = add_limit };
    list->limits = 0;
    list->ops = *(const struct weft_coll_ops *)instance->ops;
    list->count = 0;
    if (list->ops.offer(instance->context, layout, &list->offers) != WEFT_OK)
        list->count = 0;
}

static const char *differing_field(const struct weft_offer *a, const struct weft_offer *b)
{
#define COMPARE(field)                                                                             \
    if (a->field != b->field)                                                                      \
    return #field
    COMPARE(op_class);
    COMPARE(collective);
    COMPARE(algorithm);
    COMPARE(score);
    COMPARE(min_bytes);
    COMPARE(max_bytes);
    COMPARE(excluded_types);
    COMPARE(excluded_ops);
    COMPARE(in_rank_order);
    COMPARE(start_ns);
    COMPARE(ns_per_mib);
    COMPARE(max_error);
    return NULL;
}

static bool are_alike(const struct list *a, const struct list *b, const struct weft_layout *layout)
{
    const char *field = a->count != b->count ? "number" : NULL;

    if (a->limits != b->limits)
        field = "limits";
    for (size_t i = 0; i < a->count && !field; i++)
        field = strcmp(a->names[i], b->names[i]) != 0 ? "name"
                                                      : differing_field(&a->items[i], &b->items[i]);
    return CHECKF(!field,
                  "the offers of ranks 0 and %d of %d differ in their %s; they may depend neither "
                  "on rank nor on crowded",
                  layout->rank, layout->nranks, field);
}

/* Overwrites the stack, where a name must not be. */
__attribute__((noinline)) static bool names_have_lasted(const struct list *list)
{
    volatile char stack[16384];

    for (size_t i = 0; i < sizeof(stack); i++)
        stack[i] = 0;
    for (size_t i = 0; i < list->count; i++)
        if (!CHECKF(strncmp(list->names[i], list->items[i].name, sizeof(*list->names) - 1) == 0,
                    "the name of the offer %s does not stay valid until close()", list->names[i]))
            return false;
    return true;
}

static void offers_are_the_same_on_every_rank(const struct subject *subject)
{
    static struct list lists[2];
    struct weft_instance *instance;

    REQUIRE_OK(weft_instance_open("coll", subject->name, NULL, &instance));
    for (int turn = 0; turn < 2 * 16 * SPREADS; turn++) {
        struct weft_layout layout =
            layout_of(1 + turn / SPREADS / 2, (enum spread)(turn / 2 % SPREADS), turn % 2);
        collect(instance, &layout, &lists[0]);
        for (; layout.rank < layout.nranks; layout.rank++) {
            layout.crowded = layout.rank % 2;
            collect(instance, &layout, &lists[1]);
            if (!are_alike(&lists[0], &lists[1], &layout) || !names_have_lasted(&lists[0]))
                test_stop();
        }
    }
    weft_instance_close(instance);
}

/* The count nearest to @p bytes that the offer takes, or 0. It is at least @p fewest if it can be.
 */
static size_t count_for(const struct plan_case *plans, uint64_t bytes, size_t fewest)
{
    const struct weft_offer *offer = &plans->offer;
    struct weft_call one = { .collective = offer->collective,
                             .type = plans->call.type,
                             .count = 1 };
    uint64_t unit = MAX(weft_call_bytes(&one, plans->layout.nranks), 1);
    size_t least = howmany(offer->min_bytes, unit);
    size_t count = MIN(MAX(MAX(bytes / unit, fewest), least), offer->max_bytes / unit);

    return count >= least ? count : 0;
}

/* An all-reduce gets a share per rank and a few elements more; the rest get short blocks. */
static size_t short_count(const struct plan_case *plans)
{
    size_t nranks = (size_t)plans->layout.nranks;
    size_t each = nranks <= FEW_RANKS ? 19 : 1;

    return count_for(plans, 0,
                     plans->offer.collective == WEFT_ALL_REDUCE ? each * nranks + 3 : each);
}

/*
 * Returns false if the call is too large to check. Short calls must take several slices too, and
 * long ones only a few, so they get other settings. An offer's limit may depend on its scratch.
 */
static bool check_call(struct plan_case *plans, size_t count)
{
    struct weft_call *call = &plans->call;

    call->count = count;
    uint64_t bytes = weft_call_bytes(call, plans->layout.nranks);
    plans->message_bytes = count < SHORT_COUNT ? 64 : 256 << 10;
    plans->scratch_bytes = PLAN_CHECK_SCRATCH_BYTES;
    if (bytes > 2 * LARGE_BYTES && plans->offer.max_bytes == WEFT_SIZE_UNLIMITED) {
        plans->scratch_bytes = MIN(UINT64_C(1) << (63 - __builtin_clzll(bytes)), LARGEST_SETTING);
        plans->message_bytes = plans->scratch_bytes / 4;
    }
    const char *fault = plan_fault(plans);
    if (!CHECKF(!fault || fault == plan_too_large,
                "%s for collective %d of %zu elements of type %d, with operator %d%s, on %d ranks "
                "and %d hosts of %s: %s",
                plans->offer.name, call->collective, call->count, call->type, call->op,
                plans->in_place ? " in place" : "", plans->layout.nranks, plans->layout.nhosts,
                plans->layout.arch, fault))
        test_stop();
    return !fault;
}

/* Odd numbers of elements, a factor of four apart, since ends and remainders are where bugs are. */
static int check_long_calls(struct plan_case *plans, int turn)
{
    int too_large = 0;
    size_t last = 0;

    for (uint64_t bytes = LARGE_BYTES << turn % 2; bytes <= LONGEST_BYTES; bytes *= 4) {
        size_t count = count_for(plans, bytes, (count_for(plans, bytes, 0) + 1021) | 1);
        if (count > last)
            too_large += !check_call(plans, last = count);
    }
    return too_large;
}

/* Of the types that the offer takes, one for each pair of element size and partial size. */
static int list_types(const struct weft_offer *offer, weft_datatype types[WEFT_NUM_TYPES])
{
    uint64_t seen = 0;
    int count = 0;

    for (int i = WEFT_NUM_TYPES - 1; i >= 0; i--) {
        weft_datatype type = (weft_datatype)i;
        uint64_t widths = 1ULL << (weft_type_size(type) + 4 * weft_partial_size(type));
        if (offer->excluded_types >> type & 1 || seen & widths)
            continue;
        seen |= widths;
        types[count++] = type;
    }
    return count;
}

/* Of the operators that it takes, the two that scale and one that does not. */
static int list_ops(const struct weft_offer *offer, weft_red_op ops[3])
{
    int count = 0;

    if (!weft_collective_reduces(offer->collective)) {
        ops[0] = WEFT_SUM;
        return 1;
    }
    for (weft_red_op op = WEFT_SUM; op <= WEFT_PRE_MUL_SUM; op++)
        if (!(offer->excluded_ops >> op & 1) && (!count || op >= WEFT_AVG))
            ops[count++] = op;
    return count;
}

/* Many ranks get one variant, which @p turn picks. Returns how many calls were too large. */
static int check_offer(struct plan_case *plans, int turn)
{
    enum weft_collective collective = plans->offer.collective;
    int nranks = plans->layout.nranks;
    weft_datatype types[WEFT_NUM_TYPES];
    weft_red_op ops[3];
    int ntypes = list_types(&plans->offer, types);
    int nops = list_ops(&plans->offer, ops);
    int variants = 2 * ntypes * nops;
    int too_large = 0;

    for (int i = 0; i < (nranks <= FEW_RANKS ? variants : MIN(variants, 1)); i++) {
        int variant = (turn + i) % variants;
        plans->in_place = variant % 2;
        plans->max_chains = (int[]){ WEFT_PLAN_MAX_CHAINS, 1, 3 }[(turn + i / 2) % 3];
        plans->call = (struct weft_call){ .collective = collective,
                                          .type = types[variant / 2 % ntypes],
                                          .op = ops[variant / 2 / ntypes],
                                          .root = weft_collective_has_root(collective)
                                                      ? (turn + i) * 7 % nranks
                                                      : 0 };
        size_t count = collective == WEFT_BARRIER ? 0 : short_count(plans);
        if (count || collective == WEFT_BARRIER)
            too_large += !check_call(plans, count);
        if (!count || nranks > FEW_RANKS)
            continue;
        /* At its limit, an offer's scratch is likely to be full. */
        if (plans->offer.max_bytes != WEFT_SIZE_UNLIMITED)
            too_large += !check_call(plans, count_for(plans, plans->offer.max_bytes, 0));
        if (i == 0)
            too_large += check_long_calls(plans, turn / 2);
    }
    return too_large;
}

static void check_plans(const struct subject *subject, int fewest, int most)
{
    static struct list list;
    struct weft_instance *instance;
    int too_large = 0;
    int turn = 0;

    REQUIRE_OK(weft_instance_open("coll", subject->name, NULL, &instance));
    struct plan_case plans = { .ops = instance->ops,
                               .context = instance->context,
                               .most_steps = subject->thorough ? 1U << 28 : 1U << 23 };
    if (!plans.ops->plan)
        test_skip(NOT_APPLICABLE);
    for (int nranks = fewest; nranks <= most; nranks++) {
        for (enum spread spread = nranks > 64 ? EVEN : ONE_HOST;
             spread < (nranks > 64 ? ROUND_ROBIN : SPREADS); spread++) {
            for (int on_gpus = 0; on_gpus < 2; on_gpus++, turn += 7) {
                plans.layout = layout_of(nranks, spread, on_gpus);
                collect(instance, &plans.layout, &list);
                for (size_t i = 0; i < list.count; i++) {
                    plans.offer = list.items[i];
                    if (plans.offer.collective < WEFT_NUM_COLLECTIVES &&
                        plans.offer.collective != WEFT_SEND_RECV)
                        too_large += check_offer(&plans, turn + turn / 14 + (int)i);
                }
            }
        }
    }
    weft_instance_close(instance);
    if (too_large)
        test_skip("%d calls are too large to simulate, and the rest are sound", too_large);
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

static void the_descriptor_is_whole(const struct subject *subject)
{
    check_descriptor("coll", subject);
}

static void offer_once(const struct subject *subject)
{
    static const int numbers[2];
    struct weft_layout layout = { sizeof(layout),     0, 2, 1, 1, numbers, numbers, "host",
                                  .host_memory = true };
    struct list *list = malloc(sizeof(*list));
    struct weft_instance *instance;

    REQUIRE(list);
    REQUIRE_OK(weft_instance_open("coll", subject->name, NULL, &instance));
    collect(instance, &layout, list);
    names_have_lasted(list);
    weft_instance_close(instance);
    free(list);
}

static void it_opens_on_several_threads(const struct subject *subject)
{
    check_on_threads(offer_once, subject);
}

static const struct conformance_case cases[] = {
    PLAIN_CASE(the_descriptor_is_whole),           PLAIN_CASE(it_opens_on_several_threads),
    PLAIN_CASE(offers_are_the_same_on_every_rank), PLAIN_CASE(plans_are_sound_on_1_to_64_ranks),
    PLAIN_CASE(plans_are_sound_on_many_ranks),     { 0 },
};

const struct conformance_case *const coll_suite[] = { cases, coll_job_cases, coll_put_cases,
                                                      coll_moe_cases, NULL };
