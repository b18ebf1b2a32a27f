#include "gpu/wide/product.h"

#include <dlfcn.h>

#include "gpu/client.h"
#include "gpu/timing.h"

#define SIDE 4096
#define PRODUCTS 40

/* As in cuBLAS's headers. */
enum {
    NOT_TRANSPOSED = 0,
    REAL_BF16 = 14,
    COMPUTE_FP32 = 68,
    DEFAULT_ALGORITHM = -1,
};

static int (*multiply)(void *handle, int a_order, int b_order, int m, int n, int k,
                       const void *alpha, const void *a, int a_type, int a_stride, const void *b,
                       int b_type, int b_stride, const void *beta, void *c, int c_type,
                       int c_stride, int compute, int algorithm);
static void *handle, *stream, *matrices[3];

bool product_open(void)
{
    void *library = dlopen("libcublas.so", RTLD_NOW);

    if (!library)
        return false;
    int (*create)(void **) = dlsym(library, "cublasCreate_v2");
    int (*set_stream)(void *, void *) = dlsym(library, "cublasSetStream_v2");
    multiply = dlsym(library, "cublasGemmEx");
    need(create && set_stream && multiply && client_stream(&stream) && create(&handle) == 0 &&
             set_stream(handle, stream) == 0,
         "cuBLAS");
    for (int i = 0; i < 3; i++)
        need(client_alloc(CLIENT_DEVICE, 2UL * SIDE * SIDE, &matrices[i]), "an allocation");
    return true;
}

void product_start(void)
{
    const float one = 1, zero = 0;

    for (int i = 0; i < PRODUCTS; i++)
        need(multiply(handle, NOT_TRANSPOSED, NOT_TRANSPOSED, SIDE, SIDE, SIDE, &one, matrices[0],
                      REAL_BF16, SIDE, matrices[1], REAL_BF16, SIDE, &zero, matrices[2], REAL_BF16,
                      SIDE, COMPUTE_FP32, DEFAULT_ALGORITHM) == 0,
             "a product");
}

void product_wait(void)
{
    need(client_synchronize(stream), "a product");
}
