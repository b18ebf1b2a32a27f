/* What crosses the network, and who relays for whom. */
#include "coll_moe/islands.h"
#include "harness/cluster.h"
#include "moe/rank.h"

/* Every token goes to all four ranks, two of which are on the other host. */
static const struct weft_moe_config to_all = { sizeof(to_all), 4096, 64, 4, 4, 1, WEFT_FLOAT32 };

static void exchange_once(struct rank *self)
{
    struct moe_trial trial = {
        .config = to_all, .nranks = self->nranks, .rank = self->rank, .tokens = to_all.max_tokens
    };
    struct moe_arena arena;
    weft_moe *moe;

    REQUIRE(moe_arena_open(&arena, moe_trial_bytes(&trial), false, NULL));
    REQUIRE_OK(weft_moe_create(self->comm, &to_all, &moe));
    moe_require(&trial,
                moe_trial_place(&trial, &arena, moe) && moe_trial_run(&trial, moe, self->comm));
    REQUIRE_OK(weft_moe_destroy(moe));
    moe_arena_close(&arena);
}

TEST(moe, a_token_crosses_once_to_each_host_and_once_back)
{
    long payload = 2 * 2 * (long)(to_all.max_tokens * to_all.hidden * sizeof(float));

    setenv("WEFT_ACCEL", "host", 1);
    cluster_create(2, 1);
    job_run((struct job){ 4, .run = exchange_once, .prepare = cluster_place_rank });
    for (int host = 0; host < 2; host++) {
        long sent = cluster_bytes_sent(host, 0);
        CHECKF(sent >= payload && sent < payload * 5 / 4, "%ld bytes for %ld", sent, payload);
    }
}

struct plan {
    struct moe_shape shape;
    int32_t member_ranks[WEFT_MOE_MAX_RANKS];
    uint32_t target_of[WEFT_MOE_MAX_RANKS];
    struct moe_link links[2 * WEFT_MOE_MAX_RANKS];
};

/* One host has a single rank, and the others have 3, 5, 7 and so on, spread among each other. */
TEST(moe, the_most_ranks_on_uneven_hosts_agree_on_their_relays)
{
    struct plan *plans = calloc(WEFT_MOE_MAX_RANKS, sizeof(*plans));
    int island_of[WEFT_MOE_MAX_RANKS];
    size_t wrong = 0;

    REQUIRE(plans);
    for (int rank = 0, island = 0; rank < WEFT_MOE_MAX_RANKS; rank++) {
        if (rank == (island + 1) * (island + 1))
            island++;
        island_of[rank * 77 % WEFT_MOE_MAX_RANKS] = island;
    }
    for (uint32_t rank = 0; rank < WEFT_MOE_MAX_RANKS; rank++) {
        struct plan *plan = &plans[rank];
        plan->shape = (struct moe_shape){ .rank = rank, .nranks = WEFT_MOE_MAX_RANKS };
        REQUIRE(moe_plan_islands(&(struct moe_islands){ island_of, 32, plan->member_ranks,
                                                        plan->target_of, plan->links },
                                 &plan->shape));
    }
    for (int rank = 0; rank < WEFT_MOE_MAX_RANKS; rank++) {
        const struct plan *plan = &plans[rank];
        for (uint32_t i = 0; i < plan->shape.other_islands + plan->shape.relayed_sources; i++) {
            const struct moe_link *back = &plans[plan->links[i].rank].links[plan->links[i].box];
            wrong += back->rank != rank || back->box != i;
        }
        for (int other = 0; other < WEFT_MOE_MAX_RANKS; other++) {
            uint32_t target = plan->target_of[other];
            wrong +=
                target < plan->shape.members
                    ? plan->member_ranks[target] != other || island_of[other] != island_of[rank]
                    : island_of[plan->links[target - plan->shape.members].rank] != island_of[other];
        }
    }
    CHECKF(!wrong, "%zu links or targets are wrong", wrong);
    free(plans);
}
