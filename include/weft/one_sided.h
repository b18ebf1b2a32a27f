/*
 * One-sided calls: a rank writes into a peer's window, and the peer makes no matching call.
 *
 * Every rank keeps WEFT_SIGNALS counters for each peer. A put or a signal adds one to a counter,
 * and a wait takes from it. Once a wait has ended, all that the peer put before the signals that it
 * took is in the window; until then, it may not be. A rank's calls run in order, also within a
 * group.
 *
 * They need a window to have been registered, or the setting windows.eager_signals.
 */
#ifndef WEFT_ONE_SIDED_H
#define WEFT_ONE_SIDED_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_SIGNALS 256

/**
 * Copy @p count elements to @p offset bytes into the buffer that @p peer gave for @p window, and
 * then signal. @p send may be any memory of the communicator's kind, and is free again once the
 * call has run. The peer may be this rank.
 */
WEFT_EXPORT weft_status weft_put_signal(const void *send, size_t count, weft_datatype type,
                                        int peer, weft_window *window, size_t offset, int signal,
                                        weft_comm *comm, weft_stream stream);

/** Add one to the counter @p signal that @p peer keeps for this rank. */
WEFT_EXPORT weft_status weft_signal(int peer, int signal, weft_comm *comm, weft_stream stream);

/** Wait for @p count more signals from @p peer. */
WEFT_EXPORT weft_status weft_wait_signal(int peer, int signal, size_t count, weft_comm *comm,
                                         weft_stream stream);

/**
 * Where this rank can load and store what lies @p offset bytes into the window of @p peer, which
 * may be itself. NULL for a peer that it cannot reach so. Valid while both keep the window.
 */
WEFT_EXPORT weft_status weft_window_pointer(weft_window *window, size_t offset, int peer,
                                            void **pointer);

/** Give the communicator of a window. It is an error if @p window is not registered. */
WEFT_EXPORT weft_status weft_window_comm(weft_window *window, weft_comm **comm);

#ifdef __cplusplus
}
#endif

#endif
