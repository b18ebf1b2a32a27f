#include "start.h"

#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "gpu.h"
#include "vote.h"

#define SETTINGS "{\"nccl_variables\": \"fabric\"}"
#define KEPT_BY_OPEN_MPI "coll/weft: Open MPI keeps the collectives of a communicator: %s"

#define DESCRIPTORS_LEFT_TO_THE_PROGRAM 64
#define MOST_PEERS_ON_A_HOST 256 /* while it starts, Weft holds a descriptor of each */

#define POLLS_OF_A_LONG_WAIT 1000
#define OPEN_MPI_POLLS_IN_A_LONG_WAIT 16

enum obstacle {
    FAILED_BEFORE = 1 << 0,
    OVER_BUDGET = 1 << 1,
    FEW_DESCRIPTORS = 1 << 2,
    UNSEEN_GPU_DATA = 1 << 3,
};

static _Atomic bool has_failed;

static bool has_descriptors_to_spare(int nranks)
{
    rlim_t needed = (rlim_t)MIN(nranks, MOST_PEERS_ON_A_HOST) + DESCRIPTORS_LEFT_TO_THE_PROGRAM;
    DIR *open_ones = opendir("/proc/self/fd");
    struct rlimit limit;

    if (!open_ones)
        return errno != EMFILE;
    while (readdir(open_ones))
        needed++;
    closedir(open_ones);
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || needed <= limit.rlim_cur;
}

static unsigned own_obstacle(ompi_communicator_t *mpi, bool may_evict)
{
    if (has_failed)
        return FAILED_BEFORE;
    if (!pool_has_room(may_evict))
        return OVER_BUDGET;
    if (gpu_data_may_pass_unseen())
        return UNSEEN_GPU_DATA;
    return has_descriptors_to_spare(ompi_comm_size(mpi)) ? 0 : FEW_DESCRIPTORS;
}

/* Once for each reason. */
static void report(ompi_communicator_t *mpi, unsigned obstacles)
{
    static _Atomic unsigned reported;

    if (ompi_comm_rank(mpi) != 0)
        return;
    unsigned news = obstacles & ~atomic_fetch_or(&reported, obstacles);
    if (news & OVER_BUDGET)
        opal_output(0, KEPT_BY_OPEN_MPI,
                    "Weft serves as many groups as it may; raise coll_weft_max_groups");
    if (news & FEW_DESCRIPTORS)
        opal_output(0, KEPT_BY_OPEN_MPI, "a rank is short of descriptors; raise ulimit -n");
    if (news & UNSEEN_GPU_DATA)
        opal_output(0, KEPT_BY_OPEN_MPI,
                    "UCX may be given buffers on a GPU, which this Open MPI cannot tell from "
                    "others; if the program has none, use --mca pml ob1");
}

/*
 * Open MPI has no thread of its own, so its messages move only while a waiting rank polls. This
 * never lets Weft sleep, since it cannot tell when the next message will come.
 */
static int move_open_mpi(void *argument)
{
    struct pooled *pooled = argument;
    /* Once Weft has waited a while, Open MPI's messages are the likelier to come. */
    bool is_long = ++pooled->polls > POLLS_OF_A_LONG_WAIT && !opal_progress_yield_when_idle;

    for (int polls = is_long ? OPEN_MPI_POLLS_IN_A_LONG_WAIT : 1; polls > 0; polls--)
        opal_progress();
    if (pooled->proposal.may_withdraw) {
        double now = PMPI_Wtime();
        if (!pooled->waiting_since)
            pooled->waiting_since = now;
        pooled->proposal.withdraws = now - pooled->waiting_since >= pooled->patience;
    }
    return 1;
}

struct creation {
    struct pooled *pooled;
    ompi_communicator_t *mpi;
    weft_unique_id id;
    char error[1024];
};

static bool succeeds(struct creation *creation, weft_status status)
{
    if (status != WEFT_OK)
        snprintf(creation->error, sizeof(creation->error), "%s", weft_get_last_error(NULL));
    return status == WEFT_OK;
}

static void *create(void *argument)
{
    struct creation *creation = argument;
    struct pooled *pooled = creation->pooled;
    weft_config config = WEFT_CONFIG_INITIALIZER;

    config.name = creation->mpi->c_name;
    config.device = WEFT_DEVICE_HOST;
    config.settings = SETTINGS;
    weft_status status = weft_comm_init_rank_config(&pooled->comm, pooled->nranks, creation->id,
                                                    ompi_comm_rank(creation->mpi), &config);
    if (status == WEFT_OK)
        status = weft_comm_set_wait_hook(pooled->comm, move_open_mpi, pooled);
    if (status == WEFT_OK)
        status = weft_comm_set_proposal(pooled->comm, &pooled->proposal, &pooled->takes_proposals);
    pooled->has_failed = !succeeds(creation, status);
    return NULL;
}

/* A process outside the group may be using this rank's window meanwhile. */
static void create_while_mpi_progresses(struct creation *creation)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, create, creation) != 0) {
        create(creation);
        return;
    }
    while (pthread_tryjoin_np(thread, NULL) != 0) {
        opal_progress();
        sched_yield();
    }
}

static bool holds_on_all_ranks(ompi_communicator_t *mpi, bool holds)
{
    return vote(mpi, &holds, sizeof(holds), INFINITY) && holds;
}

static bool share_id(struct creation *creation)
{
    struct {
        weft_unique_id id;
        bool is_open;
    } ballot = { .is_open = true };

    memset(&ballot.id, 0xff, sizeof(ballot.id));
    if (ompi_comm_rank(creation->mpi) == 0)
        ballot.is_open = succeeds(creation, weft_get_unique_id_with(&ballot.id, SETTINGS));
    bool is_shared = vote(creation->mpi, &ballot, sizeof(ballot), INFINITY) && ballot.is_open;
    creation->id = ballot.id;
    return is_shared;
}

static bool all_are_clear(ompi_communicator_t *mpi, unsigned obstacle)
{
    unsigned absent = ~obstacle;
    bool has_ended = vote(mpi, &absent, sizeof(absent), INFINITY);

    report(mpi, ~absent);
    return has_ended && !~absent;
}

/* No rank evicts a communicator unless all are likely to have room. */
static struct pooled *reserve_on_all_ranks(ompi_communicator_t *mpi, bool may_evict)
{
    if (!all_are_clear(mpi, own_obstacle(mpi, may_evict)))
        return NULL;
    struct pooled *pooled = pool_reserve(mpi, may_evict);
    if (all_are_clear(mpi, pooled ? 0 : OVER_BUDGET))
        return pooled;
    pool_discard(pooled);
    return NULL;
}

struct lease start_group(ompi_communicator_t *mpi, uint64_t id, bool may_evict)
{
    struct pooled *pooled = reserve_on_all_ranks(mpi, may_evict);
    struct creation creation = { .pooled = pooled,
                                 .mpi = mpi,
                                 .error = "another rank failed; see its log" };

    if (!pooled)
        return (struct lease){ 0 };
    pooled->id = id;
    pooled->may_get_gpu_data = !holds_on_all_ranks(mpi, !gpu_driver_is_loaded());
    if (share_id(&creation)) {
        create_while_mpi_progresses(&creation);
        if (holds_on_all_ranks(mpi, !pooled->has_failed))
            return pool_add(pooled);
    }
    has_failed = true;
    if (ompi_comm_rank(mpi) == 0)
        opal_output(0, KEPT_BY_OPEN_MPI, creation.error);
    pool_discard(pooled);
    return (struct lease){ 0 };
}
