/* The one source of dda's image for every GPU. */
#include "dda/kernels/flagged.h"
#include "dda/kernels/pull.h"
