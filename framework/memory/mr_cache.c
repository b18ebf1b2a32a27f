#include "memory/mr_cache.h"

#include <unistd.h>

#include "base/array.h"
#include "base/list.h"
#include "base/log.h"
#include "memory/bounce.h"

#define WORTH_CACHING 262144 /* smaller buffers are cheaper to copy than to pin */

#define REGISTRATION_OF(found) WEFT_CONTAINER(found, struct weft_registration, range)

struct link_region {
    const struct weft_net_ops *ops;
    void *connection;
    void *region;
};

struct weft_registration {
    struct weft_registration *next; /* of a call; a lasting one has the next two instead */
    struct weft_range_node range;
    struct weft_hash_node handle;
    struct weft_extent extent;
    bool is_too_large; /* to register whole, as under a low locked-memory limit */
    WEFT_ARRAY(struct link_region) regions;
};

static struct weft_registration *add(struct weft_registration **list, struct weft_extent extent)
{
    struct weft_registration *registration = malloc(sizeof(*registration));

    if (registration) {
        *registration = (struct weft_registration){ .next = *list, .extent = extent };
        *list = registration;
    } else if (extent.memory == WEFT_MEMORY_DMABUF) {
        close(extent.dmabuf);
    }
    return registration;
}

static void unregister(struct weft_registration *registration)
{
    while (registration->regions.count) {
        const struct link_region *each =
            &registration->regions.items[--registration->regions.count];
        each->ops->deregister_memory(each->connection, each->region);
    }
}

static void drop_first(struct weft_registration **list)
{
    struct weft_registration *registration = *list;

    unregister(registration);
    if (registration->extent.memory == WEFT_MEMORY_DMABUF)
        close(registration->extent.dmabuf);
    *list = registration->next;
    free(registration->regions.items);
    free(registration);
}

static struct weft_key key_of(const struct weft_registration *registration)
{
    return (struct weft_key){ (uintptr_t)registration, 0 };
}

/* With the lock. */
static weft_status keep(struct weft_mr_cache *mr_cache, struct weft_registration *registration)
{
    if (mr_cache->handles.nkeys == WEFT_MOST_REGISTRATIONS)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "a communicator can have %d registered buffers; deregister some first",
                         WEFT_MOST_REGISTRATIONS);
    if (!weft_hash_add(&mr_cache->handles, &registration->handle, key_of(registration)))
        return weft_fail_memory();
    weft_range_add(&mr_cache->lasting, &registration->range, registration->extent.data,
                   registration->extent.bytes);
    return WEFT_OK;
}

weft_status weft_mr_cache_add(struct weft_mr_cache *mr_cache, struct weft_extent extent,
                              struct weft_registration **registration)
{
    *registration = NULL;
    if (!add(registration, extent))
        return weft_fail_memory();
    pthread_mutex_lock(&mr_cache->lock);
    weft_status status = keep(mr_cache, *registration);
    pthread_mutex_unlock(&mr_cache->lock);
    if (status != WEFT_OK)
        drop_first(registration);
    return status;
}

bool weft_mr_cache_remove(struct weft_mr_cache *mr_cache,
                          const struct weft_registration *registration)
{
    pthread_mutex_lock(&mr_cache->lock);
    struct weft_hash_node *handle = weft_hash_find(&mr_cache->handles, key_of(registration));
    if (handle) {
        struct weft_registration *found = WEFT_CONTAINER(handle, struct weft_registration, handle);
        weft_hash_remove(&mr_cache->handles, handle);
        weft_range_remove(&mr_cache->lasting, &found->range);
        drop_first(&found);
    }
    pthread_mutex_unlock(&mr_cache->lock);
    return handle != NULL;
}

/* A registration only saves time here, so one that cannot be recorded is left out. */
void weft_regions_add(struct weft_registration **regions, const void *data, size_t bytes)
{
    if (data && bytes > WORTH_CACHING)
        add(regions, (struct weft_extent){ data, bytes, .memory = WEFT_MEMORY_HOST });
}

void weft_regions_release(struct weft_registration **regions)
{
    while (*regions)
        drop_first(regions);
}

static void unregister_tree(struct weft_range_node *root)
{
    for (; root; root = root->children[1]) {
        unregister(REGISTRATION_OF(root));
        unregister_tree(root->children[0]);
    }
}

void weft_mr_cache_deregister(struct weft_mr_cache *mr_cache)
{
    pthread_mutex_lock(&mr_cache->lock);
    unregister_tree(mr_cache->lasting);
    if (mr_cache->of_pool)
        unregister(mr_cache->of_pool);
    pthread_mutex_unlock(&mr_cache->lock);
}

