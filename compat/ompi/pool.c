#include "pool.h"

#include "parameters.h"

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static struct pooled *newest;
static size_t places_taken; /* by those in the list, and those being made */

static bool has_group_of(const struct pooled *pooled, ompi_communicator_t *mpi)
{
    if (pooled->nranks != ompi_comm_size(mpi))
        return false;
    for (int rank = 0; rank < pooled->nranks; rank++) {
        opal_process_name_t name = ompi_group_get_proc_name(mpi->c_local_group, rank);
        if (name.jobid != pooled->members[rank].jobid || name.vpid != pooled->members[rank].vpid)
            return false;
    }
    return true;
}

static bool is_available(const struct pooled *pooled)
{
    bool is_shared = pooled->takes_proposals && !pooled->is_contended;

    return !pooled->has_failed && (is_shared || !pooled->lessees);
}

static struct lease lease_of(struct pooled *pooled)
{
    pooled->holders++;
    pooled->lessees++;
    return (struct lease){ .pooled = pooled, .epoch = pooled->epoch };
}

struct lease pool_lease(ompi_communicator_t *mpi)
{
    struct pooled *best = NULL;

    pthread_mutex_lock(&pool_lock);
    for (struct pooled *pooled = newest; pooled; pooled = pooled->next)
        if (is_available(pooled) && (!best || pooled->id > best->id) && has_group_of(pooled, mpi))
            best = pooled;
    struct lease lease = best ? lease_of(best) : (struct lease){ 0 };
    pthread_mutex_unlock(&pool_lock);
    return lease;
}

void pool_release(struct lease *lease)
{
    if (!lease->pooled)
        return;
    pthread_mutex_lock(&pool_lock);
    lease->pooled->holders--;
    if (lease->epoch == lease->pooled->epoch)
        lease->pooled->lessees--;
    pthread_mutex_unlock(&pool_lock);
    lease->pooled = NULL;
}

static void end_leases(struct pooled *pooled)
{
    pooled->epoch++;
    pooled->lessees = 0;
}

void pool_mark_contended(struct pooled *pooled)
{
    pthread_mutex_lock(&pool_lock);
    pooled->is_contended = true;
    end_leases(pooled);
    pthread_mutex_unlock(&pool_lock);
}

void pool_mark_failed(struct pooled *pooled, bool ends_leases)
{
    pthread_mutex_lock(&pool_lock);
    pooled->has_failed = true;
    if (ends_leases)
        end_leases(pooled);
    pthread_mutex_unlock(&pool_lock);
}

/* The link to the oldest that may go, or NULL. */
static struct pooled **find_victim(bool may_evict)
{
    struct pooled **victim = NULL;

    for (struct pooled **link = &newest; *link; link = &(*link)->next)
        if (!(*link)->holders && (may_evict || (*link)->has_failed))
            victim = link;
    return victim;
}

bool pool_has_room(bool may_evict)
{
    pthread_mutex_lock(&pool_lock);
    bool has_room = places_taken < parameters.max_groups || find_victim(may_evict);
    pthread_mutex_unlock(&pool_lock);
    return has_room;
}

static void destroy(struct pooled *pooled)
{
    if (!pooled)
        return;
    if (pooled->has_failed)
        weft_comm_abort(pooled->comm);
    else
        weft_comm_destroy(pooled->comm);
    pthread_mutex_destroy(&pooled->lock);
    free(pooled->layouts);
    free(pooled);
}

static bool take_place(bool may_evict)
{
    struct pooled *evicted = NULL;

    pthread_mutex_lock(&pool_lock);
    bool is_free = places_taken < parameters.max_groups;
    struct pooled **victim = is_free ? NULL : find_victim(may_evict);
    if (is_free)
        places_taken++;
    if (victim) {
        evicted = *victim;
        *victim = evicted->next;
    }
    pthread_mutex_unlock(&pool_lock);
    destroy(evicted);
    return is_free || victim;
}

struct pooled *pool_reserve(ompi_communicator_t *mpi, bool may_evict)
{
    size_t nranks = (size_t)ompi_comm_size(mpi);
    struct pooled *pooled = calloc(1, sizeof(*pooled) + nranks * sizeof(*pooled->members));

    if (!pooled)
        return NULL;
    pthread_mutex_init(&pooled->lock, NULL);
    pooled->nranks = (int)nranks;
    for (int rank = 0; rank < pooled->nranks; rank++)
        pooled->members[rank] = ompi_group_get_proc_name(mpi->c_local_group, rank);
    pooled->layouts = calloc(4 * nranks, sizeof(size_t));
    if (pooled->layouts && take_place(may_evict))
        return pooled;
    destroy(pooled);
    return NULL;
}

struct lease pool_add(struct pooled *pooled)
{
    pthread_mutex_lock(&pool_lock);
    pooled->next = newest;
    newest = pooled;
    struct lease lease = lease_of(pooled);
    pthread_mutex_unlock(&pool_lock);
    return lease;
}

void pool_discard(struct pooled *pooled)
{
    if (!pooled)
        return;
    pooled->has_failed = true;
    destroy(pooled);
    pthread_mutex_lock(&pool_lock);
    places_taken--;
    pthread_mutex_unlock(&pool_lock);
}

void pool_close(void)
{
    while (newest) {
        struct pooled *pooled = newest;
        newest = pooled->next;
        destroy(pooled);
    }
    places_taken = 0;
}
