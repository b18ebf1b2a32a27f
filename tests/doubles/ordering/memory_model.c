/*
 * A memory that promises only what both AMD's and NVIDIA's do, and ends the process when a kernel
 * counts on more. It judges by vector clocks, so a fault shows whatever the timing.
 *
 * A warp may read a store that is its own, or that has been passed on to it by:
 *  - a barrier of the block;
 *  - weft_fence_block(), a flag, and then another fence, within the block;
 *  - weft_fence_release(), a flag, weft_poll() and weft_acquire_polled(), from anywhere;
 *  - the same with weft_fence_device(), on the same GPU;
 *  - the end of a kernel, on the same GPU, or before the host launched this one.
 * A store needs no acquire, but the one that it overwrites must have been released.
 *
 * The host's accesses are not seen. A byte that has changed since a kernel last looked counts as
 * the host's store, which is passed on by any launch or flag of the host's since that look. In the
 * other direction, a block's unreleased stores are taken back out of memory whenever it stores a
 * flag, so the host really gets old data.
 *
 * Not judged: a store that overtakes an earlier load, and the order among the lanes of a warp.
 * Each lane runs until it must wait, so the latter shows in the results.
 */
#include "doubles/ordering/memory_model.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "doubles/ordering/clock.h"
#include "doubles/ordering/shadow.h"

#define STALE_LOAD "a load may miss a store, for want of a release or an acquire"
#define MAX_BLOCKS_OF_KERNEL 256
#define MAX_BLOCKS 4096 /* of all streams */

/** The stores that may be read, and those that may be after weft_acquire_polled(). */
struct view {
    const struct clock *known, *polled;
};

/** What a flag passes on: to any poll, to a poll on its GPU, and to the block that stored it. */
struct release {
    const struct clock *to_all, *to_device;
    struct view to_block;
    uint32_t block;
    int device;
};

struct store {
    volatile uint8_t *at;
    uint32_t bytes, time;
};

struct warp {
    uint32_t id, time;
    struct view view;
    struct view heard; /* from the block's flags, for the next fence */
    const struct release *release;
    bool has_unreleased_flag;

    /* Its stores outside shared memory. Those before `released` are done with. */
    struct store *stores;
    size_t released, hidden, count, room;
};

/** A stream's kernels follow each other, so their blocks of one index are one writer. */
struct block {
    uint32_t id;
    const void *stream;
    struct model_kernel *kernel;
    struct warp warps[WEFT_WARPS];
    uintptr_t stacks, stack_bytes, shared, shared_bytes;
};

