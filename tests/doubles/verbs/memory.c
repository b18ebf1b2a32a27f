/* Protection domains and regions, and when what a NIC writes reaches them. */
#include <unistd.h>

#include "doubles/verbs/internal.h"

struct mr {
    struct ibv_mr mr;
    unsigned access;
    bool lost_to_fork, is_dmabuf;
};

/** On its way to GPU memory. */
struct posted_write {
    struct posted_write *next;
    const struct ibv_context *nic;
    bool relaxed;
    char *to;
    size_t bytes;
    char data[];
};

static void *mrs[DOUBLE_OBJECTS], *pds[DOUBLE_OBJECTS];
static struct posted_write *posted;

VERB(ibv_alloc_pd, struct ibv_pd *, (struct ibv_context * context))
{
    struct ibv_pd *pd = double_fails("alloc_pd") ? NULL : calloc(1, sizeof(*pd));

    if (pd) {
        pd->context = context;
        pd->handle = double_enter(pds, pd, &verbs_double.pds);
    }
    return pd;
}

VERB(ibv_dealloc_pd, int, (struct ibv_pd * pd))
{
    return double_leave(pds, pd->handle, pd, &verbs_double.pds);
}

/* The parent's next store moves it to a copy of the page, and the NIC keeps the original. */
static void after_fork(void)
{
    if (!verbs_double.old_kernel || verbs_double.fork_initialized)
        return;
    for (int i = 0; i < DOUBLE_OBJECTS; i++)
        if (mrs[i])
            ((struct mr *)mrs[i])->lost_to_fork = true;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, after_fork, NULL);
}

VERB(ibv_fork_init, int, (void))
{
    if (verbs_double.fork_initialized || !verbs_double.old_kernel)
        return 0;
    verbs_double.fork_initialized = verbs_double.registrations == 0;
    return verbs_double.fork_initialized ? 0 : EINVAL;
}

/* Disabled, enabled and unneeded; older headers have no names for them. */
VERB(ibv_is_fork_initialized, int, (void))
{
    return verbs_double.old_kernel ? verbs_double.fork_initialized : 2;
}

static struct ibv_mr *make_mr(struct ibv_pd *pd, void *address, size_t bytes, unsigned access)
{
    bool too_large = verbs_double.max_mr_bytes && bytes > verbs_double.max_mr_bytes;

    errno = EINVAL;
    if (access & IBV_ACCESS_REMOTE_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE))
        return NULL;
    errno = EFAULT; /* as from pin_user_pages */
    if ((uintptr_t)verbs_double.unpinnable - (uintptr_t)address < bytes)
        return NULL;
    errno = ENOMEM;
    struct mr *mr = too_large || double_fails("reg_mr") ? NULL : malloc(sizeof(*mr));
    if (!mr)
        return NULL;
    *mr = (struct mr){ { pd->context, pd, address, bytes, 0, 0, 0 }, access, false, false };
    mr->mr.lkey = mr->mr.rkey = double_enter(mrs, mr, &verbs_double.mrs);
    __atomic_add_fetch(&verbs_double.registrations, 1, __ATOMIC_RELAXED);
    __atomic_add_fetch(&verbs_double.bytes_registered[double_device_of(pd->context)], bytes,
                       __ATOMIC_RELAXED);
    if (access & IBV_ACCESS_RELAXED_ORDERING)
        __atomic_add_fetch(&verbs_double.relaxed_registrations, 1, __ATOMIC_RELAXED);
    return &mr->mr;
}

VERB(ibv_reg_mr_iova2, struct ibv_mr *,
     (struct ibv_pd * pd, void *address, size_t bytes, uint64_t iova, unsigned access))
{
    errno = EINVAL;
    return iova == (uintptr_t)address ? make_mr(pd, address, bytes, access) : NULL;
}

