/*
 * A GPU made of threads, which answers to the names of both CUDA's driver and HIP. It runs the real
 * kernels' source, built for the CPU, so that all but the hardware is tested without any.
 *
 * GPU_DOUBLE_DEVICES says how many devices there are, and GPU_DOUBLE_APART names one that has no
 * peer access. With GPU_DOUBLE_REFUSES_IPC, a process can open no other's memory. GPU_DOUBLE_MAJOR
 * is NVIDIA's compute capability, and GPU_DOUBLE_DRIVER the version of the driver or of HIP.
 * GPU_DOUBLE_UNITS is the number of multiprocessors that a device claims.
 * GPU_DOUBLE_KERNELS names a library with more kernels.
 * GPU_DOUBLE_OUT_OF_PEERS names a device that has all the peers that it may have already.
 * With GPU_DOUBLE_SLOW_CLOSE, a thread that closes an IPC handle loses its core just before the
 * end. With GPU_DOUBLE_REFUSES_CUBINS, the driver loads only PTX.
 */
#ifndef WEFT_TESTS_GPU_DOUBLE_H
#define WEFT_TESTS_GPU_DOUBLE_H

#include <stdbool.h>
#include <stddef.h>

struct gpu_double {
    _Atomic long fail_after;          /* at 1, the next call that can fail does; it counts down */
    _Atomic long allocations, events; /* in being */
    _Atomic long launches, early_launches, remote_launches, ipc_exports;
    _Atomic long pieces, reservations; /* of virtual memory, in being in this process */
    _Atomic long closes;               /* of IPC handles, that have unmapped and not returned */
    _Atomic long pinned_anywhere;      /* allocations by threads that had several CPUs */
    _Atomic long refused_queries;      /* of a pointer, or of the thread's device */
    _Atomic long compiled_modules;     /* from PTX */
    _Atomic long branched_graphs;      /* that have been instantiated */

    /* Called by each thread that launches a kernel, unless it is NULL. */
    void (*_Atomic on_launch)(const void *kernel, const void *argument);
};

extern struct gpu_double gpu_double;

#define DOUBLE_EXPORT __attribute__((visibility("default")))
#define DOUBLE_OUT_OF_MEMORY 2
#define DOUBLE_INVALID 1
#define MOST_DOUBLE_GPUS 10

/** Defines a call under both its names. */
#define CALL(cuda, hip, parameters)                                                                \
    DOUBLE_EXPORT int cuda parameters;                                                             \
    DOUBLE_EXPORT int hip parameters __attribute__((alias(#cuda)));                                \
    int cuda parameters
#define ONLY(name, parameters)                                                                     \
    DOUBLE_EXPORT int name parameters;                                                             \
    int name parameters

bool double_fails(void);
bool double_is_hip(void);
int double_device(void);

/** Wait for every stream, as freeing memory does. */
void double_synchronize(void);

#endif
