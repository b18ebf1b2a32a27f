/* One component opened by itself, with no communicator: for tests, benchmarks and tools. */
#ifndef WEFT_INSTANCE_H
#define WEFT_INSTANCE_H

#include <weft/component.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The tables are in this library's layout: what the component's build lacks is zero. */
struct weft_instance {
    size_t size;
    const struct weft_component *component;
    const void *ops; /* the kind's table */
    void *context;
    const char *path;
};

/**
 * Find and open a component as a communicator would. A NULL @p name means the best of its kind
 * that the settings select; of nets, one that reaches other hosts if there is any. @p settings is
 * JSON as in weft_config, or NULL.
 */
WEFT_EXPORT weft_status weft_instance_open(const char *kind, const char *name, const char *settings,
                                           struct weft_instance **instance);

/** Close a component from weft_instance_open(). Accepts NULL. */
WEFT_EXPORT void weft_instance_close(struct weft_instance *instance);

#ifdef __cplusplus
}
#endif

#endif
