#include "programs/run.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

void fail(const struct run *run, const struct call *call, const char *format, ...)
{
    va_list arguments;

    flockfile(stderr);
    fprintf(stderr, "FAILED in process %d: ", run->process);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    if (call)
        print_call(run->program, call, stderr);
    _exit(EXIT_FAILURE);
}

bool succeeded(const struct run *run, const struct call *call, weft_status status)
{
    if (status != WEFT_OK && !run->board->has_struck)
        fail(run, call, "%s: %s", weft_get_error_string(status), weft_get_last_error(NULL));
    return status == WEFT_OK;
}

/* A rank's own revocation is no error to ask for. */
weft_status await_comm(const struct handle *handle)
{
    weft_status error = WEFT_IN_PROGRESS;
    weft_status status;

    while ((status = weft_comm_get_async_error(handle->comm, &error)) == WEFT_OK &&
           error == WEFT_IN_PROGRESS)
        weft_sleep(2e-4);
    if (handle->is_stopped)
        return WEFT_INVALID_USAGE;
    return status == WEFT_OK ? error : status;
}

void revoke_comm(struct run *run, int rank, int comm)
{
    struct handle *handle = &run->ranks[rank].handles[comm];

    pthread_mutex_lock(&run->ranks[rank].lock);
    if (handle->comm && !handle->is_destroyed && !atomic_exchange(&handle->is_stopped, true))
        weft_comm_revoke(handle->comm);
    pthread_mutex_unlock(&run->ranks[rank].lock);
}