struct model_kernel {
    int device;
    const struct clock *at_start, *at_end;
    struct block **blocks;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks[MAX_BLOCKS]; /* from 1 on, since the host is writer 0 */
static uint32_t last_block, host_time;
static const struct clock *released; /* by any weft_fence_release() */
static const struct clock *known_to_host, *known_to_device[MOST_DOUBLE_GPUS];
static uintptr_t library_base;
static _Thread_local struct block *own;

static struct warp *own_warp(void)
{
    return &own->warps[weft_warp_index()];
}

static bool is_shared(const volatile void *address)
{
    return (uintptr_t)address - own->shared < own->shared_bytes;
}

static bool is_on_stack(const volatile void *address)
{
    return (uintptr_t)address - own->stacks < own->stack_bytes;
}

static uint32_t offset_of_code(const void *code)
{
    return (uint32_t)((uintptr_t)code - 1 - library_base);
}

static void fail(const char *what, const struct shadow *earlier, const void *code)
{
    fprintf(stderr,
            "ordering fault: %s\n  warp %u of block %u, at %#x in the double's library; the store "
            "was %s, at %#x (give these to addr2line -i)\n",
            what, weft_warp_index(), weft_block_index(), offset_of_code(code),
            earlier->writer == HOST                   ? "the host's"
            : earlier->writer / WEFT_WARPS == own->id ? "the same block's"
                                                      : "another block's",
            earlier->code);
    abort();
}

/* Stores that wait for a fence */

static void log_store(struct warp *warp, volatile void *at, size_t bytes)
{
    if (warp->released == warp->count)
        warp->released = warp->hidden = warp->count = 0;
    if (warp->count == warp->room) {
        warp->room = 2 * warp->room + 64;
        warp->stores = realloc(warp->stores, warp->room * sizeof(*warp->stores));
        if (!warp->stores)
            abort();
    }
    warp->stores[warp->count++] = (struct store){ at, (uint32_t)bytes, warp->time };
}

static void show(volatile uint8_t *at, struct shadow *byte)
{
    if (byte->state == HIDDEN)
        *at = byte->value;
    if (byte->state == FRESH)
        byte->value = *at;
    byte->state = SHOWN;
}

static void hide(volatile uint8_t *at, struct shadow *byte)
{
    if (byte->state != FRESH)
        return;
    uint8_t stored = *at;
    *at = byte->value;
    byte->value = stored;
    byte->state = HIDDEN;
}

static void apply(void (*change)(volatile uint8_t *, struct shadow *), const struct warp *warp,
                  struct store store)
{
    for (volatile uint8_t *at = store.at; at < store.at + store.bytes; at++) {
        struct shadow *byte = shadow_of(at);
        if (byte->writer == warp->id && byte->time == store.time)
            change(at, byte);
    }
}

static void hide_unreleased_stores(void)
{
    for (struct warp *warp = own->warps; warp < own->warps + WEFT_WARPS; warp++)
        for (; warp->hidden < warp->count; warp->hidden++)
            apply(hide, warp, warp->stores[warp->hidden]);
}

static void show_stores(const struct clock *clock)
{
    for (struct warp *warp = own->warps; warp < own->warps + WEFT_WARPS; warp++) {
        while (warp->released < warp->count &&
               warp->stores[warp->released].time <= clock_time(clock, warp->id))
            apply(show, warp, warp->stores[warp->released++]);
        if (warp->hidden < warp->released)
            warp->hidden = warp->released;
    }
}

/* Accesses */

/* Bring the shadow up to date with what the host has done. Returns whether that was anything. */
static bool look_at(const volatile void *address, size_t bytes)
{
    volatile uint8_t *first = (volatile uint8_t *)address;
    bool has_changed = false;

    if (is_shared(address))
        return false;
    for (volatile uint8_t *at = first; at < first + bytes; at++) {
        struct shadow *byte = shadow_of(at);
        if (byte->state == HIDDEN)
            show(at, byte);
        uint8_t value = *at;
        if (byte->state == SHOWN && byte->value != value) {
            *byte = (struct shadow){ .writer = HOST, .time = byte->looked_at + 1, .value = value };
            has_changed = true;
        }
        byte->looked_at = host_time;
    }
    return has_changed;
}

static bool is_known(const struct shadow *byte)
{
    const struct warp *warp = own_warp();

    return byte->writer == warp->id || byte->time <= clock_time(warp->view.known, byte->writer);
}

static bool is_stale(const volatile uint8_t *at)
{
    const struct shadow *byte = shadow_of(at);

    /* Shared memory may lie where that of an unrelated block has been. */
    return !is_known(byte) && (!is_shared(at) || byte->writer / WEFT_WARPS == own->id);
}

static bool may_land_later(const struct shadow *byte)
{
    return byte->writer != HOST && byte->writer / WEFT_WARPS != own->id && !is_known(byte) &&
           byte->time > clock_time(released, byte->writer);
}

static void note_store(volatile void *to, size_t bytes, enum byte_state state, const void *code)
{
    for (volatile uint8_t *at = to; at < (volatile uint8_t *)to + bytes; at++) {
        struct shadow *byte = shadow_of(at);
        byte->writer = own_warp()->id;
        byte->time = own_warp()->time;
        byte->code = offset_of_code(code);
        byte->release = NULL;
        byte->state = state;
        byte->is_data = state == FRESH;
        if (state == SHOWN)
            byte->value = *at;
    }
}

void model_read(const void *from, size_t bytes, const void *code)
{
    const uint8_t *first = from, *last = first + bytes - 1;

    if (is_on_stack(from))
        return;
    pthread_mutex_lock(&lock);
    look_at(from, bytes);
    /* A vector or a pair may reach past one end of its source, so it counts only if both are. */
    bool may_reach_past = (bytes == 8 || bytes == 16) && !is_shared(from);
    if (!may_reach_past || (is_stale(first) && is_stale(last)))
        for (const uint8_t *at = first; at <= last; at++)
            if (is_stale(at))
                fail(STALE_LOAD, shadow_of(at), code);
    pthread_mutex_unlock(&lock);
}

void model_write(void *to, size_t bytes, const void *code)
{
    if (is_on_stack(to))
        return;
    pthread_mutex_lock(&lock);
    look_at(to, bytes);
    if (!is_shared(to)) {
        if (may_land_later(shadow_of(to)))
            fail("a store may be overwritten by an earlier one that was not released",
                 shadow_of(to), code);
        log_store(own_warp(), to, bytes);
    }
    note_store(to, bytes, is_shared(to) ? SHOWN : FRESH, code);
    pthread_mutex_unlock(&lock);
}

/* Flags */

static const struct release *keep(struct release release)
{
    struct release *kept = malloc(sizeof(*kept));

    if (!kept)
        abort();
    *kept = release;
    return kept;
}

static struct view join_views(struct view a, struct view b)
{
    return (struct view){ clock_join(a.known, b.known), clock_join(a.polled, b.polled) };
}

static const struct clock *with_hosts_stores(const struct clock *clock)
{
    host_time++;
    return clock_with(clock, HOST, &host_time, 1);
}

static void hear_flag(const volatile void *at, size_t bytes, bool is_poll)
{
    struct shadow *flag = shadow_of(at);
    struct warp *warp = own_warp();

    if (look_at(at, bytes))
        flag->release = keep((struct release){ .to_all = with_hosts_stores(known_to_host) });
    if (!flag->release)
        return;
    if (flag->release->block == own->id)
        warp->heard = join_views(warp->heard, flag->release->to_block);
    if (is_poll)
        warp->view.polled = clock_join(warp->view.polled, flag->release->to_all);
    if (is_poll && flag->release->device == own->kernel->device)
        warp->view.polled = clock_join(warp->view.polled, flag->release->to_device);
}

static uint64_t load_word(const volatile void *from, size_t bytes)
{
    return bytes == 8 ? __atomic_load_n((const volatile uint64_t *)from, __ATOMIC_ACQUIRE)
                      : __atomic_load_n((const volatile uint32_t *)from, __ATOMIC_ACQUIRE);
}

uint64_t model_load(const volatile void *from, size_t bytes, const char *site)
{
    uint64_t value;

    pthread_mutex_lock(&lock);
    do { /* until the host has not stored meanwhile */
        value = load_word(from, bytes);
        hear_flag(from, bytes, site && site_is_kept(site));
    } while (value != load_word(from, bytes));
    /* What was stored as data is data, however it is loaded. */
    const struct shadow *first = shadow_of(from);
    if (!is_shared(from) && first->is_data && !is_known(first))
        fail(STALE_LOAD, first, __builtin_return_address(0));
    pthread_mutex_unlock(&lock);
    return value;
}

/* By the member that is stored: those of struct weft_kernel_report, and that of a moe_fault. */
static bool is_report(const char *expression)
{
    return strstr(expression, "waiting") || strstr(expression, "mismatch") ||
           strstr(expression, "kind");
}

/* What must have been released before a flag that does not itself pass it on. */
static void check_flag_order(volatile void *to, size_t bytes, uint64_t value,
                             const char *expression, const void *code)
{
    const struct shadow *flag = shadow_of(to);

    if (value && !load_word(to, bytes) && may_land_later(flag) &&
        blocks[flag->writer / WEFT_WARPS]->stream != own->stream)
        fail("a flag may be lost to a wipe that was not released", flag, code);
    if (value == WEFT_KERNEL_ABORTED && own_warp()->has_unreleased_flag &&
        strstr(expression, "abort_flag"))
        fail("the host may see the abort before the report of its cause", flag, code);
    if (!value || !is_report(expression))
        return;
    for (size_t i = 0; i < sizeof(struct weft_kernel_report); i++) {
        const struct shadow *byte = shadow_of((volatile uint8_t *)to + i);
        if (byte->writer == own_warp()->id && byte->state != SHOWN)
            fail("the host may see a report before its details", byte, code);
    }
}

void model_store(volatile void *to, size_t bytes, uint64_t value, const char *expression)
{
    const void *code = __builtin_return_address(0);
    uint8_t stored[sizeof(value)];

    pthread_mutex_lock(&lock);
    look_at(to, bytes);
    if (!is_shared(to)) {
        check_flag_order(to, bytes, value, expression, code);
        hide_unreleased_stores();
        own_warp()->has_unreleased_flag = true;
    }
    note_store(to, bytes, SHOWN, code);
    /* Not read back, since the host may answer in the same word at once. */
    memcpy(stored, &value, sizeof(value));
    for (size_t i = 0; i < bytes; i++)
        shadow_of((volatile uint8_t *)to + i)->value = stored[i];
    shadow_of(to)->release = own_warp()->release;
    if (bytes == 8)
        __atomic_store_n((volatile uint64_t *)to, value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((volatile uint32_t *)to, (uint32_t)value, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&lock);
}

void model_read_volatile(const volatile void *from, size_t bytes)
{
    pthread_mutex_lock(&lock);
    hear_flag(from, bytes, false);
    pthread_mutex_unlock(&lock);
}

void model_write_volatile(volatile void *to, size_t bytes, const void *code)
{
    pthread_mutex_lock(&lock);
    note_store(to, bytes, SHOWN, code);
    shadow_of(to)->release = own_warp()->release;
    pthread_mutex_unlock(&lock);
}

void model_begin_update(volatile void *at, size_t bytes)
{
    pthread_mutex_lock(&lock);
    hear_flag(at, bytes, false);
    if (!is_shared(at))
        hide_unreleased_stores();
}

/* An update passes on what the flag did before, too. */
void model_end_update(volatile void *at, size_t bytes, bool has_stored, const void *code)
{
    const struct release *before = shadow_of(at)->release, *own_release = own_warp()->release;
    struct release both = *own_release;

    if (has_stored) {
        if (before)
            both.to_all = clock_join(before->to_all, both.to_all);
        if (before && before->device == both.device)
            both.to_device = clock_join(before->to_device, both.to_device);
        if (before && before->block == own->id)
            both.to_block = join_views(before->to_block, both.to_block);
        bool is_as_before = before && before->block == both.block &&
                            before->to_all == both.to_all && before->to_device == both.to_device &&
                            before->to_block.known == both.to_block.known &&
                            before->to_block.polled == both.to_block.polled;
        note_store(at, bytes, SHOWN, code);
        shadow_of(at)->release = is_as_before ? before : keep(both);
    }
    pthread_mutex_unlock(&lock);
}

/* Fences */

static void fence_in_block(struct warp *warp)
{
    struct release release = *warp->release;

    warp->view = join_views(warp->view, warp->heard);
    warp->view.known = clock_with(warp->view.known, warp->id, &warp->time, 1);
    warp->time++;
    release.to_block = warp->view;
    warp->release = keep(release);
}

/* The host stands for the NICs too, so it gets the stores in either scope. */
static void release_stores(struct warp *warp, const struct clock *clock, bool is_for_all)
{
    struct release release = *warp->release;

    if (is_for_all) {
        release.to_all = clock_join(release.to_all, clock);
        released = clock_join(released, clock);
    } else {
        release.to_device = clock_join(release.to_device, clock);
    }
    warp->release = keep(release);
    known_to_host = clock_join(known_to_host, clock);
    show_stores(clock);
}

void model_fence_block(const char *site)
{
    pthread_mutex_lock(&lock);
    if (site_is_kept(site))
        fence_in_block(own_warp());
    pthread_mutex_unlock(&lock);
}

void model_fence_release(const char *site)
{
    struct warp *warp = own_warp();

    pthread_mutex_lock(&lock);
    if (site_is_kept(site)) {
        fence_in_block(warp);
        release_stores(warp, warp->view.known, true);
        warp->has_unreleased_flag = false;
    }
    pthread_mutex_unlock(&lock);
}

void model_fence_device(const char *site)
{
    struct warp *warp = own_warp();

    pthread_mutex_lock(&lock);
    if (site_is_kept(site)) {
        fence_in_block(warp);
        release_stores(warp, warp->view.known, false);
    }
    pthread_mutex_unlock(&lock);
}

void model_fence_earlier_kernels(const char *site)
{
    pthread_mutex_lock(&lock);
    if (site_is_kept(site))
        release_stores(own_warp(), own->kernel->at_start, true);
    pthread_mutex_unlock(&lock);
}

void model_acquire_polled(const char *site)
{
    struct view *view = &own_warp()->view;

    pthread_mutex_lock(&lock);
    if (site_is_kept(site))
        view->known = clock_join(view->known, view->polled);
    pthread_mutex_unlock(&lock);
}

/* Give all the block's warps one view, which holds all their stores so far. */
static struct view pool_views(void)
{
    struct view all = { NULL, NULL };
    uint32_t times[WEFT_WARPS];

    for (uint32_t i = 0; i < WEFT_WARPS; i++) {
        all = join_views(all, own->warps[i].view);
        times[i] = own->warps[i].time++;
    }
    all.known = clock_with(all.known, own->warps->id, times, WEFT_WARPS);
    for (uint32_t i = 0; i < WEFT_WARPS; i++)
        own->warps[i].view = all;
    return all;
}

void model_open_barrier(void)
{
    pthread_mutex_lock(&lock);
    pool_views();
    pthread_mutex_unlock(&lock);
}

/* Kernels and blocks */

const void *double_known_to_host(void)
{
    pthread_mutex_lock(&lock);
    const struct clock *known = known_to_host;
    pthread_mutex_unlock(&lock);
    return known;
}

static struct block *new_block(const void *stream)
{
    struct block *block = calloc(1, sizeof(*block));

    if (!block || ++last_block == MAX_BLOCKS)
        abort();
    block->id = last_block;
    block->stream = stream;
    for (uint32_t i = 0; i < WEFT_WARPS; i++)
        block->warps[i] = (struct warp){ .id = block->id * WEFT_WARPS + i, .time = 1 };
    return blocks[block->id] = block;
}

struct model_kernel *model_begin_kernel(struct launch_origin origin, unsigned count)
{
    static _Thread_local struct block *of_stream[MAX_BLOCKS_OF_KERNEL];
    static _Thread_local struct model_kernel kernel;

    pthread_mutex_lock(&lock);
    for (unsigned i = 0; i < count; i++)
        if (!of_stream[i])
            of_stream[i] = new_block(of_stream);
    const struct clock *known = clock_join(known_to_device[origin.device], origin.known_to_host);
    kernel = (struct model_kernel){ .device = origin.device,
                                    .at_start = with_hosts_stores(known),
                                    .blocks = of_stream };
    pthread_mutex_unlock(&lock);
    return &kernel;
}

void model_end_kernel(struct model_kernel *kernel)
{
    pthread_mutex_lock(&lock);
    known_to_device[kernel->device] = clock_join(known_to_device[kernel->device], kernel->at_end);
    known_to_host = clock_join(known_to_host, kernel->at_end);
    pthread_mutex_unlock(&lock);
}

/* Shared memory is this library's thread-local storage. */
static int find_shared_memory(struct dl_phdr_info *library, size_t size, void *block)
{
    (void)size;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        size_t bytes = library->dlpi_phdr[i].p_memsz;
        if (library->dlpi_phdr[i].p_type == PT_TLS &&
            (uintptr_t)&own - (uintptr_t)library->dlpi_tls_data < bytes) {
            ((struct block *)block)->shared = (uintptr_t)library->dlpi_tls_data;
            ((struct block *)block)->shared_bytes = bytes;
            library_base = library->dlpi_addr;
            return 1;
        }
    }
    return 0;
}

/* A GPU starts the blocks of a kernel when it likes. GPU_DOUBLE_LATE_BLOCK names one that lags. */
static void lag_if_late(void)
{
    const char *late = getenv("GPU_DOUBLE_LATE_BLOCK");

    if (late && strtoul(late, NULL, 10) == weft_block_index())
        usleep(20000);
}

void model_begin_block(struct model_kernel *kernel, const void *stacks, size_t bytes)
{
    lag_if_late();
    own = kernel->blocks[weft_block_index()];
    own->kernel = kernel;
    own->stacks = (uintptr_t)stacks;
    own->stack_bytes = bytes;
    if (!dl_iterate_phdr(find_shared_memory, own))
        abort();
    const struct release *nothing =
        keep((struct release){ .block = own->id, .device = kernel->device });
    for (struct warp *warp = own->warps; warp < own->warps + WEFT_WARPS; warp++) {
        warp->view = (struct view){ .known = kernel->at_start };
        warp->heard = (struct view){ NULL, NULL };
        warp->release = nothing;
        warp->has_unreleased_flag = false;
    }
}

void model_end_block(void)
{
    pthread_mutex_lock(&lock);
    const struct clock *known = pool_views().known;
    show_stores(known);
    own->kernel->at_end = clock_join(own->kernel->at_end, known);
    pthread_mutex_unlock(&lock);
}
