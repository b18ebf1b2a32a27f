#ifndef WEFT_PROGRAMS_DRIVER_H
#define WEFT_PROGRAMS_DRIVER_H

#include "programs/run.h"

/** Make a driver's communicators, follow its script whatever fails, and free all that it made. */
void drive(struct run *run, int driver);

#endif
