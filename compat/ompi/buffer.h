/*
 * An MPI buffer as plain bytes. Ranks may describe the same data with different datatypes, so a
 * rank whose own has gaps packs it, and still makes the call that the others make.
 */
#ifndef WEFT_OMPI_BUFFER_H
#define WEFT_OMPI_BUFFER_H

#include "open_mpi.h"

/** Those of a v-collective. */
struct blocks {
    int count;
    const int *counts, *displs;
    size_t *sizes, *offsets; /* room for the same in bytes */
};

/** With no type, it stands for a buffer that this rank does not have. */
struct buffer {
    const void *user;
    ompi_datatype_t *type;
    size_t count;          /* in all, if there are no blocks */
    struct blocks *blocks; /* or NULL */

    char *data;
    size_t bytes; /* from there to the end of the last block */
    bool is_copy;
};

static inline size_t bytes_in(size_t count, const ompi_datatype_t *type)
{
    return count * type->super.size;
}

/**
 * Set their data. @p in_place, the input is in @p out, and @p in has no type. False if one lies on
 * a GPU, or there is no memory for a copy.
 */
bool buffers_open(struct buffer *in, struct buffer *out, bool in_place);

/** Free the copies, if there are any. Returns whether it has delivered the output. */
bool buffers_close(struct buffer *in, struct buffer *out, bool delivers);

#endif
