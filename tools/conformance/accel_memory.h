#ifndef WEFT_CONFORMANCE_ACCEL_MEMORY_H
#define WEFT_CONFORMANCE_ACCEL_MEMORY_H

#include "conformance/suite.h"

extern const struct conformance_case accel_memory_cases[];

#endif
