/*
 * Registers transfers' buffers with the links that need it. A registration lasts only while its
 * memory is promised to stay allocated, so none is ever used after a free. Inside a promise one
 * registration per link serves every transfer; outside, each transfer has its own.
 */
#ifndef WEFT_COMM_PINS_H
#define WEFT_COMM_PINS_H

#include <pthread.h>
#include <weft/net.h>

/** All zero is ready for use. The lock is for the application's calls beside a running one. */
struct weft_pins {
    pthread_mutex_t lock;
    struct weft_promise *lasting;
    struct weft_promise *for_call; /* belongs to the thread that runs the call */
};

struct weft_extent {
    const void *data;
    size_t bytes;
    unsigned memory; /* a WEFT_MEMORY_*; with WEFT_MEMORY_DMABUF, the next two say which */
    int dmabuf;
    uint64_t dmabuf_offset;
};

/** What a transfer holds. All zero holds nothing. */
struct weft_pin {
    void *region; /* to pass to send or recv */
    bool is_taken, is_own;
};

/** Takes the extent's DMA-BUF. NULL if memory is short. */
struct weft_promise *weft_pins_promise(struct weft_pins *pins, struct weft_extent extent);

/** No transfer may be using the memory. False if @p promise is not one of these. */
bool weft_pins_withdraw(struct weft_pins *pins, const struct weft_promise *promise);

/** The WEFT_MEMORY_* of the lasting promise that covers the range, or 0. */
unsigned weft_pins_promised(struct weft_pins *pins, const void *data, size_t bytes);

/** Promise host memory until weft_pins_end_call(). Both are free for small buffers. */
void weft_pins_promise_for_call(struct weft_pins *pins, const void *data, size_t bytes);
void weft_pins_end_call(struct weft_pins *pins);

/** Fill @p pin for a transfer, unless that has been done. */
weft_status weft_pin_take(struct weft_pins *pins, const struct weft_net_ops *ops, void *connection,
                          struct weft_extent extent, struct weft_pin *pin);
weft_status weft_pin_release(const struct weft_net_ops *ops, void *connection,
                             struct weft_pin *pin);

/** Drop every registration, and keep the lasting promises. Call it before the links close. */
void weft_pins_unregister(struct weft_pins *pins);

void weft_pins_free(struct weft_pins *pins);

#endif
