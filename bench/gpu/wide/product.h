/* A matrix product, as the work that a long call runs beside. */
#ifndef WEFT_BENCH_GPU_WIDE_PRODUCT_H
#define WEFT_BENCH_GPU_WIDE_PRODUCT_H

#include <stdbool.h>

/** False if cuBLAS is not installed. */
bool product_open(void);

/** Put a run of products on their own stream, and wait for it. */
void product_start(void);
void product_wait(void);

#endif
