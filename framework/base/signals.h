/* A write to a closed pipe or past ulimit -f raises a signal, which would end the application. */
#ifndef WEFT_BASE_SIGNALS_H
#define WEFT_BASE_SIGNALS_H

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/** Until weft_write_signals_restore(), such a write by this thread only fails. */
static inline void weft_write_signals_block(sigset_t *before)
{
    sigset_t both;

    sigemptyset(&both);
    sigaddset(&both, SIGPIPE);
    sigaddset(&both, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &both, before);
}

/** @p failed says that the write did, and set errno, which is kept. */
static inline void weft_write_signals_restore(const sigset_t *before, bool failed)
{
    int error = errno;
    sigset_t raised;

    if (failed && (error == EPIPE || error == EFBIG)) {
        sigemptyset(&raised);
        sigaddset(&raised, error == EPIPE ? SIGPIPE : SIGXFSZ);
        sigtimedwait(&raised, NULL, &(struct timespec){ 0 });
    }
    pthread_sigmask(SIG_SETMASK, before, NULL);
    errno = error;
}

#endif
