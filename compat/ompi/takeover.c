#include "takeover.h"

#include <math.h>
#include <sys/param.h>

#include "start.h"
#include "vote.h"

#define BYTES_PER_USE 4096 /* Weft saves about as much on these as on one short call */

/* A vote takes about two short calls' time, which must vanish beside those before it. */
#define FIRST_VOTE 16

/* Without it, a program that goes through many groups would keep paying for starts. */
#define USE_TO_EVICT_IN_STARTS 64

/* Of a communicator that is sure to be taken over. It is spent at most once for each doubling. */
#define LONG_PATIENCE_SECONDS 0.1

struct ballot {
    struct compared offer; /* of a communicator that this rank has for the group, or 0 */
    uint64_t serial;       /* rank 0's */
    bool wants_start;
};

static uint64_t vote_after(uint64_t calls)
{
    uint64_t next = MAX(2 * calls, FIRST_VOTE);

    if (calls > parameters.start_after)
        return next;
    return MIN(MAX(4 * calls, FIRST_VOTE) - 1, parameters.start_after) + 1;
}

void takeover_init(struct module *self)
{
    self->next_vote = vote_after(0);
}

void takeover_count_use(struct module *self, size_t bytes)
{
    self->use += 1 + bytes / BYTES_PER_USE;
}

static void hold_vote(struct module *self, double patience)
{
    static _Atomic uint64_t serials;
    bool may_evict = self->use_at_vote / USE_TO_EVICT_IN_STARTS >= parameters.start_after;
    struct lease lease = pool_lease(self->mpi);
    struct ballot ballot;

    memset(&ballot, 0, sizeof(ballot));
    ballot.offer = compared(lease.pooled ? lease.pooled->id << 16 ^ lease.epoch : 0);
    ballot.serial = self->rank == 0 ? ++serials : ABSTAIN;
    ballot.wants_start = self->use_at_vote > parameters.start_after;
    self->owes_vote = !vote(self->mpi, &ballot, sizeof(ballot), patience);
    if (self->owes_vote || !is_unanimous(ballot.offer))
        pool_release(&lease);
    if (!self->owes_vote && !lease.pooled && ballot.wants_start)
        lease = start_group(self->mpi, ballot.serial, may_evict);
    self->lease = lease;
    self->serial = ballot.serial;
    self->resumes_at = 0;
}

/*
 * Which rank is late depends on timing. So a vote that fails for that is repeated, on the same use,
 * at the next call that all meet in. Sums of floats are such calls, and so get the same bits in
 * every run.
 */
bool takeover_consider(struct module *self, bool all_meet)
{
    bool is_due = self->calls >= self->next_vote;

    if (is_due) {
        self->next_vote = vote_after(self->calls);
        self->use_at_vote = self->use;
    }
    if (all_meet && (is_due || self->owes_vote))
        hold_vote(self, INFINITY);
    else if (is_due)
        hold_vote(self, MAX((double)parameters.patience_us * 1e-6,
                            self->calls > parameters.start_after ? LONG_PATIENCE_SECONDS : 0));
    return self->lease.pooled;
}

bool takeover_renew(struct module *self)
{
    pool_release(&self->lease);
    self->next_vote = vote_after(self->calls);
    self->use_at_vote = MAX(self->use, parameters.start_after + 1);
    hold_vote(self, INFINITY);
    return self->lease.pooled;
}
