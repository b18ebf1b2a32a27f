#include "dda/host/proposal.h"

#include "dda/host/round.h"

#define UNDECIDED 1U

enum stance {
    STAYS,
    MAY_LEAVE,
    HAS_LEFT,
};

static uint32_t hash_block(int from, int to, size_t count)
{
    uint64_t hash = ((uint64_t)from << 48 ^ (uint64_t)to << 32) + count * 0x9e3779b97f4a7c15U;

    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93U;
    return (uint32_t)(hash >> 32 ^ hash >> 11);
}

uint32_t dda_imbalance(const struct dda_host *host)
{
    const struct weft_call *call = host->call;
    uint32_t sum = 0;

    for (int peer = 0; peer < rank_count(host); peer++)
        sum += hash_block(own_rank(host), peer, call->send_counts[peer]) -
               hash_block(peer, own_rank(host), call->recv_counts[peer]);
    return sum;
}

static struct dda_void_rounds *void_rounds_of(const struct dda_host *host, int rank)
{
    return &host->peers.of[rank].segment->void_rounds;
}

static enum stance stance_of(const struct dda_host *host, int peer)
{
    const struct dda_void_rounds *rounds = void_rounds_of(host, peer);
    uint64_t mark = rounds->mark;

    if (mark >> 1 < host->round || rounds->first > host->round)
        return STAYS;
    return mark == (host->round << 1 | UNDECIDED) ? MAY_LEAVE : HAS_LEFT;
}

static void mark_round(const struct dda_host *host, uint64_t flags)
{
    struct dda_void_rounds *own = void_rounds_of(host, own_rank(host));

    if (!own->first || (own->mark >> 1) + 1 < host->round)
        own->first = host->round;
    own->mark = host->round << 1 | flags;
}

static bool end_void(struct dda_host *host)
{
    mark_round(host, 0);
    host->is_ahead = true;
    host->call->proposal->outcome = WEFT_WITHDRAWN;
    return true;
}

bool dda_peers_have_caught_up(struct dda_host *host, int *peer)
{
    uint64_t first = void_rounds_of(host, own_rank(host))->first;

    for (int distance = 1; distance < rank_count(host); distance++) {
        *peer = peer_at(host, distance);
        if (void_rounds_of(host, *peer)->mark >> 1 < first)
            return false;
    }
    host->is_ahead = false;
    return true;
}

void dda_skip_round(struct dda_host *host)
{
    host->round++;
    end_void(host);
}

/* A peer that makes another kind of call has its flag for this reader in the other slot. */
static inline const struct dda_slot *find_flag(const struct dda_host *host, int peer, int reader)
{
    int common = rank_count(host);
    bool expects_common = host->slot_number == common;
    const struct dda_slot *slot = slot_of(host, peer, expects_common ? common : reader);

    if (atomic_load_explicit(&slot->round, memory_order_acquire) == host->round)
        return slot;
    slot = slot_of(host, peer, expects_common ? reader : common);
    return atomic_load_explicit(&slot->round, memory_order_acquire) == host->round ? slot : NULL;
}

/* A peer writes first for the rank before it, so if that flag is missing nobody has seen one. */
static bool is_anyone_missing(const struct dda_host *host)
{
    for (int distance = 1; distance < rank_count(host); distance++)
        if (!find_flag(host, peer_at(host, distance), peer_at(host, distance - 1)))
            return true;
    return false;
}

static bool try_to_withdraw(struct dda_host *host)
{
    struct dda_void_rounds *own = void_rounds_of(host, own_rank(host));
    uint64_t before = own->mark;

    mark_round(host, UNDECIDED);
    atomic_thread_fence(memory_order_seq_cst);
    if (is_anyone_missing(host))
        return end_void(host);
    own->mark = before;
    host->call->proposal->withdraws = false;
    return false;
}

/* All flags have come. */
static bool conclude(struct dda_host *host, struct weft_progress *progress)
{
    struct weft_proposal *proposal = host->call->proposal;
    bool differs = host->call->send_counts ? host->discord + host->imbalance : host->discord;

    if (differs || proposal->may_withdraw) {
        atomic_thread_fence(memory_order_seq_cst);
        for (int distance = 1; distance < rank_count(host); distance++) {
            progress->peer = peer_at(host, distance);
            enum stance stance = stance_of(host, progress->peer);
            if (stance != STAYS)
                return stance == HAS_LEFT && end_void(host);
        }
    }
    proposal->outcome = differs ? WEFT_DIFFERED : WEFT_AGREED;
    return true;
}

bool dda_await_outcome(struct dda_host *host, struct weft_progress *progress)
{
    const struct weft_call *call = host->call;

    for (; host->awaited; host->awaited--) {
        int peer = peer_at(host, rank_count(host) - host->awaited);
        const struct dda_slot *slot = find_flag(host, peer, own_rank(host));
        progress->peer = peer;
        if (!slot && stance_of(host, peer) == HAS_LEFT)
            return end_void(host);
        if (!slot)
            return dda_gives_up(host) && try_to_withdraw(host);
        uint32_t difference =
            atomic_load_explicit(&slot->signature, memory_order_relaxed) - call->signature;
        host->discord = call->send_counts ? host->discord + difference : host->discord | difference;
        DDA_TSAN_ANNOTATE(acquire, &host->peers.of[peer], &slot->round);
        prefetch_data(host, slot);
    }
    return conclude(host, progress);
}
