#include "perf/buffers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "gpu/client.h"

#define SLACK 256 /* for misalignment by one element, and for what buffers_pass() moves */

static bool on_gpu(const struct buffers *buffers)
{
    return buffers->device >= 0;
}

static weft_status status_of(bool succeeded)
{
    return succeeded ? WEFT_OK : WEFT_DEVICE_ERROR;
}

static weft_status allocate(struct buffers *buffers, int which)
{
    void **in_use = (void **)&buffers->in_use[which];
    weft_status status = WEFT_OK;

    if (buffers->options->registration)
        status = weft_mem_alloc_on(in_use, buffers->bytes, buffers->device);
    else if (on_gpu(buffers))
        status = status_of(client_alloc(CLIENT_DEVICE, buffers->bytes, in_use));
    else if (!(*in_use = malloc(buffers->bytes)))
        status = WEFT_SYSTEM_ERROR;
    if (status != WEFT_OK)
        fprintf(stderr, "weft: cannot allocate %zu bytes; lower --maxbytes\n", buffers->bytes);
    else if (on_gpu(buffers))
        status = status_of(
            client_alloc(CLIENT_PINNED, buffers->bytes, (void **)&buffers->on_host[which]));
    else
        buffers->on_host[which] = *in_use;
    return status;
}

weft_status buffers_open(struct buffers *buffers)
{
    weft_status status = status_of(
        !on_gpu(buffers) || (client_bind(buffers->device) &&
                             (buffers->options->null_stream || client_stream(&buffers->stream))));

    buffers->bytes = buffers->options->max_bytes +
                     (size_t)buffers->options->misalignment * sizeof(uint64_t) + SLACK;
    for (int i = 0; i < 2 && status == WEFT_OK; i++)
        status = allocate(buffers, i);
    return status;
}

/* Both end with the communicator. */
weft_status buffers_register(struct buffers *buffers)
{
    weft_status status = WEFT_OK;
    void *handle;

    for (int i = 0; i < 2 && status == WEFT_OK && buffers->options->registration; i++)
        status =
            buffers->options->registration == 1
                ? weft_comm_register(buffers->comm, buffers->in_use[i], buffers->bytes, &handle)
                : weft_comm_window_register(buffers->comm, buffers->in_use[i], buffers->bytes,
                                            &buffers->windows[i], WEFT_WINDOW_SYMMETRIC);
    return status;
}

void buffers_close(struct buffers *buffers)
{
    for (int i = 0; i < 2; i++) {
        if (on_gpu(buffers))
            client_free(CLIENT_PINNED, buffers->on_host[i]);
        if (buffers->options->registration)
            weft_mem_free(buffers->in_use[i]);
        else if (on_gpu(buffers))
            client_free(CLIENT_DEVICE, buffers->in_use[i]);
        else
            free(buffers->in_use[i]);
    }
    if (buffers->stream)
        client_destroy_stream(buffers->stream);
}

void buffers_place(const struct buffers *buffers, struct trial *trial, size_t skew)
{
    trial_place(trial, buffers->on_host[0] + skew, buffers->on_host[1] + skew);
    trial->recv_shift = (uintptr_t)buffers->in_use[1] - (uintptr_t)buffers->on_host[1];
    trial->send_shift = trial->in_place
                            ? trial->recv_shift
                            : (uintptr_t)buffers->in_use[0] - (uintptr_t)buffers->on_host[0];
}

weft_status buffers_mirror(const struct buffers *buffers, const struct trial *trial, bool to_device)
{
    size_t bytes = MIN(buffers->bytes, buffers->bytes - buffers->options->max_bytes +
                                           MAX(trial_send_bytes(trial), trial_recv_bytes(trial)));
    char *const *to = to_device ? buffers->in_use : buffers->on_host;
    char *const *from = to_device ? buffers->on_host : buffers->in_use;

    for (int i = 0; i < 2 && on_gpu(buffers); i++)
        if (!client_copy(to[i], from[i], bytes, buffers->stream))
            return WEFT_DEVICE_ERROR;
    return buffers_finish(buffers);
}

weft_status buffers_finish(const struct buffers *buffers)
{
    weft_status status = status_of(!on_gpu(buffers) || client_synchronize(buffers->stream));

    if (status == WEFT_OK && on_gpu(buffers))
        weft_comm_get_async_error(buffers->comm, &status);
    return status;
}

weft_status buffers_pass(const struct buffers *buffers, void *data, size_t bytes, int peer,
                         bool sends)
{
    void *buffer =
        on_gpu(buffers) ? buffers->on_host[1] : data; /* the GPU reaches pinned memory too */

    memmove(buffer, data, bytes);
    weft_status status =
        sends ? weft_send(buffer, bytes, WEFT_UINT8, peer, buffers->comm, buffers->stream)
              : weft_recv(buffer, bytes, WEFT_UINT8, peer, buffers->comm, buffers->stream);
    if (status == WEFT_OK)
        status = buffers_finish(buffers);
    memmove(data, buffer, bytes);
    return status;
}
