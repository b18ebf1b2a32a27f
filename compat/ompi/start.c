/*
 * Makes the Weft communicator behind an MPI one. That takes milliseconds, so it waits for some use.
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>

#include "module.h"

#include <opal/runtime/opal_progress.h>
#include <opal/util/output.h>

#define BYTES_PER_USE 4096 /* Weft saves about as much on these as on one short call */

struct creation {
    struct module *module;
    weft_unique_id id;
    weft_config config;
    char error[1024];
};

static void *create(void *argument)
{
    struct creation *creation = argument;
    struct module *self = creation->module;

    if (weft_comm_init_rank_config(&self->comm, self->nranks, creation->id, self->rank,
                                   &creation->config) != WEFT_OK) {
        snprintf(creation->error, sizeof(creation->error), "%s", weft_get_last_error(NULL));
        self->comm = NULL;
    }
    return NULL;
}

/* A peer may need this rank to move an MPI message before it can come to the same call. */
static int progress_mpi(void *unused)
{
    (void)unused;
    opal_progress();
    return 0;
}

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

static bool on_all_ranks(struct module *self, ompi_communicator_t *mpi, int holds)
{
    return self->next.allreduce(MPI_IN_PLACE, &holds, 1, MPI_INT, MPI_LAND, mpi,
                                self->next.allreduce_module) == OMPI_SUCCESS &&
           holds;
}

bool module_start(struct module *self, ompi_communicator_t *mpi, size_t bytes)
{
    self->use += 1 + bytes / BYTES_PER_USE;
    if (self->has_given_up || self->use <= parameters.start_after)
        return false;

    struct creation creation = { self, .config = WEFT_CONFIG_INITIALIZER,
                                 .error = "another rank failed; see its log" };
    creation.config.name = mpi->c_name;
    creation.config.device = WEFT_DEVICE_HOST;
    creation.config.settings = "{\"nccl_variables\": \"fabric\"}";
    self->layouts = calloc(4 * (size_t)self->nranks, sizeof(size_t));
    bool is_ready =
        self->layouts &&
        (self->rank || weft_get_unique_id_with(&creation.id, creation.config.settings) == WEFT_OK);
    if (on_all_ranks(self, mpi, is_ready) &&
        self->next.bcast(&creation.id, sizeof(creation.id), MPI_BYTE, 0, mpi,
                         self->next.bcast_module) == OMPI_SUCCESS)
        create_while_mpi_progresses(&creation);
    if (on_all_ranks(self, mpi,
                     self->comm &&
                         weft_comm_set_wait_hook(self->comm, progress_mpi, NULL) == WEFT_OK))
        return true;

    if (self->rank == 0)
        opal_output(0, "coll/weft: Open MPI keeps the collectives of a communicator: %s",
                    creation.error);
    weft_comm_abort(self->comm);
    self->comm = NULL;
    self->has_given_up = true;
    return false;
}