VERB(ibv_reg_dmabuf_mr, struct ibv_mr *,
     (struct ibv_pd * pd, uint64_t offset, size_t bytes, uint64_t iova, int fd, int access))
{
    uint64_t page = (uint64_t)getpagesize();
    void *address = (void *)iova; /* NOLINT(performance-no-int-to-ptr) */
    bool is_elsewhere = verbs_double.gpu_memory && (address != verbs_double.gpu_memory + offset ||
                                                    offset + bytes > verbs_double.gpu_bytes);

    errno = fd < 0 ? EBADF : EINVAL;
    if (fd < 0 || offset % page || iova % page || is_elsewhere)
        return NULL;
    __atomic_add_fetch(&verbs_double.dmabuf_registrations, 1, __ATOMIC_RELAXED);
    if (!(access & IBV_ACCESS_RELAXED_ORDERING))
        __atomic_add_fetch(&verbs_double.strict_dmabuf_registrations, 1, __ATOMIC_RELAXED);
    struct ibv_mr *mr = make_mr(pd, address, bytes, (unsigned)access);
    if (mr)
        ((struct mr *)mr)->is_dmabuf = true;
    return mr;
}

VERB(ibv_dereg_mr, int, (struct ibv_mr * mr))
{
    return double_leave(mrs, mr->lkey, mr, &verbs_double.mrs);
}

bool double_may_access(const struct ibv_pd *pd, uint32_t key, uint64_t address, size_t bytes,
                       unsigned access)
{
    const struct mr *mr = mrs[key % DOUBLE_OBJECTS];

    return !bytes || (mr && mr->mr.pd == pd && (mr->access & access) == access &&
                      address >= (uintptr_t)mr->mr.addr &&
                      address + bytes <= (uintptr_t)mr->mr.addr + mr->mr.length);
}

static bool is_on_gpu(const struct mr *mr)
{
    return (mr->is_dmabuf && verbs_double.every_dmabuf_is_gpu_memory) ||
           (uintptr_t)mr->mr.addr - (uintptr_t)verbs_double.gpu_memory < verbs_double.gpu_bytes;
}

static void post_write(const struct mr *mr, char *to, const char *from, size_t bytes)
{
    struct posted_write *made = malloc(sizeof(*made) + bytes);
    struct posted_write **last = &posted;

    if (!made)
        abort();
    *made = (struct posted_write){ NULL, mr->mr.context, mr->access & IBV_ACCESS_RELAXED_ORDERING,
                                   to, bytes };
    memcpy(made->data, from, bytes);
    for (; *last; last = &(*last)->next)
        (*last)->relaxed &= made->relaxed || (*last)->nic != made->nic;
    *last = made;
}

void double_dma_write(uint32_t key, char *to, const char *from, size_t bytes)
{
    const struct mr *mr = mrs[key % DOUBLE_OBJECTS];

    if (mr->lost_to_fork)
        return;
    if (is_on_gpu(mr)) {
        post_write(mr, to, from, bytes);
        return;
    }
    /* In order of address, as devices write: the last word of a message says that all is there. */
    size_t at = 0;
    for (uint64_t word; bytes <= 512 && (uintptr_t)to % 8 == 0 && at + 8 <= bytes; at += 8) {
        memcpy(&word, from + at, 8);
        __atomic_store_n((uint64_t *)(to + at), word, __ATOMIC_RELEASE);
    }
    if (at < bytes)
        memcpy(to + at, from + at, bytes - at);
    __atomic_thread_fence(__ATOMIC_RELEASE);
}

void double_dma_read(uint32_t key)
{
    const struct mr *mr = mrs[key % DOUBLE_OBJECTS];

    for (struct posted_write **place = &posted, *each; is_on_gpu(mr) && (each = *place);) {
        if (each->relaxed || each->nic != mr->mr.context) {
            place = &each->next;
            continue;
        }
        memcpy(each->to, each->data, each->bytes);
        *place = each->next;
        free(each);
    }
}