void weft_mr_cache_free(struct weft_mr_cache *mr_cache)
{
    while (mr_cache->lasting)
        weft_mr_cache_remove(mr_cache, REGISTRATION_OF(mr_cache->lasting));
    free((void *)mr_cache->handles.buckets);
    if (mr_cache->of_pool)
        drop_first(&mr_cache->of_pool);
    free(mr_cache->pool);
}

static bool covers(const struct weft_registration *registration, const void *data, size_t bytes)
{
    uintptr_t offset = (uintptr_t)data - (uintptr_t)registration->extent.data;
    return offset < registration->extent.bytes && bytes <= registration->extent.bytes - offset;
}

/* With the lock. */
static struct weft_registration *lasting_for(const struct weft_mr_cache *mr_cache, const void *data,
                                             size_t bytes)
{
    struct weft_range_node *found = weft_range_covering(mr_cache->lasting, data, bytes);

    return found ? REGISTRATION_OF(found) : NULL;
}

unsigned weft_mr_cache_memory_of(struct weft_mr_cache *mr_cache, const void *data, size_t bytes)
{
    pthread_mutex_lock(&mr_cache->lock);
    const struct weft_registration *registration = lasting_for(mr_cache, data, bytes);
    unsigned memory = registration ? registration->extent.memory : 0;
    pthread_mutex_unlock(&mr_cache->lock);
    return memory;
}

static weft_status register_extent(const struct weft_extent *extent, struct link_region *made)
{
    void *data = (void *)extent->data;

    if (extent->memory == WEFT_MEMORY_DMABUF && made->ops->register_dmabuf &&
        made->ops->register_dmabuf(made->connection, data, extent->bytes, extent->dmabuf_offset,
                                   extent->dmabuf, &made->region) == WEFT_OK)
        return WEFT_OK;
    return made->ops->register_memory(
        made->connection, data, extent->bytes,
        extent->memory == WEFT_MEMORY_HOST ? WEFT_MEMORY_HOST : WEFT_MEMORY_DEVICE, &made->region);
}

/* Fills wanted->region from the first registration of @p list that can serve. */
static bool find(struct weft_registration *list, const struct weft_extent *extent,
                 struct link_region *wanted)
{
    for (struct weft_registration *registration = list; registration;
         registration = registration->next) {
        if (!covers(registration, extent->data, extent->bytes))
            continue;
        for (size_t i = 0; i < registration->regions.count; i++) {
            if (registration->regions.items[i].connection == wanted->connection) {
                *wanted = registration->regions.items[i];
                return true;
            }
        }
        if (registration->is_too_large || !WEFT_RESERVE(registration->regions, 1))
            continue;
        if (register_extent(&registration->extent, wanted) == WEFT_OK) {
            registration->regions.items[registration->regions.count++] = *wanted;
            return true;
        }
        registration->is_too_large = true;
        weft_log(WEFT_LOG_WARN, "a buffer cannot be registered whole, so it is registered piece by "
                                "piece, which is slower; check `ulimit -l`");
        weft_log(WEFT_LOG_INFO, "%s", weft_error_text());
    }
    return false;
}

void *weft_mr_lasting(struct weft_mr_cache *mr_cache, const struct weft_net_ops *ops,
                      void *connection, const void *data, size_t bytes)
{
    struct link_region wanted = { .ops = ops, .connection = connection };
    struct weft_extent extent = { .data = data, .bytes = bytes };

    pthread_mutex_lock(&mr_cache->lock);
    bool is_found = find(lasting_for(mr_cache, data, bytes), &extent, &wanted);
    pthread_mutex_unlock(&mr_cache->lock);
    return is_found ? wanted.region : NULL;
}

/* With the lock. NULL if memory is short. */
static struct weft_registration *of_pool(struct weft_mr_cache *mr_cache)
{
    if (!mr_cache->pool)
        mr_cache->pool = weft_bounce_pool_new();
    if (mr_cache->pool && !mr_cache->of_pool)
        add(&mr_cache->of_pool, (struct weft_extent){ mr_cache->pool->bytes, WEFT_BOUNCE_BYTES,
                                                      .memory = WEFT_MEMORY_HOST });
    return mr_cache->of_pool;
}

