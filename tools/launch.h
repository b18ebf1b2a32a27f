/* Gets a job's ranks running, each with the same id. */
#ifndef WEFT_TOOLS_LAUNCH_H
#define WEFT_TOOLS_LAUNCH_H

#include <stdbool.h>
#include <weft/weft.h>

struct launched {
    int rank, nranks;
    weft_unique_id id;
};

/** Whether mpirun, srun or torchrun has started this process. */
bool has_launcher(void);

/** This process's number among those of its host, if the launcher tells; otherwise @p rank. */
int local_rank(int rank);

/** Returns an exit status. */
typedef int rank_main(const struct launched *self, const void *argument);

/**
 * Run @p run as this process's rank of a launcher's job or, if there is none, on @p ranks local
 * processes (0: the default). @p rendezvous is "HOST:PORT" or NULL. Returns an exit status.
 */
int launch(long ranks, const char *rendezvous, rank_main *run, const void *argument);

#endif
