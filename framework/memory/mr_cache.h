/*
 * Gives transfers the memory regions (MRs) that their links need. A registration is a range that is
 * known to stay allocated. Inside one, a region per link serves every transfer; outside, each
 * transfer has its own, or if it is short goes through the bounce pool. So no region is ever used
 * after a free.
 */
#ifndef WEFT_MEMORY_MR_CACHE_H
#define WEFT_MEMORY_MR_CACHE_H

#include <pthread.h>
#include <weft/net.h>

#include "base/hash_table.h"
#include <weft/range_tree.h>

#define WEFT_MOST_REGISTRATIONS 1048576

/** All zero is ready for use. The lock is for the application's calls beside a running one. */
struct weft_mr_cache {
    pthread_mutex_t lock;
    struct weft_range_node *lasting;
    struct weft_hash_table handles; /* the same, by their own addresses */
    struct weft_bounce_pool *pool;  /* NULL until needed */
    struct weft_registration *of_pool;
};

struct weft_extent {
    const void *data;
    size_t bytes;
    unsigned memory; /* a WEFT_MEMORY_*; with WEFT_MEMORY_DMABUF, the next two say which */
    int dmabuf;
    uint64_t dmabuf_offset;
};

/** What a transfer holds. All zero holds nothing. */
struct weft_mr {
    void *region; /* to pass to send or recv */
    char *bounce; /* unless NULL, to pass in place of the data, which the caller copies */
    uint32_t bounce_bytes;
    bool is_taken, is_own;
};

/** Takes the extent's DMA-BUF. */
weft_status weft_mr_cache_add(struct weft_mr_cache *mr_cache, struct weft_extent extent,
                              struct weft_registration **registration);

/** No transfer may be using the memory. False if @p registration is not one of these. */
bool weft_mr_cache_remove(struct weft_mr_cache *mr_cache,
                          const struct weft_registration *registration);

/** The WEFT_MEMORY_* of the lasting registration that covers the range, or 0. */
unsigned weft_mr_cache_memory_of(struct weft_mr_cache *mr_cache, const void *data, size_t bytes);

/** Add host memory to the list of a call's own registrations. It is free for small buffers. */
void weft_regions_add(struct weft_registration **regions, const void *data, size_t bytes);

/** Leaves the list empty. Call it before the links close. */
void weft_regions_release(struct weft_registration **regions);

/** The link's region of the lasting registration that covers the range. NULL if there is none. */
void *weft_mr_lasting(struct weft_mr_cache *mr_cache, const struct weft_net_ops *ops,
                      void *connection, const void *data, size_t bytes);

/**
 * Make the link's region for later transfers of a range in a lasting registration, or for empty
 * ones. Transfers go on meanwhile, however long the net takes. A failure is left for them to meet.
 */
void weft_mr_prepare(struct weft_mr_cache *mr_cache, const struct weft_net_ops *ops,
                     void *connection, const void *data, size_t bytes);

/** Whether that would do nothing. */
bool weft_mr_is_ready(struct weft_mr_cache *mr_cache, const void *connection, const void *data,
                      size_t bytes);

/** Fill @p mr for a transfer, unless that has been done. */
weft_status weft_mr_acquire(struct weft_mr_cache *mr_cache, const struct weft_net_ops *ops,
                            void *connection, struct weft_extent extent,
                            struct weft_registration *regions, struct weft_mr *mr);
weft_status weft_mr_release(struct weft_mr_cache *mr_cache, const struct weft_net_ops *ops,
                            void *connection, struct weft_mr *mr);

/** Drop every region, and keep the lasting registrations. Call it before the links close. */
void weft_mr_cache_deregister(struct weft_mr_cache *mr_cache);

void weft_mr_cache_free(struct weft_mr_cache *mr_cache);

#endif
