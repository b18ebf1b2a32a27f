/* What Weft asks of the machine it runs on. */
#ifndef WEFT_BASE_SYSTEM_H
#define WEFT_BASE_SYSTEM_H

#include <pthread.h>
#include <weft/weft.h>

/** Valid until this thread's next call. */
const char *weft_host_name(void);

/** Of the running kernel, which clones of a virtual machine may share; 0 if it cannot be read. */
uint64_t weft_boot_key(void);

/** Equal for processes that compete for the same cores. */
uint64_t weft_kernel_key(void);

/** Equal for processes that share a kernel and a network namespace. */
uint64_t weft_network_key(void);

/** Likewise, but whatever their host names; 0 if it cannot be found out. */
uint64_t weft_network_stack_key(void);

/** Equal, on one host, for threads of one process. */
uint64_t weft_process_key(void);

weft_status weft_random(void *bytes, size_t count);

/** Start a thread that takes none of the application's signals. */
weft_status weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *argument);

#endif