/* With the lock. The registration that such a transfer would make a region of, or NULL. */
static struct weft_registration *lacking_region(struct weft_mr_cache *mr_cache,
                                                const void *connection, const void *data,
                                                size_t bytes)
{
    struct weft_registration *registration =
        bytes ? lasting_for(mr_cache, data, bytes) : of_pool(mr_cache);

    for (size_t i = 0; registration && i < registration->regions.count; i++)
        if (registration->regions.items[i].connection == connection)
            return NULL;
    return registration && !registration->is_too_large ? registration : NULL;
}

bool weft_mr_is_ready(struct weft_mr_cache *mr_cache, const void *connection, const void *data,
                      size_t bytes)
{
    pthread_mutex_lock(&mr_cache->lock);
    bool is_ready = !lacking_region(mr_cache, connection, data, bytes);
    pthread_mutex_unlock(&mr_cache->lock);
    return is_ready;
}

void weft_mr_prepare(struct weft_mr_cache *mr_cache, const struct weft_net_ops *ops,
                     void *connection, const void *data, size_t bytes)
{
    struct link_region made = { .ops = ops, .connection = connection };

    pthread_mutex_lock(&mr_cache->lock);
    struct weft_registration *registration = lacking_region(mr_cache, connection, data, bytes);
    struct weft_extent extent = registration ? registration->extent : (struct weft_extent){ 0 };
    pthread_mutex_unlock(&mr_cache->lock);
    if (!registration || register_extent(&extent, &made) != WEFT_OK)
        return;

    pthread_mutex_lock(&mr_cache->lock);
    bool is_kept = lacking_region(mr_cache, connection, data, bytes) == registration &&
                   WEFT_RESERVE(registration->regions, 1);
    if (is_kept)
        registration->regions.items[registration->regions.count++] = made;
    pthread_mutex_unlock(&mr_cache->lock);
    if (!is_kept)
        ops->deregister_memory(connection, made.region);
}

/* With the lock. */
static bool bounce(struct weft_mr_cache *mr_cache, size_t bytes, struct link_region *wanted,
                   struct weft_mr *mr)
{
    struct weft_registration *pool = of_pool(mr_cache);
    char *buffer =
        pool && find(pool, &pool->extent, wanted) ? weft_bounce_take(mr_cache->pool, bytes) : NULL;

    if (buffer)
        *mr = (struct weft_mr){ wanted->region, buffer, (uint32_t)bytes, .is_taken = true };
    return buffer;
}

weft_status weft_mr_acquire(struct weft_mr_cache *mr_cache, const struct weft_net_ops *ops,
                            void *connection, struct weft_extent extent,
                            struct weft_registration *regions, struct weft_mr *mr)
{
    static char nothing; /* plugins use the region even of an empty message */
    struct link_region wanted = { .ops = ops, .connection = connection };
    bool is_empty = !extent.bytes;

    if (is_empty)
        extent = (struct weft_extent){ &nothing, 1, .memory = WEFT_MEMORY_HOST };
    bool is_on_host = extent.memory == WEFT_MEMORY_HOST;
    if (mr->is_taken || (is_on_host && extent.bytes <= ops->unregistered_bytes))
        return WEFT_OK;
    pthread_mutex_lock(&mr_cache->lock);
    bool is_cached = find(lasting_for(mr_cache, extent.data, extent.bytes), &extent, &wanted) ||
                     find(regions, &extent, &wanted);
    bool bounces = !is_cached && is_on_host && extent.bytes <= WORTH_CACHING &&
                   bounce(mr_cache, is_empty ? 0 : extent.bytes, &wanted, mr);
    pthread_mutex_unlock(&mr_cache->lock);
    if (bounces)
        return WEFT_OK;

    weft_status status = is_cached ? WEFT_OK : register_extent(&extent, &wanted);
    if (status == WEFT_OK)
        *mr = (struct weft_mr){ wanted.region, is_empty ? &nothing : NULL, .is_taken = true,
                                .is_own = !is_cached };
    return status;
}

weft_status weft_mr_release(struct weft_mr_cache *mr_cache, const struct weft_net_ops *ops,
                            void *connection, struct weft_mr *mr)
{
    struct weft_mr held = *mr;

    *mr = (struct weft_mr){ 0 };
    if (held.bounce_bytes) {
        pthread_mutex_lock(&mr_cache->lock);
        weft_bounce_give_back(mr_cache->pool, held.bounce, held.bounce_bytes);
        pthread_mutex_unlock(&mr_cache->lock);
    }
    return held.is_own ? ops->deregister_memory(connection, held.region) : WEFT_OK;
}
