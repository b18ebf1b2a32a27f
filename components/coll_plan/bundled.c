/*
 * A small all-to-all with one message from each host to each other. Each host has an agent for each
 * other, in both directions. Two hosts' agents for each other are on one rail.
 */
#include "coll_plan/planner.h"

/* The scratch has two halves: messages are packed in one and arrive in the other. */
struct bundler {
    struct planner *p;
    int host, local_rank, size;
    size_t packed, arrived; /* the halves, in elements */
};

static int agent_for(const struct planner *p, int on_host, int host)
{
    return member(p, on_host, (on_host + host) % p->hosts->fewest);
}

/* The first host that @p local_rank is the agent for. Every hosts->fewest'th follows. */
static int first_client(const struct bundler *b, int local_rank)
{
    int rails = b->p->hosts->fewest;

    return local_rank < rails ? (local_rank + rails - b->host % rails) % rails : b->p->hosts->count;
}

/* The ranks of all the hosts that @p local_rank is the agent for. */
static int clients_of(const struct bundler *b, int local_rank)
{
    int clients = 0;

    for (int host = first_client(b, local_rank); host < b->p->hosts->count;
         host += b->p->hosts->fewest)
        clients += host_size(b->p, host);
    return clients;
}

static void exchange(const struct bundler *b, int peer, size_t from, int sent, size_t to,
                     int received)
{
    struct planner *p = b->p;

    if (peer == p->rank) {
        copy(p, scratch(p, b->arrived + to), scratch(p, b->packed + from), blocks(p, sent));
        return;
    }
    if (sent)
        send_to(p, peer, scratch(p, b->packed + from), blocks(p, sent));
    if (received)
        recv_from(p, peer, scratch(p, b->arrived + to), blocks(p, received));
}

/* Between the caller's order of blocks and that of agent, host and local rank. */
static void sort_blocks(const struct bundler *b, bool leaving)
{
    struct planner *p = b->p;
    size_t at = 0;

    for (int agent = 0; agent < b->size; agent++)
        for (int host = first_client(b, agent); host < p->hosts->count; host += p->hosts->fewest)
            for (int local_rank = 0; local_rank < host_size(p, host);
                 local_rank++, at += p->count) {
                size_t block = blocks(p, member(p, host, local_rank));
                copy(p, leaving ? scratch(p, b->packed + at) : output(p, block),
                     leaving ? input(p, block) : scratch(p, b->arrived + at), p->count);
            }
}

static void meet_agents(const struct bundler *b, bool leaving)
{
    int own = clients_of(b, b->local_rank);
    size_t sorted = 0;

    for (int local_rank = 0; local_rank < b->size; local_rank++) {
        int theirs = clients_of(b, local_rank);
        size_t row = blocks(b->p, local_rank * own);
        exchange(b, member(b->p, b->host, local_rank), leaving ? sorted : row,
                 leaving ? theirs : own, leaving ? row : sorted, leaving ? own : theirs);
        sorted += blocks(b->p, theirs);
    }
    b->p->stage++;
}

/*
 * An agent holds a row for each rank of its host, with a column for each client. A message has a
 * row for each of its sources, with a column for each of its readers.
 */
static void meet_hosts(const struct bundler *b)
{
    struct planner *p = b->p;
    int clients = clients_of(b, b->local_rank);
    int column = 0;

    for (int host = first_client(b, b->local_rank); host < p->hosts->count;
         column += host_size(p, host), host += p->hosts->fewest)
        for (int source = 0; source < b->size; source++)
            copy(p,
                 scratch(p, b->packed + blocks(p, column * b->size + source * host_size(p, host))),
                 scratch(p, b->arrived + blocks(p, source * clients + column)),
                 blocks(p, host_size(p, host)));
    column = 0;
    for (int host = first_client(b, b->local_rank); host < p->hosts->count;
         column += host_size(p, host), host += p->hosts->fewest) {
        size_t message = blocks(p, column * b->size);
        exchange(b, agent_for(p, host, b->host), message, b->size * host_size(p, host), message,
                 b->size * host_size(p, host));
    }
    p->stage++;
    for (column = 0; column < clients; column++)
        for (int reader = 0; reader < b->size; reader++)
            copy(p, scratch(p, b->packed + blocks(p, reader * clients + column)),
                 scratch(p, b->arrived + blocks(p, column * b->size + reader)), p->count);
}

void plan_all_to_all_bundled(struct planner *p)
{
    struct bundler b = { .p = p, .host = p->host, .local_rank = p->local_rank };

    b.size = host_size(p, b.host);
    b.arrived = blocks(p, MAX(p->nranks, b.size * clients_of(&b, b.local_rank)));
    sort_blocks(&b, true);
    meet_agents(&b, true);
    meet_hosts(&b);
    meet_agents(&b, false);
    sort_blocks(&b, false);
}
