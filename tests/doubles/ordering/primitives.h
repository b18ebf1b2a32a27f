/*
 * What the kernels are compiled with, ahead of weft/device/platform.h, for the double that checks
 * their ordering. Warps have several lanes, and each fence and flag goes through memory_model.c.
 */
#ifndef WEFT_TESTS_ORDERING_PRIMITIVES_H
#define WEFT_TESTS_ORDERING_PRIMITIVES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DOUBLE_CHECKS_ORDERING
#define WEFT_WARP 4
#define WEFT_THREADS 16
#define WEFT_FLAG_LIFETIME 32U /* so that short tests see lines wiped */

#define QUOTED(line) #line
#define SITE_AT(line) __FILE__ ":" QUOTED(line)
#define SITE SITE_AT(__LINE__)

#define weft_sync_warp() (void)double_ballot(false, NULL)
#define weft_ballot(condition) double_ballot(condition, SITE)
#define weft_shuffle(value, lane) double_shuffle(value, lane, SITE)
#define weft_load_relaxed(from) ((__typeof__(*(from) + 0))model_load(from, sizeof(*(from)), NULL))
#define weft_store_relaxed(to, value) model_store(to, sizeof(*(to)), value, #to)
#define weft_poll(from) model_load(from, 8, SITE)
#define weft_poll_line(from)                                                                       \
    ((weft_line){ weft_poll((const uint64_t *)(from)), weft_poll((const uint64_t *)(from) + 1) })
#define weft_acquire_polled() model_acquire_polled(SITE)
#define weft_fence_release() model_fence_release(SITE)
#define weft_fence_device() model_fence_device(SITE)
#define weft_fence_earlier_kernels() model_fence_earlier_kernels(SITE)
#define weft_fence_block() model_fence_block(SITE)

uint64_t double_ballot(bool condition, const char *site);
uint32_t double_shuffle(uint32_t value, uint32_t lane, const char *site);

/** It is a poll if it has a @p site. */
uint64_t model_load(const volatile void *from, size_t bytes, const char *site);
void model_store(volatile void *to, size_t bytes, uint64_t value, const char *expression);
void model_acquire_polled(const char *site);
void model_fence_release(const char *site);
void model_fence_device(const char *site);
void model_fence_earlier_kernels(const char *site);
void model_fence_block(const char *site);

#endif
