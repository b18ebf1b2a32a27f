#ifndef WEFT_PROGRAMS_PROCESS_H
#define WEFT_PROGRAMS_PROCESS_H

#include "programs/run.h"

/** Run the drivers of run->process, and see that they leave nothing behind. */
void be_process(struct run *run);

#endif
