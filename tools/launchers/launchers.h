/* The ways in which a launcher lets its ranks agree on an id. */
#ifndef WEFT_TOOLS_LAUNCHERS_H
#define WEFT_TOOLS_LAUNCHERS_H

#include "launch.h"

#define NO_PMIX (-1)

/**
 * Rank 0 makes the id and the others get it. An exit status, or NO_PMIX if none serves this job.
 */
int share_id_by_pmix(struct id_source *source, struct launched *self);

/** For an Open MPI that keeps its PMIx library to itself. Returns an exit status. */
int share_id_by_open_mpi(struct id_source *source, struct launched *self);

/** For an srun with no PMIx plugin: "node[03-07,9],other" starts with node03. */
void first_slurm_host(const char *list, char *host, size_t size);

#endif
