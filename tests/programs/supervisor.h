#ifndef WEFT_PROGRAMS_SUPERVISOR_H
#define WEFT_PROGRAMS_SUPERVISOR_H

#include "programs/run.h"

/** Zeroed memory that the processes forked later share. */
void *share_memory(size_t bytes);

/**
 * Run a program in processes of its own, and return whether all went well. It hangs if no driver
 * takes a step for @p patience seconds. What went wrong is on stderr.
 */
bool supervise(struct run *run, double patience);

#endif
