/* dda, direct data access: collectives within a host that read the peers' memory. */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/peer_rate.h"
#include "dda/gate.h"
#include "dda/gpu_call.h"
#include "dda/host/call.h"

#define FABRIC_GBITS 1600 /* the least that NVLink or xGMI gives a GPU among eight */
#define FP8_ONE_SHOT_MAX 4096

struct dda {
    struct dda_host host; /* first: it is the context of its own operations */
    struct dda_gpu gpu;
};

static weft_status dda_open(const struct weft_services *services, const void *config,
                            void **context)
{
    struct dda *dda = calloc(1, sizeof(*dda));
    if (!dda)
        return services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot open");
    dda->gpu.services = dda->host.peers.services = services;
    dda->gpu.config = dda->host.config = config;
    if (services->device != WEFT_DEVICE_HOST) {
        dda->gpu.staged_bytes = services->add_counter(services, "staged_bytes");
        dda->gpu.direct_bytes = services->add_counter(services, "direct_bytes");
    }
    *context = dda;
    return WEFT_OK;
}

static void dda_close(void *context)
{
    struct dda *dda = context;

    dda_host_close(&dda->host);
    free(dda);
}

/*
 * One shot reads n - 1 inputs whole; two shots read about two, but wait twice. Even two ranks gain
 * once the inputs have left the cores' own caches, since a share comes back from the peer's.
 */
static uint64_t one_shot_max(const struct dda_config *config, const struct weft_layout *layout)
{
    uint64_t beyond_two = (uint64_t)layout->nranks - 2;

    if (config->one_shot_max != WEFT_SIZE_AUTO)
        return config->one_shot_max;
    if (layout->nranks < 2)
        return WEFT_SIZE_UNLIMITED;
    if (layout->host_memory)
        return beyond_two ? MAX(256, 8192 / beyond_two) : 1U << 20;
    if (!beyond_two)
        return 512U << 10;
    /* A slower link, such as PCIe, carries fewer of the extra bytes in the time of that wait. */
    double gbits = peer_gbits_of(layout, layout->nranks);
    double share = gbits > 0 ? MIN(gbits / FABRIC_GBITS, 1) : 1;
    return (uint64_t)(share * (3U << 19)) / beyond_two;
}

/* The setting counts what a rank receives, of which weft_call_bytes() may be one peer's part. */
static uint64_t flagged_max(const struct dda_config *config, enum weft_collective collective,
                            int nranks)
{
    bool one_block = collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE;

    /* Its lines go one way only, and the alternative has a barrier and a fence. */
    if (collective == WEFT_BROADCAST)
        return config->flagged_max / (uint64_t)MAX(nranks / 2, 1);
    return one_block ? config->flagged_max / (uint64_t)nranks : config->flagged_max;
}

/* Scores choose among dda's algorithms, so this is only for those who ask what a call will take. */
static void predict(const struct weft_layout *layout, enum dda_algorithm algorithm,
                    struct weft_offer *offer)
{
    uint64_t nranks = (uint64_t)layout->nranks;
    bool reads_all = offer->collective == WEFT_ALL_REDUCE || offer->collective == WEFT_REDUCE;
    bool shares = algorithm == DDA_TWO_SHOT || algorithm == DDA_TWO_SHOT_IF_DIRECT;
    uint64_t passes = shares ? 2 : reads_all ? nranks : 1;
    uint64_t meeting_ns = layout->host_memory ? 150 + 100 * nranks : 4000;

    offer->start_ns = meeting_ns * (shares ? 2 : 1);
    offer->ns_per_mib = passes * (layout->host_memory ? 150000 : 5000);
}

/*
 * Converting fp8 costs a CPU more than reading it, so ranks gain from sharing the work far sooner.
 */
static void offer_apart_for_fp8(struct weft_offer offer, struct weft_offers *offers)
{
    const uint32_t fp8 = 1U << WEFT_FLOAT8_E4M3 | 1U << WEFT_FLOAT8_E5M2;

    offer.excluded_types =
        offer.max_bytes > FP8_ONE_SHOT_MAX && offer.max_bytes != WEFT_SIZE_UNLIMITED ? fp8 : 0;
    offers->add(offers, &offer);
    if (!offer.excluded_types)
        return;
    offer.name = "one_shot_fp8";
    offer.excluded_types = ~fp8;
    offer.max_bytes = FP8_ONE_SHOT_MAX;
    offers->add(offers, &offer);
}

