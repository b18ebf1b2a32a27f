#include "buffer.h"

#include <sys/param.h>

#include "gpu.h"

static ptrdiff_t extent_of(const struct buffer *buffer)
{
    return buffer->type->super.ub - buffer->type->super.lb;
}

static void locate_blocks(struct buffer *buffer)
{
    const struct blocks *blocks = buffer->blocks;
    size_t size = buffer->type->super.size;
    ptrdiff_t first = 0;

    for (int i = 0; i < blocks->count; i++)
        first = blocks->counts[i] ? MIN(first, blocks->displs[i]) : first;
    for (int i = 0; i < blocks->count; i++) {
        blocks->sizes[i] = (size_t)blocks->counts[i] * size;
        blocks->offsets[i] = blocks->counts[i] ? (size_t)(blocks->displs[i] - first) * size : 0;
        buffer->bytes = MAX(buffer->bytes, blocks->offsets[i] + blocks->sizes[i]);
    }
    buffer->data += first * extent_of(buffer);
}

/* Returns false if the bytes of some block do not lie end to end. */
static inline bool locate(struct buffer *buffer)
{
    const opal_datatype_t *type = &buffer->type->super;

    buffer->data = (char *)buffer->user + type->true_lb;
    buffer->bytes = buffer->count * type->size;
    if (buffer->blocks)
        locate_blocks(buffer);
    if (!(type->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS))
        return !buffer->bytes;
    return extent_of(buffer) == (ptrdiff_t)type->size || buffer->count == 1 || !buffer->bytes;
}

static bool convert(const struct buffer *buffer, ptrdiff_t displ, size_t count, size_t offset,
                    bool packs)
{
    const char *user = (const char *)buffer->user + displ * extent_of(buffer);
    struct iovec packed = { buffer->data + offset, bytes_in(count, buffer->type) };
    size_t bytes = packed.iov_len;
    uint32_t pieces = 1;
    opal_convertor_t convertor;

    if (!bytes)
        return true;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    (packs ? opal_convertor_copy_and_prepare_for_send : opal_convertor_copy_and_prepare_for_recv)(
        ompi_mpi_local_convertor, &buffer->type->super, count, user, 0, &convertor);
    bool is_whole = (packs ? opal_convertor_pack : opal_convertor_unpack)(&convertor, &packed,
                                                                          &pieces, &bytes) == 1;
    OBJ_DESTRUCT(&convertor);
    return is_whole;
}

static bool convert_all(const struct buffer *buffer, bool packs)
{
    const struct blocks *blocks = buffer->blocks;
    bool is_whole = convert(buffer, 0, buffer->count, 0, packs);

    for (int i = 0; blocks && i < blocks->count; i++)
        is_whole &= convert(buffer, blocks->displs[i], (size_t)blocks->counts[i],
                            blocks->offsets[i], packs);
    return is_whole;
}

static bool use_copy(struct buffer *buffer, bool packs)
{
    const struct blocks *blocks = buffer->blocks;

    buffer->bytes = bytes_in(buffer->count, buffer->type);
    for (int i = 0; blocks && i < blocks->count; i++) {
        blocks->offsets[i] = buffer->bytes;
        buffer->bytes += blocks->sizes[i];
    }
    buffer->data = malloc(MAX(buffer->bytes, 1));
    buffer->is_copy = true;
    return buffer->data && (!packs || convert_all(buffer, true));
}

/*
 * MPI forbids it, but programs get away with it, and Weft would refuse the call on one rank alone.
 */
static bool overlap(const struct buffer *a, const struct buffer *b)
{
    return (uintptr_t)a->data < (uintptr_t)b->data + b->bytes &&
           (uintptr_t)b->data < (uintptr_t)a->data + a->bytes;
}

bool buffers_open(struct buffer *in, struct buffer *out, bool in_place)
{
    bool in_is_plain = !in->type || locate(in);
    bool out_is_plain = !out->type || locate(out);

    if (gpu_holds(in->data, in->bytes) || gpu_holds(out->data, out->bytes))
        return false;
    bool is_open = out_is_plain || use_copy(out, in_place);
    if (is_open && in->type && (!in_is_plain || overlap(in, out)))
        is_open = use_copy(in, true);
    if (!is_open)
        buffers_close(in, out, false);
    return is_open;
}

bool buffers_close(struct buffer *in, struct buffer *out, bool delivers)
{
    if (!in->is_copy && !out->is_copy)
        return delivers;
    bool is_delivered = delivers && (!out->is_copy || convert_all(out, false));
    if (in->is_copy)
        free(in->data);
    if (out->is_copy)
        free(out->data);
    in->is_copy = out->is_copy = false;
    return is_delivered;
}
