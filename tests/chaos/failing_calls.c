/* Fails each allocation and system call that Weft makes during creation, one at a time. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/job.h"

#define AT_ONCE 32

/* X(name, what it returns when it fails) */
/* clang-format off */
#define CALLS(X)                                                                                   \
    X(malloc, 0) X(calloc, 0) X(realloc, 0) X(reallocarray, 0) X(aligned_alloc, 0) X(strdup, 0)    \
    X(strndup, 0) X(realpath, 0) X(asprintf, -1) X(vasprintf, -1) X(scandir, -1) X(opendir, 0)     \
    X(open, -1) X(fopen, 0) X(stat, -1) X(fstat, -1) X(socket, -1) X(bind, -1) X(listen, -1)       \
    X(connect, -1) X(accept4, -1) X(getsockname, -1) X(getsockopt, -1) X(setsockopt, -1)           \
    X(getifaddrs, -1) X(send, -1) X(recv, -1) X(sendmsg, -1) X(recvmsg, -1) X(poll, -1)            \
    X(eventfd, -1) X(memfd_create, -1) X(ftruncate, -1) X(fcntl, -1) X(mmap, -1) X(madvise, -1)    \
    X(getrandom, -1) X(sched_getaffinity, -1) X(process_vm_readv, -1) X(pthread_create, EAGAIN)
/* clang-format on */

static _Atomic long countdown; /* the call that takes it to 0 fails */
static const char *_Atomic failed;

/* Each takes at most six words. */
#define HOOK(name, failure)                                                                        \
    static long (*real_##name)(long, ...);                                                         \
    static long hook_##name(long a, long b, long c, long d, long e, long f)                        \
    {                                                                                              \
        if (--countdown != 0)                                                                      \
            return real_##name(a, b, c, d, e, f);                                                  \
        failed = #name;                                                                            \
        errno = ENOMEM;                                                                            \
        return failure;                                                                            \
    }
CALLS(HOOK)

static void redirect(const char *symbol, void **slot)
{
#define REDIRECT(name, failure) { #name, (void *)hook_##name, (void **)&real_##name },
    static const struct {
        const char *name;
        void *hook, **real;
    } hooks[] = { CALLS(REDIRECT) };
    size_t page = (size_t)getpagesize();

    for (size_t i = 0; i < LENGTH(hooks); i++) {
        if (strcmp(symbol, hooks[i].name) != 0)
            continue;
        *hooks[i].real = dlsym(RTLD_DEFAULT, symbol);
        REQUIRE(mprotect((char *)slot - (uintptr_t)slot % page, page, PROT_READ | PROT_WRITE) == 0);
        *slot = hooks[i].hook;
    }
}

/* Rewrites the import tables of this program, which holds the core, and of the components. */
static void hook_weft(void)
{
    for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next) {
        uintptr_t tags[DT_NUM] = { 0 };
        for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag; entry++)
            tags[entry->d_tag < DT_NUM ? entry->d_tag : DT_NULL] = entry->d_un.d_ptr;
        if (*object->l_name && !strstr(object->l_name, "/weft/"))
            continue;
        /* NOLINTBEGIN(performance-no-int-to-ptr) */
        const ElfW(Rela) *imports = (void *)tags[DT_JMPREL];
        const ElfW(Sym) *symbols = (void *)tags[DT_SYMTAB];
        for (size_t i = 0; i < tags[DT_PLTRELSZ] / sizeof(*imports); i++)
            redirect((char *)tags[DT_STRTAB] + symbols[ELF64_R_SYM(imports[i].r_info)].st_name,
                     (void **)(object->l_addr + imports[i].r_offset));
        /* NOLINTEND(performance-no-int-to-ptr) */
    }
}

/* Returns whether there was such a call. */
static bool create_while_failing(long call)
{
    struct resources before = resources_held();
    weft_comm *comms[2] = { NULL, NULL };
    int values[2] = { 3, 4 };

    countdown = call;
    weft_status status =
        weft_comm_init_all(comms, 2, (int[]){ WEFT_DEVICE_HOST, WEFT_DEVICE_HOST });
    countdown = -1;
    CHECKF(status == WEFT_OK || (failed && strlen(weft_get_last_error(NULL)) > 20),
           "call %ld, %s: %s", call, failed, weft_get_last_error(NULL));
    if (status == WEFT_OK) {
        weft_group_start();
        for (int rank = 0; rank < 2; rank++)
            weft_all_reduce(&values[rank], &values[rank], 1, WEFT_INT32, WEFT_SUM, comms[rank],
                            NULL);
        /* A connection that broke as creation ended may show only now. */
        CHECKF(weft_group_end() == WEFT_OK ? values[0] == 7 && values[1] == 7 : failed != NULL,
               "call %ld, %s: a wrong sum", call, failed);
    }
    for (int rank = 0; rank < 2; rank++)
        weft_comm_destroy(comms[rank]);
    if (!job_expect_resources(before, 30))
        CHECKF(false, "call %ld, %s: %s", call, failed, weft_get_last_error(NULL));
    return failed;
}

TEST(chaos, each_allocation_and_system_call_of_creation_fails_in_turn)
{
    _Atomic long *too_late = test_shared(sizeof(*too_late));
    long running = 0;
    long call = 0;
    int status;

    setenv("WEFT_WAIT_INIT_TIMEOUT", "5", 1);
    setenv("WEFT_LOG_LEVEL", "none", 1);
    create_while_failing(-1);
    hook_weft();
    while (running || *too_late < 20) {
        if (running == AT_ONCE || *too_late >= 20) {
            CHECKF(wait(&status) > 0 && status == 0, "a call before %ld ends the process with %#x",
                   call, status);
            running--;
            continue;
        }
        call++;
        running++;
        if (fork() == 0) {
            alarm(60);
            *too_late += !create_while_failing(call);
            exit(EXIT_SUCCESS);
        }
    }
    printf("     about %ld calls\n", call - *too_late);
    CHECK(call > 200);
}
