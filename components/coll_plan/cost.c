#include "coll_plan/cost.h"

#define EXTRA_MESSAGE 0.3 /* of a hop, for each message of a stage after the first */
#define REDUCING 0.5      /* of moving a byte, for reducing or repacking it */
#define COPY_STEP 0.03    /* of a hop within a host, for each small copy */
#define GPU_HOP_US 4.3    /* for a kernel to see a flag, act on it and set its own */
#define GPU_COPY_US 0.75
#define GPU_SPEED_UP 60.0

struct cost {
    double near_hops, far_hops;   /* one after another */
    double near_bytes, far_bytes; /* per byte of the call: by one rank, and out of one host */
    double copies;
    bool overlaps; /* the two kinds of bytes move at once */
};

struct shape {
    enum weft_collective collective;
    double ranks, hosts, local, rails, exits;
    double depth, far_depth;
    double phases; /* an all-reduce is a reduce-scatter and an all-gather */
    double extra;  /* for reducing */
    bool on_gpu;
};

static double depth_of(int count)
{
    return count > 1 ? 32 - __builtin_clz((unsigned)count - 1) : 0;
}

static double fan(double messages)
{
    return messages < 1 ? 0 : 1 + EXTRA_MESSAGE * (messages - 1);
}

/* A GPU's warps see to a stage's messages all at once. */
static double near_fan(struct shape s)
{
    return s.on_gpu ? s.local > 1 : fan(s.local - 1);
}

static struct cost logarithmic(struct shape s, enum pattern pattern)
{
    bool whole = s.collective == WEFT_ALL_REDUCE || s.collective == WEFT_BROADCAST ||
                 s.collective == WEFT_REDUCE;
    bool folds = pattern == PATTERN_DOUBLING && ((int)s.ranks & ((int)s.ranks - 1));
    double bytes = whole ? s.depth + folds : s.collective == WEFT_ALL_TO_ALL ? s.depth / 2 : 1;
    double far = pattern == PATTERN_BRUCK && s.hosts > 1
                     ? s.depth
                     : MIN(s.depth, s.far_depth + folds * (s.hosts > 1));

    return (struct cost){
        .near_hops = s.depth + folds - far,
        .far_hops = far,
        .near_bytes = bytes * (1 + s.extra) + (whole ? 0 : 2 * REDUCING),
        .far_bytes =
            (pattern == PATTERN_TREE ? 1 : s.local) * bytes * s.far_depth / MAX(s.depth, 1),
        .copies = s.collective == WEFT_ALL_TO_ALL ? 3 * s.ranks : 2,
    };
}

static struct cost pipelined(struct shape s, enum pattern pattern)
{
    double others = (s.ranks - 1) / s.ranks;
    double remote = (s.ranks - s.local) / s.ranks;
    double crossing = s.hosts > 1 ? MIN(1, s.hosts * s.exits / s.ranks) : 0;
    double hops = s.phases * (s.ranks - 1);
    double bytes = s.phases * others;

    if (pattern == PATTERN_DIRECT || pattern == PATTERN_LINEAR)
        return (struct cost){ s.phases * near_fan(s), s.phases * fan(s.ranks - s.local),
                              bytes + s.extra,
                              s.phases * remote * (pattern == PATTERN_DIRECT ? s.local : 1),
                              .overlaps = true };
    if (pattern == PATTERN_RAILS)
        return (struct cost){ s.phases * s.hosts * near_fan(s), s.phases * (s.hosts - 1),
                              s.phases * (s.local - 1 / s.hosts) / s.rails + s.extra,
                              s.phases * (s.hosts - 1) / s.hosts, .overlaps = true };
    if (pattern != PATTERN_RING) {
        hops += pattern == PATTERN_ORDERED ? s.ranks : 0;
        bytes = s.phases * (pattern == PATTERN_ORDERED ? 2 : 1);
    }
    return (struct cost){ hops * (1 - crossing), hops * crossing, bytes + s.extra,
                          s.hosts > 1 ? bytes * s.exits : 0, .overlaps = true };
}

static struct cost cost_of(struct shape s, enum pattern pattern)
{
    bool has_root = weft_collective_has_root(s.collective);

    if (pattern == PATTERN_ONE_SHOT)
        return (struct cost){ .near_hops = 1, .near_bytes = (s.ranks - 1) * (1 + s.extra) };
    if (pattern == PATTERN_MESH)
        return (struct cost){ .near_hops = 1 + has_root,
                              .near_bytes = has_root ? 1 + s.extra : (s.ranks - 1) / s.ranks };
    if (pattern == PATTERN_BUNDLED)
        return (struct cost){ 2 * near_fan(s), fan(MAX(1, s.hosts / s.rails)), 3 + 4 * REDUCING,
                              s.local * (s.ranks - s.local) / s.ranks, .copies = 3 * s.ranks };
    return pattern <= PATTERN_TREE ? logarithmic(s, pattern) : pipelined(s, pattern);
}

void plan_predict(const struct speeds *speeds, const struct weft_layout *layout,
                  const struct hosts *hosts, enum pattern pattern, struct weft_offer *offer)
{
    struct shape shape = { offer->collective,
                           layout->nranks,
                           hosts->count,
                           hosts->most,
                           hosts->fewest,
                           hosts->most_exits,
                           depth_of(layout->nranks),
                           depth_of(hosts->count),
                           offer->collective == WEFT_ALL_REDUCE ? 2 : 1,
                           weft_collective_reduces(offer->collective) ? REDUCING : 0,
                           !layout->host_memory };
    struct cost cost = cost_of(shape, pattern);
    double gpu_us = layout->host_memory ? 0 : GPU_HOP_US;
    double near = cost.near_bytes / speeds->host_gbits / (layout->host_memory ? 1 : GPU_SPEED_UP);
    /* Where GPUs have a link to each other, talking to one at a time leaves the rest idle. */
    if (shape.on_gpu &&
        (pattern <= PATTERN_TREE || (pattern >= PATTERN_RING && pattern <= PATTERN_ORDERED)))
        near *= MAX(shape.local - 1, 1);
    double far = cost.far_bytes / speeds->network_gbits;
    double start_us =
        cost.near_hops * (speeds->host_us + gpu_us) +
        cost.far_hops * (speeds->network_us + gpu_us) +
        cost.copies * (COPY_STEP * speeds->host_us + (shape.on_gpu ? GPU_COPY_US : 0));

    offer->start_ns = 1 + (uint64_t)(start_us * 1e3);
    offer->ns_per_mib = (uint64_t)((cost.overlaps ? MAX(near, far) : near + far) * (8 << 20));
}
