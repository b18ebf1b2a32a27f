/* A fault at a random instant, once the communicators exist. */
#ifndef WEFT_PROGRAMS_FAULTS_H
#define WEFT_PROGRAMS_FAULTS_H

#include "programs/run.h"

extern const char *const fault_names[FAULT_KINDS];

struct fault choose_fault(const struct program *program);

/** A thread of every process, whose argument is the run. */
void *inject_fault(void *argument);

/** Until the process's drivers have ended, if the program has signals. */
void send_signals(struct run *run);

#endif
