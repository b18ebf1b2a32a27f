#include "comm/pins.h"

#include <unistd.h>

#include "base/array.h"
#include "base/log.h"

#define WORTH_A_PROMISE 65536 /* smaller buffers are copied, or travel in one piece */

struct registration {
    const struct weft_net_ops *ops;
    void *connection;
    void *region;
};

struct weft_promise {
    struct weft_promise *next;
    struct weft_extent extent;
    bool is_too_large; /* to register whole, as under a low locked-memory limit */
    WEFT_ARRAY(struct registration) registrations;
};

static struct weft_promise *add(struct weft_promise **list, struct weft_extent extent)
{
    struct weft_promise *promise = malloc(sizeof(*promise));

    if (promise) {
        *promise = (struct weft_promise){ .next = *list, .extent = extent };
        *list = promise;
    } else if (extent.memory == WEFT_MEMORY_DMABUF) {
        close(extent.dmabuf);
    }
    return promise;
}

static void unregister(struct weft_promise *promise)
{
    while (promise->registrations.count) {
        const struct registration *each =
            &promise->registrations.items[--promise->registrations.count];
        each->ops->deregister_memory(each->connection, each->region);
    }
}

static void drop_first(struct weft_promise **list)
{
    struct weft_promise *promise = *list;

    unregister(promise);
    if (promise->extent.memory == WEFT_MEMORY_DMABUF)
        close(promise->extent.dmabuf);
    *list = promise->next;
    free(promise->registrations.items);
    free(promise);
}

struct weft_promise *weft_pins_promise(struct weft_pins *pins, struct weft_extent extent)
{
    pthread_mutex_lock(&pins->lock);
    struct weft_promise *promise = add(&pins->lasting, extent);
    pthread_mutex_unlock(&pins->lock);
    return promise;
}

bool weft_pins_withdraw(struct weft_pins *pins, const struct weft_promise *promise)
{
    pthread_mutex_lock(&pins->lock);
    struct weft_promise **at = &pins->lasting;
    while (*at && *at != promise)
        at = &(*at)->next;
    bool found = *at != NULL;
    if (found)
        drop_first(at);
    pthread_mutex_unlock(&pins->lock);
    return found;
}

/* A promise only saves time here, so one that cannot be recorded is left out. */
void weft_pins_promise_for_call(struct weft_pins *pins, const void *data, size_t bytes)
{
    if (data && bytes > WORTH_A_PROMISE)
        add(&pins->for_call, (struct weft_extent){ data, bytes, .memory = WEFT_MEMORY_HOST });
}

void weft_pins_end_call(struct weft_pins *pins)
{
    while (pins->for_call)
        drop_first(&pins->for_call);
}

void weft_pins_unregister(struct weft_pins *pins)
{
    weft_pins_end_call(pins);
    pthread_mutex_lock(&pins->lock);
    for (struct weft_promise *promise = pins->lasting; promise; promise = promise->next)
        unregister(promise);
    pthread_mutex_unlock(&pins->lock);
}

void weft_pins_free(struct weft_pins *pins)
{
    while (pins->lasting)
        drop_first(&pins->lasting);
}

static bool covers(const struct weft_promise *promise, const void *data, size_t bytes)
{
    uintptr_t offset = (uintptr_t)data - (uintptr_t)promise->extent.data;
    return offset < promise->extent.bytes && bytes <= promise->extent.bytes - offset;
}

unsigned weft_pins_promised(struct weft_pins *pins, const void *data, size_t bytes)
{
    pthread_mutex_lock(&pins->lock);
    const struct weft_promise *promise = pins->lasting;
    while (promise && !covers(promise, data, bytes))
        promise = promise->next;
    unsigned memory = promise ? promise->extent.memory : 0;
    pthread_mutex_unlock(&pins->lock);
    return memory;
}

static weft_status register_extent(const struct weft_extent *extent, struct registration *made)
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

/* Fills wanted->region from the first promise of @p list that can serve. */
static bool find(struct weft_promise *list, const struct weft_extent *extent,
                 struct registration *wanted)
{
    for (struct weft_promise *promise = list; promise; promise = promise->next) {
        if (!covers(promise, extent->data, extent->bytes))
            continue;
        for (size_t i = 0; i < promise->registrations.count; i++) {
            if (promise->registrations.items[i].connection == wanted->connection) {
                *wanted = promise->registrations.items[i];
                return true;
            }
        }
        if (promise->is_too_large || !WEFT_RESERVE(promise->registrations, 1))
            continue;
        if (register_extent(&promise->extent, wanted) == WEFT_OK) {
            promise->registrations.items[promise->registrations.count++] = *wanted;
            return true;
        }
        promise->is_too_large = true;
        weft_log(WEFT_LOG_WARN, "a buffer cannot be registered whole, so it is registered piece by "
                                "piece, which is slower; check `ulimit -l`");
        weft_log(WEFT_LOG_INFO, "%s", weft_error_text());
    }
    return false;
}

weft_status weft_pin_take(struct weft_pins *pins, const struct weft_net_ops *ops, void *connection,
                          struct weft_extent extent, struct weft_pin *pin)
{
    struct registration wanted = { .ops = ops, .connection = connection };

    if (pin->is_taken || !extent.bytes ||
        (extent.memory == WEFT_MEMORY_HOST && extent.bytes <= ops->unregistered_bytes))
        return WEFT_OK;
    pthread_mutex_lock(&pins->lock);
    bool is_promised = find(pins->lasting, &extent, &wanted);
    pthread_mutex_unlock(&pins->lock);
    is_promised = is_promised || find(pins->for_call, &extent, &wanted);

    weft_status status = is_promised ? WEFT_OK : register_extent(&extent, &wanted);
    if (status == WEFT_OK)
        *pin = (struct weft_pin){ wanted.region, .is_taken = true, .is_own = !is_promised };
    return status;
}

weft_status weft_pin_release(const struct weft_net_ops *ops, void *connection, struct weft_pin *pin)
{
    struct weft_pin held = *pin;

    *pin = (struct weft_pin){ 0 };
    return held.is_own ? ops->deregister_memory(connection, held.region) : WEFT_OK;
}
