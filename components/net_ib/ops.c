#include "net_ib/ops.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "net_ib/error.h"
#include "net_ib/progress.h"
#include "net_ib/recv.h"
#include "net_ib/request.h"
#include "net_ib/send.h"

void verbs_relax_writes(void *link)
{
    ((struct verbs_link *)link)->relaxes_writes = true;
}

/* On some GPUs, the read of a flush does not wait for writes with relaxed ordering. */
static bool may_relax(const struct verbs_link *link, unsigned memory)
{
    const struct verbs_config *config = link->config;
    bool is_flushed = !link->sends && memory & (WEFT_MEMORY_DEVICE | WEFT_MEMORY_DMABUF) &&
                      !config->flush_disable;

    return config->relaxed_ordering &&
           (!is_flushed || link->relaxes_writes || config->relaxed_gpu_writes);
}

static weft_status register_buffer(const struct verbs_link *link, struct verbs_buffer buffer,
                                   void **region)
{
    struct verbs_region *made = calloc(1, sizeof(*made));
    weft_status status = WEFT_OK;

    *region = NULL;
    if (!made)
        return link->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot register memory");
    buffer.may_be_read_only = link->sends;
    buffer.relaxed_ordering = may_relax(link, buffer.memory);
    made->buffer = buffer;
    for (int i = 0; i < link->own_member_count && status == WEFT_OK; i++)
        status = verbs_region_add(link->services, made, link->members[i].nic);
    if (status == WEFT_OK)
        *region = made;
    else
        free(made);
    return status;
}

weft_status verbs_register(void *link, void *data, size_t bytes, unsigned memory, void **region)
{
    struct verbs_buffer buffer = { .data = data,
                                   .bytes = bytes,
                                   .memory = memory & ~(unsigned)WEFT_MEMORY_DMABUF };
    return register_buffer(link, buffer, region);
}

weft_status verbs_register_dmabuf(void *link, void *data, size_t bytes, uint64_t offset, int fd,
                                  void **region)
{
    struct verbs_buffer buffer = { data, bytes, WEFT_MEMORY_DMABUF, fd, offset, false, false };
    return register_buffer(link, buffer, region);
}

weft_status verbs_deregister(void *link, void *region)
{
    (void)link;
    if (region)
        verbs_region_release(region);
    free(region);
    return WEFT_OK;
}

static weft_status after_try(struct verbs_link *link, weft_status status)
{
    if (status == WEFT_IN_PROGRESS)
        verbs_progress(link);
    else if (status != WEFT_OK)
        return status;
    return verbs_link_status(link);
}

weft_status verbs_send(void *link, const void *data, size_t bytes, int tag, void *region,
                       void **request)
{
    struct verbs_link *self = link;

    *request = NULL;
    weft_status status = verbs_link_status(self);
    if (status == WEFT_OK)
        status = verbs_try_send(self, data, bytes, tag, region, request);
    return after_try(self, status);
}

/* The sender cannot be given the standby's key when a rail fails, so it gets that now. */
weft_status verbs_expose(void *link, void *data, size_t bytes, void *region,
                         struct weft_net_key *key)
{
    const struct verbs_link *self = link;
    struct verbs_region *exposed = region;
    struct verbs_key made = { .address = (uintptr_t)data, .bytes = bytes };

    if (!exposed || !verbs_region_holds(exposed, data, bytes))
        return self->services->fail(
            WEFT_INVALID_ARGUMENT, 0,
            "the %zu bytes at %p are not in the region that is to be exposed", bytes, data);
    for (int i = 0; i < self->member_count; i++) {
        int error = i < exposed->count ? 0 : verbs_region_extend(exposed, self->members[i].nic);
        if (error)
            return self->services->fail(
                WEFT_SYSTEM_ERROR, error,
                "the standby %s cannot register a window; check `ulimit -l`",
                self->members[i].nic->name);
        made.keys[i] = exposed->members[i]->mr->rkey;
    }
    *key = (struct weft_net_key){ 0 };
    memcpy(key, &made, sizeof(made));
    return WEFT_OK;
}

weft_status verbs_put(void *link, const void *data, size_t bytes, int tag, void *region,
                      const struct weft_net_put *put, void **request)
{
    struct verbs_link *self = link;
    struct verbs_key target;

    *request = NULL;
    memcpy(&target, &put->key, sizeof(target));
    if (put->offset > target.bytes || bytes > target.bytes - put->offset)
        return self->services->fail(WEFT_INVALID_ARGUMENT, 0,
                                    "a put runs past the end of the range that %s has exposed",
                                    self->peer.host);
    target.address += put->offset;
    target.bytes = bytes;
    weft_status status = verbs_link_status(self);
    if (status == WEFT_OK)
        status = verbs_try_put(self, data, tag, region, &target, put, request);
    return after_try(self, status);
}

bool verbs_tag_was_refused(void *link)
{
    return ((struct verbs_link *)link)->tag_refused;
}

weft_status verbs_recv(void *link, int count, void *const data[], const size_t bytes[],
                       const int tags[], void *const regions[], void **request)
{
    struct verbs_link *self = link;

    *request = NULL;
    if (count < 1 || count > WEFT_NET_MAX_RECVS)
        return self->services->fail(WEFT_INTERNAL_ERROR, 0,
                                    "a receive has 1 to %d buffers, and this one %d",
                                    WEFT_NET_MAX_RECVS, count);
    weft_status status = verbs_link_status(self);
    if (status == WEFT_OK)
        status = verbs_try_recv(self, count, data, bytes, tags, regions, request);
    return after_try(self, status);
}

weft_status verbs_test(void *request, bool *done, size_t bytes[])
{
    struct verbs_request *self = request;

    if (!self->done)
        verbs_progress(self->link);
    *done = self->done;
    if (!self->done)
        return verbs_link_status(self->link);
    for (int i = 0; bytes && i < (self->is_put ? 1 : self->count); i++)
        bytes[i] = self->parts[i].bytes;
    verbs_request_release(self);
    return WEFT_OK;
}
