#include "accel_host/kernels.h"

#ifdef __aarch64__
#include "accel_host/isa_neon.h"
#include "accel_host/kernels_body.h"

const struct host_kernels host_kernels_neon = { "neon", reduce, copy_streaming };
#endif
