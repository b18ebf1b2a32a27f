#include "perf/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "gpu/client.h"

#define SLACK 256 /* for misalignment by one element, and for what rig_pass() moves */

static bool on_gpu(const struct rig *rig)
{
    return rig->device >= 0;
}

static weft_status status_of(bool succeeded)
{
    return succeeded ? WEFT_OK : WEFT_DEVICE_ERROR;
}

static weft_status allocate(struct rig *rig, int which)
{
    void **in_use = (void **)&rig->in_use[which];
    weft_status status = WEFT_OK;

    if (rig->options->registration)
        status = weft_mem_alloc_on(in_use, rig->bytes, rig->device);
    else if (on_gpu(rig))
        status = status_of(client_alloc(CLIENT_DEVICE, rig->bytes, in_use));
    else if (!(*in_use = malloc(rig->bytes)))
        status = WEFT_SYSTEM_ERROR;
    if (status != WEFT_OK)
        fprintf(stderr, "weft: cannot allocate %zu bytes; lower --maxbytes\n", rig->bytes);
    else if (on_gpu(rig))
        status = status_of(client_alloc(CLIENT_PINNED, rig->bytes, (void **)&rig->on_host[which]));
    else
        rig->on_host[which] = *in_use;
    return status;
}

weft_status rig_open(struct rig *rig)
{
    weft_status status =
        status_of(!on_gpu(rig) || (client_bind(rig->device) && client_stream(&rig->stream)));

    rig->bytes =
        rig->options->max_bytes + (size_t)rig->options->misalignment * sizeof(uint64_t) + SLACK;
    for (int i = 0; i < 2 && status == WEFT_OK; i++)
        status = allocate(rig, i);
    return status;
}

/* Both end with the communicator. */
weft_status rig_register(struct rig *rig)
{
    weft_status status = WEFT_OK;
    void *handle;

    for (int i = 0; i < 2 && status == WEFT_OK && rig->options->registration; i++)
        status = rig->options->registration == 1
                     ? weft_comm_register(rig->comm, rig->in_use[i], rig->bytes, &handle)
                     : weft_comm_window_register(rig->comm, rig->in_use[i], rig->bytes,
                                                 &rig->windows[i], WEFT_WINDOW_SYMMETRIC);
    return status;
}

void rig_close(struct rig *rig)
{
    for (int i = 0; i < 2; i++) {
        if (on_gpu(rig))
            client_free(CLIENT_PINNED, rig->on_host[i]);
        if (rig->options->registration)
            weft_mem_free(rig->in_use[i]);
        else if (on_gpu(rig))
            client_free(CLIENT_DEVICE, rig->in_use[i]);
        else
            free(rig->in_use[i]);
    }
    if (rig->stream)
        client_destroy_stream(rig->stream);
}

void rig_place(const struct rig *rig, struct trial *trial, size_t skew)
{
    trial_place(trial, rig->on_host[0] + skew, rig->on_host[1] + skew);
    trial->recv_shift = (uintptr_t)rig->in_use[1] - (uintptr_t)rig->on_host[1];
    trial->send_shift = trial->in_place ? trial->recv_shift
                                        : (uintptr_t)rig->in_use[0] - (uintptr_t)rig->on_host[0];
}

weft_status rig_mirror(const struct rig *rig, const struct trial *trial, bool to_device)
{
    size_t bytes = MIN(rig->bytes, rig->bytes - rig->options->max_bytes +
                                       MAX(trial_send_bytes(trial), trial_recv_bytes(trial)));
    char *const *to = to_device ? rig->in_use : rig->on_host;
    char *const *from = to_device ? rig->on_host : rig->in_use;

    for (int i = 0; i < 2 && on_gpu(rig); i++)
        if (!client_copy(to[i], from[i], bytes, rig->stream))
            return WEFT_DEVICE_ERROR;
    return rig_finish(rig);
}

weft_status rig_finish(const struct rig *rig)
{
    weft_status status = status_of(!on_gpu(rig) || client_synchronize(rig->stream));

    if (status == WEFT_OK && on_gpu(rig))
        weft_comm_get_async_error(rig->comm, &status);
    return status;
}

weft_status rig_pass(const struct rig *rig, void *data, size_t bytes, int peer, bool sends)
{
    void *buffer = on_gpu(rig) ? rig->on_host[1] : data; /* the GPU reaches pinned memory too */

    memmove(buffer, data, bytes);
    weft_status status = sends ? weft_send(buffer, bytes, WEFT_UINT8, peer, rig->comm, rig->stream)
                               : weft_recv(buffer, bytes, WEFT_UINT8, peer, rig->comm, rig->stream);
    if (status == WEFT_OK)
        status = rig_finish(rig);
    memmove(data, buffer, bytes);
    return status;
}
