/* The one source of every GPU's image. */
#include "common/gpu/kernels/flagged.h"
#include "common/gpu/kernels/pull.h"
#include "common/gpu/kernels/worker.h"
