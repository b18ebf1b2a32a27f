#include "base/system.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"

const char *weft_host_name(void)
{
    static _Thread_local struct utsname names;
    uname(&names);
    return names.nodename;
}

static uint64_t namespace_number(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

uint64_t weft_boot_key(void)
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    char boot[64];

    if (!file)
        return 0;
    uint64_t key = fgets(boot, sizeof(boot), file) ? weft_hash_text(boot) : 0;
    fclose(file);
    return key;
}

uint64_t weft_kernel_key(void)
{
    /* Clones of a virtual machine can share a boot id, so the name counts too. */
    return weft_hash_mix(weft_boot_key(), weft_hash_text(weft_host_name()));
}

uint64_t weft_network_stack_key(void)
{
    uint64_t namespace = namespace_number("/proc/thread-self/ns/net");
    uint64_t boot = weft_boot_key();

    return namespace && boot ? weft_hash_mix(boot, namespace) : 0;
}

uint64_t weft_network_key(void)
{
    return weft_hash_mix(weft_kernel_key(), namespace_number("/proc/self/ns/net"));
}

uint64_t weft_process_key(void)
{
    return namespace_number("/proc/self/ns/pid") << 32 | (uint32_t)getpid();
}

weft_status weft_random(void *bytes, size_t count)
{
    if (getrandom(bytes, count, 0) != (ssize_t)count)
        return weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot make a secret; allow getrandom");
    return WEFT_OK;
}

weft_status weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *argument)
{
    sigset_t blocked;
    sigset_t before;

    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV); /* a bad buffer should reach the application's handler */
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return weft_fail(WEFT_SYSTEM_ERROR, error, "cannot start a thread; check ulimit -u");
    pthread_setname_np(*thread, name);
    return WEFT_OK;
}
