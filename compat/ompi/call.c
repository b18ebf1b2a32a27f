#include "call.h"

#include "takeover.h"
#include "vote.h"

/* After a withdrawal, ranks that may run ahead are left to do so for up to this many calls. */
#define CALLS_AHEAD 64

/* Some fifty times what Weft can save. After such a wait, nothing is lost by handing the call on.
 */
#define PATIENCE_SECONDS_PER_BYTE 10e-9

static uint64_t label_of(const struct module *self)
{
    return self->serial << 36 ^ self->calls;
}

/* A call that may run ahead must not wait for another thread's, since its peers may not. */
static bool lock(struct call *call, struct pooled *pooled)
{
    if (!opal_using_threads())
        return true;
    call->holds_lock =
        (call->all_meet ? pthread_mutex_lock : pthread_mutex_trylock)(&pooled->lock) == 0;
    return call->holds_lock;
}

static void unlock(struct call *call)
{
    if (call->holds_lock)
        pthread_mutex_unlock(&call->module->lease.pooled->lock);
    call->holds_lock = false;
}

/* Returns true with the lock, once the lease is of the present epoch. */
static bool enter(struct call *call)
{
    struct module *self = call->module;

    while (lock(call, self->lease.pooled)) {
        if (self->lease.epoch == self->lease.pooled->epoch)
            return true;
        unlock(call);
        if (!call->all_meet || !takeover_renew(self))
            break;
    }
    return false;
}

static enum step end(struct call *call, enum step step)
{
    bool is_delivered = buffers_close(&call->in, &call->out, step == SERVED);

    unlock(call);
    if (is_delivered)
        call->module->served++;
    return step == SERVED && !is_delivered ? FAILED : step;
}

/* Without the revocation, the others would wait for a rank whose call was refused. */
static enum step fail(struct call *call)
{
    weft_comm_revoke(call->comm);
    pool_mark_failed(call->module->lease.pooled, false);
    return end(call, FAILED);
}

static enum step propose(struct call *call)
{
    struct pooled *pooled = call->module->lease.pooled;
    size_t bytes = call->in.bytes + call->out.bytes;

    pooled->proposal.label = call->declines ? ~label_of(call->module) : label_of(call->module);
    pooled->proposal.may_withdraw = !call->all_meet;
    if (!call->all_meet) {
        pooled->waiting_since = 0;
        pooled->patience = call->declines ? 0
                                          : (double)parameters.patience_us * 1e-6 +
                                                (double)bytes * PATIENCE_SECONDS_PER_BYTE;
    }
    return TRY_WEFT;
}

static uint64_t collective_and_root(const struct call *call)
{
    return (uint64_t)call->root * COLLECTIVES + call->collective;
}

/* What MPI demands to be the same on all ranks, and Open MPI does not forgive either. */
static uint64_t kind_of(const struct call *call)
{
    const struct reduction *reduction = &call->module->last_reduction;
    uint64_t kind = collective_and_root(call);

    if (call->reduces)
        kind ^= (call->bytes << 8 | reduction->type << 4 | reduction->op) << 20;
    return kind;
}

enum finding {
    SAME_CALL,
    SOME_DECLINE,
    OTHER_COMMUNICATOR, /* or another call of this one, after a rank has run ahead */
    MISMATCH,
    UNKNOWN,
};

/* Collective, in Weft. */
static enum finding compare_with_all_ranks(const struct call *call)
{
    struct pooled *pooled = call->module->lease.pooled;
    struct {
        struct compared label, kind;
        uint64_t accepts;
    } ballot = { compared(label_of(call->module)), compared(kind_of(call)), !call->declines };

    pooled->proposal = (struct weft_proposal){ 0 };
    if (weft_all_reduce(&ballot, &ballot, sizeof(ballot), WEFT_UINT8, WEFT_BAND, call->comm,
                        NULL) != WEFT_OK)
        return UNKNOWN;
    if (!is_unanimous(ballot.label))
        return OTHER_COMMUNICATOR;
    if (!is_unanimous(ballot.kind))
        return MISMATCH;
    return ballot.accepts ? SAME_CALL : SOME_DECLINE;
}

