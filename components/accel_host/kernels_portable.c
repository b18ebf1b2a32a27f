#include "accel_host/isa_portable.h"
#include "accel_host/kernels_body.h"

const struct host_kernels host_kernels_portable = { "portable", reduce, copy_streaming };