/* Of those that take a call, the one of highest score gets it, and then the first. */
static struct weft_offer offer_of(const struct weft_layout *layout, enum weft_collective collective,
                                  enum dda_algorithm algorithm, uint64_t max_bytes)
{
    static const struct {
        const char *name;
        int score;
    } algorithms[] = {
        [DDA_TWO_SHOT] = { "two_shot", 0 },
        [DDA_TWO_SHOT_IF_DIRECT] = { "two_shot_if_direct", 0 },
        [DDA_ONE_SHOT] = { "one_shot", 1 },
        [DDA_FLAGGED] = { "flagged", 2 },
    };
    struct weft_offer offer = { .collective = collective,
                                .algorithm = (int)algorithm,
                                .name = algorithms[algorithm].name,
                                .score = algorithms[algorithm].score,
                                .max_bytes = max_bytes,
                                .in_rank_order = true,
                                .takes_proposals = layout->host_memory };

    predict(layout, algorithm, &offer);
    return offer;
}

static void offer_collective(const struct dda_config *config, const struct weft_layout *layout,
                             enum weft_collective collective, struct weft_offers *offers)
{
    bool on_gpus = !layout->host_memory;
    bool reduces_whole = collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE;
    enum dda_algorithm for_long = dda_long_algorithm(collective, layout);
    bool can_share = on_gpus ? for_long != DDA_ONE_SHOT : reduces_whole;
    struct weft_offer offer;

    if (on_gpus && for_long == DDA_TWO_SHOT_IF_DIRECT) {
        offer = offer_of(layout, collective, for_long, WEFT_SIZE_UNLIMITED);
        offers->add(offers, &offer);
    }
    if (can_share) {
        offer = offer_of(layout, collective, DDA_TWO_SHOT, WEFT_SIZE_UNLIMITED);
        offers->add(offers, &offer);
    }
    offer = offer_of(layout, collective, DDA_ONE_SHOT,
                     can_share ? one_shot_max(config, layout) : WEFT_SIZE_UNLIMITED);
    if (can_share && !on_gpus && config->one_shot_max == WEFT_SIZE_AUTO)
        offer_apart_for_fp8(offer, offers);
    else
        offers->add(offers, &offer);
    if (on_gpus && config->flagged_max) {
        uint64_t fits = dda_gpu_flagged_capacity(config, layout, offers->max_blocks, collective);
        offer = offer_of(layout, collective, DDA_FLAGGED,
                         MIN(fits, flagged_max(config, collective, layout->nranks)));
        offers->add(offers, &offer);
    }
}

static weft_status dda_offer(void *context, const struct weft_layout *layout,
                             struct weft_offers *offers)
{
    struct dda *dda = context;
    const struct dda_config *config = dda->host.config;
    const char *why_not;

    const struct dda_row *row = dda_gate_row(config, layout, &why_not);
    if (row && !layout->host_memory && layout->nranks > DDA_GPU_MAX_RANKS) {
        row = NULL;
        why_not = "its kernels take at most 32 ranks";
    }
    if (!row)
        return dda->host.peers.services->fail(WEFT_INVALID_USAGE, 0, "%s", why_not);

    for (enum weft_collective collective = 0; collective < WEFT_NUM_COLLECTIVES; collective++) {
        if (collective == WEFT_SEND_RECV ||
            (!layout->host_memory && weft_collective_is_uneven(collective)))
            continue;
        dda_gate_add_limits(config, row, collective, offers);
        offer_collective(config, layout, collective, offers);
    }
    return WEFT_OK;
}

static weft_status dda_attach(void *context, struct weft_comm_services *comm)
{
    struct dda *dda = context;

    if (!comm->team->layout->host_memory) {
        dda->gpu.one_shot_max = one_shot_max(dda->gpu.config, comm->team->layout);
        return dda_gpu_open(&dda->gpu, comm);
    }
    dda->host.peers.layout = comm->team->layout;
    dda->host.peers.accel = comm->accel;
    return dda_host_open(&dda->host, comm->team);
}

static weft_status dda_enqueue(void *context, int algorithm, const struct weft_call *const *calls,
                               size_t count, weft_stream stream)
{
    (void)algorithm; /* each call has its own */
    return dda_gpu_enqueue(&((struct dda *)context)->gpu, calls, count, stream);
}

static const struct weft_coll_ops dda_ops = {
    .size = sizeof(dda_ops),
    .offer = dda_offer,
    .attach = dda_attach,
    .start = dda_host_start,
    .progress = dda_host_progress,
    .cancel = dda_host_cancel,
    .enqueue = dda_enqueue,
    .merges_collectives = true,
};

WEFT_EXPORT const struct weft_component weft_component_coll_dda = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_COLL_ABI,
    .kind = "coll",
    .name = "dda",
    .priority = 80,
    .summary = "direct access to the peers' memory, within a host",
    .params = dda_params,
    .param_size = sizeof(struct weft_param),
    .config_size = sizeof(struct dda_config),
    .open = dda_open,
    .close = dda_close,
    .ops = &dda_ops,
};
