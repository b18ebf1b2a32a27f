#include "accel_host/kernels.h"

#ifdef __x86_64__
#define VECTOR_BYTES 32
#include "accel_host/isa_x86.h"
#include "accel_host/kernels_body.h"

const struct host_kernels host_kernels_avx2 = { "avx2", reduce, copy_streaming };
#endif