/* Where there are no proposals, asking costs a call of its own, so only GPUs are worth it. */
static enum step begin_without_proposal(struct call *call)
{
    if (call->module->lease.pooled->may_get_gpu_data) {
        enum finding finding = compare_with_all_ranks(call);
        if (finding == UNKNOWN)
            return fail(call);
        if (finding == SOME_DECLINE)
            return end(call, HAND_ON);
    }
    if (!call->declines)
        return TRY_WEFT;
    weft_refuse_call(WEFT_INVALID_USAGE,
                     "this rank sends itself another length than it receives, or has no memory to "
                     "pack its data; mend that, or set coll_weft_priority to -1");
    return fail(call);
}

static void give_room(struct blocks *blocks, size_t *two_arrays)
{
    if (!blocks)
        return;
    blocks->sizes = two_arrays;
    blocks->offsets = two_arrays + blocks->count;
}

static inline enum step begin_in_weft(struct call *call)
{
    if (!enter(call))
        return HAND_ON;
    struct pooled *pooled = call->module->lease.pooled;

    call->comm = pooled->comm;
    pooled->polls = 0;
    give_room(call->in.blocks, pooled->layouts);
    give_room(call->out.blocks, pooled->layouts + 2 * (size_t)pooled->nranks);
    call->declines = call->declines || !buffers_open(&call->in, &call->out, call->in_place);
    return pooled->takes_proposals ? propose(call) : begin_without_proposal(call);
}

/* Short calls in a row with one root overlap in Open MPI, which Weft cannot match. */
static bool continues_streak(const struct call *call)
{
    bool has_root = call->collective == COLL_bcast || call->collective == COLL_scatter ||
                    call->collective == COLL_gather || call->collective == COLL_reduce;
    uint64_t before = call->module->streak;

    call->module->streak = has_root && call->bytes < EAGER_BYTES ? collective_and_root(call) : 0;
    return before && call->module->streak == before;
}

/* On one host, laying out the blocks takes longer than Weft then saves on a single message. */
static bool is_faster_in_open_mpi(const struct call *call)
{
    return call->is_short_pair && call->module->lease.pooled->takes_proposals;
}

enum step call_begin(struct call *call)
{
    struct module *self = call->module;
    bool is_in_range = call->bytes >= parameters.min_bytes[call->collective] &&
                       call->bytes <= parameters.max_bytes[call->collective];

    self->calls++;
    if (!self->lease.pooled) {
        if (is_in_range)
            takeover_count_use(self, call->bytes);
        if (!takeover_consider(self, call->all_meet))
            return HAND_ON;
    }
    if (call->all_meet)
        self->resumes_at = 0;
    if (continues_streak(call) || is_faster_in_open_mpi(call) || !is_in_range ||
        self->calls < self->resumes_at)
        return HAND_ON;
    return begin_in_weft(call);
}

static void warn_of_lengths(const struct call *call)
{
#define AS_TEXT(name) #name,
    static const char *const names[] = { EACH_COLLECTIVE(AS_TEXT) };
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;

    if (call->module->rank == 0 && !atomic_flag_test_and_set(&has_warned))
        opal_output(0,
                    "coll/weft: ranks of %s differ in the lengths of a %s, which MPI forbids. "
                    "Open MPI gets such calls, and may hang in them; make the counts agree",
                    call->module->mpi->c_name, names[call->collective]);
}

static enum step resolve_difference(struct call *call)
{
    struct pooled *pooled = call->module->lease.pooled;

    switch (compare_with_all_ranks(call)) {
    case OTHER_COMMUNICATOR:
        pool_mark_contended(pooled);
        end(call, HAND_ON);
        return begin_in_weft(call);
    case MISMATCH:
        /* As an ordinary call it fails, and Weft says how. The group's other users move away. */
        pool_mark_failed(pooled, true);
        return TRY_WEFT;
    case UNKNOWN: /* a faster rank has already failed in that way */
        pool_mark_failed(pooled, true);
        return fail(call);
    case SAME_CALL:
        warn_of_lengths(call);
        return end(call, HAND_ON);
    default:
        return end(call, HAND_ON);
    }
}

enum step call_continue(struct call *call, weft_status status)
{
    struct module *self = call->module;
    const struct weft_proposal *proposal = &self->lease.pooled->proposal;

    if (status != WEFT_OK)
        return fail(call);
    if (proposal->outcome == WEFT_AGREED)
        return end(call, call->declines ? HAND_ON : SERVED);
    if (proposal->outcome == WEFT_DIFFERED)
        return resolve_difference(call);
    if (call->all_meet) /* the rank that withdrew was in another call */
        return TRY_WEFT;
    self->resumes_at = (self->calls / CALLS_AHEAD + 1) * CALLS_AHEAD;
    return end(call, HAND_ON);
}
