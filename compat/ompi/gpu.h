/* Finds the buffers on a GPU, which stay with Open MPI. */
#ifndef WEFT_OMPI_GPU_H
#define WEFT_OMPI_GPU_H

#include "open_mpi.h"

bool gpu_driver_is_loaded(void);

/** UCX takes a GPU's buffers even under an Open MPI that cannot tell them from the host's. */
bool gpu_data_may_pass_unseen(void);

/** Inline, since most builds of Open MPI 4.1 leave nothing of it. */
static inline bool gpu_holds(const void *data, size_t bytes)
{
#if OMPI_MAJOR_VERSION >= 5
    int device;
    uint64_t flags;
    return bytes && opal_accelerator.check_addr(data, &device, &flags) != 0;
#elif OPAL_CUDA_SUPPORT
    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &ompi_mpi_byte.dt.super,
                                             bytes, data, 0, &convertor);
    bool is_there = convertor.flags & CONVERTOR_CUDA;
    OBJ_DESTRUCT(&convertor);
    return is_there;
#else
    (void)data, (void)bytes;
    return false;
#endif
}

#endif
