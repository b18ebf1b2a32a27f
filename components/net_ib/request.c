#include "net_ib/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ALL_STAGING ((1U << VERBS_STAGING_SLOTS) - 1)

weft_status verbs_request_take(struct verbs_link *link, struct verbs_request **request)
{
    struct verbs_request *taken = link->free_requests;

    if (taken)
        link->free_requests = taken->next;
    else if (link->requests_used < WEFT_NET_MAX_REQUESTS)
        taken = &link->requests[link->requests_used++];
    *request = taken;
    if (!taken)
        return link->services->fail(WEFT_INTERNAL_ERROR, 0,
                                    "a link holds at most %d requests; test some first",
                                    WEFT_NET_MAX_REQUESTS);
    taken->next = NULL;
    taken->link = link;
    taken->done = false;
    taken->count = 0;
    taken->awaits_rail = false;
    taken->is_put = false;
    return WEFT_OK;
}

static void unstage(struct verbs_link *link, struct verbs_part *part)
{
    if (part->unstaged)
        link->staging_taken &= ~(1U << (part->data - link->staging) / VERBS_STAGING_BYTES);
    part->unstaged = NULL;
}

void verbs_request_release(struct verbs_request *request)
{
    struct verbs_link *link = request->link;

    for (int i = 0; i < request->count; i++)
        unstage(link, &request->parts[i]);
    request->next = link->free_requests;
    link->free_requests = request;
}

static weft_status make_staging(struct verbs_link *link)
{
    struct verbs_buffer buffer = { .bytes = (size_t)VERBS_STAGING_SLOTS * VERBS_STAGING_BYTES,
                                   .memory = WEFT_MEMORY_HOST };
    weft_status status = WEFT_OK;

    if (!link->staging)
        link->staging = aligned_alloc((size_t)getpagesize(), buffer.bytes);
    if (!link->staging)
        return link->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot stage small messages");
    buffer.data = link->staging;
    link->staging_region.buffer = buffer;
    for (int i = 0; i < link->own_member_count && status == WEFT_OK; i++)
        status = verbs_region_add(link->services, &link->staging_region, link->members[i].nic);
    return status;
}

static weft_status stage(struct verbs_link *link, struct verbs_part *part)
{
    weft_status status = link->staging_region.count ? WEFT_OK : make_staging(link);

    if (status != WEFT_OK)
        return status;
    if (link->staging_taken == ALL_STAGING)
        return WEFT_IN_PROGRESS;
    int slot = __builtin_ctz(~link->staging_taken);
    link->staging_taken |= 1U << slot;
    part->unstaged = part->data;
    part->data = link->staging + (size_t)slot * VERBS_STAGING_BYTES;
    if (link->sends)
        memcpy(part->data, part->unstaged, part->bytes);
    return WEFT_OK;
}

static bool suits(const struct verbs_link *link, const struct verbs_region *region,
                  const struct verbs_part *part)
{
    if (!region)
        return part->data && part->bytes <= VERBS_STAGING_BYTES;
    for (int i = 0; i < link->own_member_count; i++)
        if (i >= region->count || region->members[i]->nic != link->members[i].nic)
            return false;
    return part->bytes <= VERBS_MAX_BYTES && verbs_region_holds(region, part->data, part->bytes);
}

weft_status verbs_request_add(struct verbs_request *request, const void *data, size_t bytes,
                              int tag, struct verbs_region *region)
{
    struct verbs_link *link = request->link;
    struct verbs_part *part = &request->parts[request->count++];

    *part = (struct verbs_part){ .data = (char *)data, .bytes = bytes, .tag = tag };
    if (!bytes)
        return WEFT_OK;
    if (!suits(link, region, part))
        return link->services->fail(
            WEFT_INVALID_ARGUMENT, 0,
            "the %zu bytes at %p are not in a region of this link's device; "
            "register them first",
            bytes, data);
    part->region = region ? region : &link->staging_region;
    return region ? WEFT_OK : stage(link, part);
}

void verbs_request_finish(struct verbs_request *request)
{
    for (struct verbs_part *part = request->parts; part < request->parts + request->count; part++) {
        if (part->unstaged && !request->link->sends)
            memcpy(part->unstaged, part->data, part->bytes);
        unstage(request->link, part);
    }
    request->done = true;
}
