#include "net_ib/memory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

const char *verbs_locked_memory_advice(char *text, size_t size)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return "the machine or the device is short of resources; see the kernel's log";
    snprintf(text, size,
             "the locked-memory limit is %llu KiB; raise it with `ulimit -l unlimited`, or "
             "`--ulimit memlock=-1` for a container",
             (unsigned long long)limit.rlim_cur / 1024);
    return text;
}

static struct weft_range_node **cache_for(struct verbs_nic *nic, unsigned access)
{
    return &nic->cache[(access & WRITABLE) != 0][(access & IBV_ACCESS_RELAXED_ORDERING) != 0];
}

static void *first_page(const struct verbs_registration *wanted, const struct verbs_buffer *buffer)
{
    return (char *)buffer->data - ((uintptr_t)buffer->data - wanted->range.start);
}

static size_t bytes_of(const struct verbs_registration *registration)
{
    return registration->range.end - registration->range.start;
}

static struct verbs_registration *find(const struct verbs_registration *wanted,
                                       const struct verbs_buffer *buffer)
{
    const void *page = first_page(wanted, buffer);
    size_t bytes = bytes_of(wanted);

    struct weft_range_node *found =
        weft_range_covering(*cache_for(wanted->nic, wanted->access), page, bytes);
    if (!found && buffer->may_be_read_only)
        found = weft_range_covering(*cache_for(wanted->nic, wanted->access & ~(unsigned)WRITABLE),
                                    page, bytes);
    return (struct verbs_registration *)found;
}

static struct ibv_mr *pin(struct verbs_registration *wanted, const struct verbs_buffer *buffer)
{
    const struct verbs_nic *nic = wanted->nic;
    void *page = first_page(wanted, buffer);
    size_t bytes = bytes_of(wanted);

    if (buffer->memory == WEFT_MEMORY_DMABUF) {
        /* NCCL gives the offset of the buffer's page, other callers that of the buffer. */
        uint64_t offset = buffer->dmabuf_offset & ~((uint64_t)getpagesize() - 1);
        errno = EOPNOTSUPP;
        return nic->has_dmabuf
                   ? nic->verbs.reg_dmabuf_mr(nic->pd, offset, bytes, wanted->range.start,
                                              buffer->dmabuf, (int)wanted->access)
                   : NULL;
    }
    struct ibv_mr *mr =
        nic->verbs.reg_mr(nic->pd, page, bytes, wanted->range.start, wanted->access);
    if (mr || errno != EFAULT || !buffer->may_be_read_only)
        return mr;
    wanted->access &= ~(unsigned)WRITABLE;
    return nic->verbs.reg_mr(nic->pd, page, bytes, wanted->range.start, wanted->access);
}

static struct verbs_registration *insert(const struct verbs_registration *wanted,
                                         const struct verbs_buffer *buffer)
{
    struct verbs_registration *made = malloc(sizeof(*made));

    if (!made)
        return NULL;
    *made = *wanted;
    made->mr = pin(made, buffer);
    if (!made->mr) {
        free(made);
        return NULL;
    }
    weft_range_add(cache_for(made->nic, made->access), &made->range, first_page(made, buffer),
                   bytes_of(made));
    return made;
}

static const char *advice_for(const struct verbs_buffer *buffer, int error, char *text, size_t size)
{
    if (buffer->memory == WEFT_MEMORY_DMABUF)
        return "check that the descriptor covers the buffer and that the driver has DMA-BUF";
    if (error == ENOMEM || error == EPERM || error == EAGAIN)
        return verbs_locked_memory_advice(text, size);
    if (buffer->memory == WEFT_MEMORY_DEVICE)
        return "GPU memory needs a peer-memory module or DMA-BUF";
    if (error == EINVAL)
        return "if the buffer is in huge pages, set RDMAV_HUGEPAGES_SAFE=1";
    return "check that the whole buffer is mapped, and writable if it receives";
}

int verbs_region_extend(struct verbs_region *region, struct verbs_nic *nic)
{
    const struct verbs_buffer *buffer = &region->buffer;
    uintptr_t page = (uintptr_t)getpagesize();
    uintptr_t address = (uintptr_t)buffer->data;
    const struct verbs_registration wanted = {
        .nic = nic,
        .range.start = address - address % page,
        .range.end = roundup(address + MAX(buffer->bytes, 1), page),
        .access = WRITABLE | (buffer->relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0),
    };

    pthread_mutex_lock(&nic->cache_lock);
    struct verbs_registration *found = find(&wanted, buffer);
    if (!found)
        found = insert(&wanted, buffer);
    int error = errno ? errno : EIO;
    if (found) {
        found->users++;
        region->members[region->count++] = found;
    }
    pthread_mutex_unlock(&nic->cache_lock);
    return found ? 0 : error;
}

weft_status verbs_region_add(const struct weft_services *services, struct verbs_region *region,
                             struct verbs_nic *nic)
{
    const struct verbs_buffer *buffer = &region->buffer;
    uintptr_t address = (uintptr_t)buffer->data;
    char advice[160];

    if (!address || buffer->bytes > UINTPTR_MAX - (uintptr_t)getpagesize() - address) {
        verbs_region_release(region);
        return services->fail(WEFT_INVALID_ARGUMENT, 0, "cannot register %zu bytes at %p",
                              buffer->bytes, buffer->data);
    }
    int error = verbs_region_extend(region, nic);
    if (!error)
        return WEFT_OK;
    verbs_region_release(region);
    return services->fail(WEFT_SYSTEM_ERROR, error, "cannot register %zu KiB more with %s: %s",
                          howmany(buffer->bytes, 1024), nic->name,
                          advice_for(buffer, error, advice, sizeof(advice)));
}

static void release(struct verbs_registration *registration)
{
    struct verbs_nic *nic = registration->nic;

    pthread_mutex_lock(&nic->cache_lock);
    bool is_last = --registration->users == 0;
    if (is_last)
        weft_range_remove(cache_for(nic, registration->access), &registration->range);
    pthread_mutex_unlock(&nic->cache_lock);
    if (is_last) {
        nic->verbs.dereg_mr(registration->mr);
        free(registration);
    }
}

void verbs_region_release(struct verbs_region *region)
{
    while (region->count)
        release(region->members[--region->count]);
}

bool verbs_region_holds(const struct verbs_region *region, const void *data, size_t bytes)
{
    const struct verbs_registration *first = region->members[0];
    uintptr_t address = (uintptr_t)data;

    return address >= first->range.start && address <= first->range.end &&
           bytes <= first->range.end - address;
}
