/* What an accel component must do when it allocates and shares memory. */
#include "conformance/accel_memory.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "conformance/accel_bench.h"
#include "conformance/common.h"

#define PROBE_BYTES ((size_t)4096) /* at each end of an allocation */
#define MOST_GATHERED 65536

static const size_t sizes[] = { 1, 100, 4096, 4097, 70001, (2 << 20) + 1, (33 << 20) + 5 };

/* Through the accelerator, since the host may not be able to reach the memory. */
static void write_ends(const struct bench *self, char *memory, size_t bytes, int mark)
{
    size_t probe = MIN(bytes, PROBE_BYTES);

    memset(self->memory, mark, probe);
    bench_copy(self, memory, self->memory, probe, false);
    bench_copy(self, memory + bytes - probe, self->memory, probe, false);
}

static bool ends_hold(const struct bench *self, const char *memory, size_t bytes, int mark)
{
    size_t probe = MIN(bytes, PROBE_BYTES);

    memset(self->memory, ~mark, 2 * probe);
    bench_copy(self, self->memory, memory, probe, false);
    bench_copy(self, self->memory + probe, memory + bytes - probe, probe, false);
    return *self->memory == (char)mark &&
           memcmp(self->memory, self->memory + 1, 2 * probe - 1) == 0;
}

static void allocations_are_apart_and_belong_to_the_process(const struct subject *subject)
{
    struct bench self = bench_begin(subject, NULL, 2 * PROBE_BYTES);
    char *blocks[LENGTH(sizes)];

    for (size_t i = 0; i < LENGTH(sizes); i++) {
        REQUIRE_OK(self.ops->memory->alloc(self.context, sizes[i], (void **)&blocks[i]));
        write_ends(&self, blocks[i], sizes[i], (int)i + 1);
    }
    bench_end(&self);
    self = bench_begin(subject, NULL, 2 * PROBE_BYTES);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        CHECKF(ends_hold(&self, blocks[i], sizes[i], (int)i + 1),
               "an allocation of %zu bytes loses its contents", sizes[i]);
        CHECKF(self.ops->memory->free(self.context, blocks[i]) == WEFT_OK,
               "another context cannot free an allocation: %s", weft_get_last_error(NULL));
    }
    bench_end(&self);
}

static void an_impossible_allocation_is_an_error(const struct subject *subject)
{
    static const size_t too_large[] = { (size_t)1 << 60, SIZE_MAX - 100, SIZE_MAX };
    struct weft_instance *instance;
    void *pointer = NULL;

    REQUIRE_OK(weft_instance_open("accel", subject->name, NULL, &instance));
    const struct weft_accel_ops *ops = instance->ops;
    for (size_t i = 0; i < LENGTH(too_large); i++) {
        forget_reason();
        check_has_reason(ops->memory->alloc(instance->context, too_large[i], &pointer),
                         "allocating more than can exist");
    }
    REQUIRE_OK(ops->memory->alloc(instance->context, 100, &pointer));
    CHECK_STATUS(ops->memory->free(instance->context, pointer), WEFT_OK);
    weft_instance_close(instance);
}

static bool share(const struct bench *self, const char *memory, size_t bytes,
                  struct weft_shared *shared)
{
    if (!self->ops->memory->share(self->context, memory, bytes, shared))
        return false;
    CHECKF(shared->id, "share() gives the id 0");
    if (!CHECKF(shared->address <= (uintptr_t)memory &&
                    (uintptr_t)memory + bytes <= shared->address + shared->bytes,
                "share() accepts %zu bytes that its allocation does not hold", bytes))
        test_stop();
    return true;
}

static void shared_allocations_have_ids_of_their_own(const struct subject *subject)
{
    struct bench self = bench_begin(subject, NULL, 2 * PROBE_BYTES);
    struct weft_shared seen[8] = { 0 };
    struct weft_shared other;
    bool reuses_id = false;
    char *memory;

    for (size_t i = 0; i < LENGTH(seen); i++) {
        REQUIRE_OK(self.ops->memory->alloc(self.context, 70001, (void **)&memory));
        if (!share(&self, memory + 100, 1000, &seen[i]))
            test_skip(NOT_APPLICABLE);
        share(&self, memory + 100, seen[i].bytes, &other);
        for (size_t earlier = 0; earlier < i; earlier++)
            reuses_id |= seen[earlier].id == seen[i].id;
        REQUIRE_OK(self.ops->memory->free(self.context, memory));
    }
    CHECKF(!reuses_id,
           "an id is used again after its allocation was freed, so peers would read the old one");
    CHECKF(!self.ops->memory->share(self.context, &other, sizeof(other), &other),
           "share() accepts memory on the stack");
    bench_end(&self);
}

/** Two processes of one host. */
struct pair {
    struct weft_team team; /* first, so that its calls can find the rest */
    struct weft_layout layout;
    struct exchange {
        pthread_barrier_t barrier;
        char data[2][MOST_GATHERED];
    } * exchange;
};

static weft_status gather_pair(struct weft_team *team, const void *mine, void *all, size_t bytes)
{
    struct pair *pair = (struct pair *)team;

    REQUIRE(bytes <= MOST_GATHERED);
    memcpy(pair->exchange->data[pair->layout.rank], mine, bytes);
    pthread_barrier_wait(&pair->exchange->barrier);
    for (size_t rank = 0; rank < 2; rank++)
        memcpy((char *)all + rank * bytes, pair->exchange->data[rank], bytes);
    pthread_barrier_wait(&pair->exchange->barrier);
    return WEFT_OK;
}

static weft_status pause_pair(struct weft_team *team)
{
    (void)team;
    usleep(100);
    return WEFT_OK;
}

/* Rank 0 reads what rank 1 writes, before and after mapping. Returns the last mapping. */
static char *show_each_size(const struct bench *self, struct pair *pair, struct weft_shared *shared)
{
    struct offer {
        struct weft_shared shared;
        uint64_t address;
    } own = { 0 }, both[2];
    char *memory = NULL;
    char *base = NULL;

    for (size_t i = 0; i < LENGTH(sizes); i++) {
        if (pair->layout.rank) {
            REQUIRE_OK(self->ops->memory->alloc(self->context, sizes[i], (void **)&memory));
            write_ends(self, memory, sizes[i], 1);
            own.address = (uintptr_t)memory;
            if (!share(self, memory + sizes[i] / 2, 1, &own.shared))
                own.shared.id = 0;
        } else if (base) {
            self->ops->memory->unmap(self->context, base, shared->bytes);
        }
        gather_pair(&pair->team, &own, both, sizeof(own));
        *shared = both[1].shared;
        if (!shared->id)
            test_skip(NOT_APPLICABLE);
        if (!pair->layout.rank)
            REQUIRE_OK(self->ops->memory->map(self->context, 1, shared, (void **)&base));
        for (int mark = 1; mark <= 2; mark++) {
            CHECKF(pair->layout.rank ||
                       ends_hold(self, base + (both[1].address - shared->address), sizes[i], mark),
                   "a mapping of %zu bytes does not show what its owner wrote %s map()", sizes[i],
                   mark == 1 ? "before" : "after");
            gather_pair(&pair->team, &own, both, sizeof(own));
            if (pair->layout.rank)
                write_ends(self, memory, sizes[i], 2);
            gather_pair(&pair->team, &own, both, sizeof(own));
        }
    }
    return base;
}

/* A rank that fails leaves the other at a barrier, so their parent watches both. */
static void be_in_pair(const struct subject *subject, struct pair *pair,
                       _Atomic bool *owner_is_gone)
{
    struct bench self = bench_begin(subject, &pair->team, 2 * PROBE_BYTES);
    struct weft_shared shared;

    /* The core calls it for each user of the host's shared memory. */
    if (self.properties.host_memory)
        REQUIRE_OK(self.ops->memory->meet_peers(self.context, &pair->team));
    char *base = show_each_size(&self, pair, &shared);
    if (pair->layout.rank)
        raise(SIGKILL);
    while (!*owner_is_gone)
        usleep(1000);
    /* The core may still be reading when a peer dies, and must live to report that. */
    if (self.properties.host_memory)
        ends_hold(&self, base, shared.bytes, 2);
    self.ops->memory->unmap(self.context, base, shared.bytes);
    bench_end(&self);
    _exit(EXIT_SUCCESS);
}

static void another_process_maps_it_and_outlives_its_owner(const struct subject *subject)
{
    static const int hosts[] = { 0, 0 };
    static const int processes[] = { 0, 1 };
    struct exchange *exchange = mmap(NULL, sizeof(*exchange) + 1, PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct pair pair = { { sizeof(pair.team), &pair.layout, gather_pair, pause_pair },
                         { sizeof(pair.layout), 0, 2, 1, 2, hosts, processes, .arch = "" },
                         exchange };
    pthread_barrierattr_t attributes;
    int status;

    REQUIRE(exchange != MAP_FAILED);
    _Atomic bool *owner_is_gone = (_Atomic bool *)(exchange + 1);
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&exchange->barrier, &attributes, 2);
    for (; pair.layout.rank < 2; pair.layout.rank++) {
        pid_t child = fork();
        REQUIRE(child >= 0);
        if (child == 0)
            be_in_pair(subject, &pair, owner_is_gone);
    }
    while (wait(&status) > 0 && WIFSIGNALED(status)) {
        if (!CHECKF(WTERMSIG(status) == SIGKILL, "it crashed%s: %s",
                    *owner_is_gone ? " after its peer had died" : "", strsignal(WTERMSIG(status))))
            return;
        *owner_is_gone = true;
    }
}

static void a_gpu_reserves_zeroed_memory_and_reports_an_abort(const struct subject *subject)
{
    struct bench self = bench_begin(subject, NULL, 2 * PROBE_BYTES);
    uint64_t capture = 1;
    unsigned reach = 0;
    char *memory;

    if (self.properties.host_memory)
        test_skip(NOT_APPLICABLE);
    CHECKF(self.properties.bus_id && self.properties.abort_flag && self.properties.max_blocks > 0,
           "properties() lacks bus_id, abort_flag or max_blocks after meet_peers()");
    for (size_t turn = 0; turn < 4 * LENGTH(sizes); turn++) {
        enum weft_space space = turn / 2 % 2 ? WEFT_SPACE_PINNED : WEFT_SPACE_EXCHANGE;
        size_t bytes = sizes[turn / 4];
        REQUIRE_OK(self.ops->memory->reserve(self.context, space, bytes, (void **)&memory));
        CHECKF(ends_hold(&self, memory, bytes, 0), "reserve() gives %zu bytes that are not zero",
               bytes);
        write_ends(&self, memory, bytes, 1);
        CHECK_STATUS(self.ops->memory->examine(self.context, memory, bytes, &reach), WEFT_OK);
        CHECKF(!(reach & WEFT_BUFFER_ON_DEVICE) == (space == WEFT_SPACE_PINNED),
               "examine() mistakes pinned memory and the GPU's own");
        self.ops->memory->release(self.context, space, memory);
        self.ops->memory->release(self.context, space, NULL);
    }
    CHECKF(self.ops->gpu->capture_of(self.context, NULL, &capture) == WEFT_OK && !capture,
           "capture_of() sees a capture where there is none");
    self.ops->gpu->abort(self.context);
    CHECKF(weft_accel_is_aborted(&self.properties) &&
               self.ops->gpu->health(self.context) != WEFT_OK,
           "abort() does not show in the flag and in health()");
    weft_instance_close(self.instance);
}

static void use_once(const struct subject *subject)
{
    struct bench self = bench_begin(subject, NULL, 2 * PROBE_BYTES);
    struct weft_shared shared;
    char *memory;

    REQUIRE_OK(self.ops->memory->alloc(self.context, 70001, (void **)&memory));
    write_ends(&self, memory, 70001, 7);
    share(&self, memory, 70001, &shared);
    CHECKF(ends_hold(&self, memory, 70001, 7), "an allocation loses its contents");
    REQUIRE_OK(self.ops->memory->free(self.context, memory));
    bench_end(&self);
}

static void it_opens_on_several_threads(const struct subject *subject)
{
    check_on_threads(use_once, subject);
}

static void a_context_leaves_nothing_behind(const struct subject *subject)
{
    check_nothing_is_left(use_once, NULL, subject);
}

const struct conformance_case accel_memory_cases[] = {
    PLAIN_CASE(allocations_are_apart_and_belong_to_the_process),
    PLAIN_CASE(an_impossible_allocation_is_an_error),
    PLAIN_CASE(shared_allocations_have_ids_of_their_own),
    PLAIN_CASE(another_process_maps_it_and_outlives_its_owner),
    PLAIN_CASE(a_gpu_reserves_zeroed_memory_and_reports_an_abort),
    PLAIN_CASE(it_opens_on_several_threads),
    PLAIN_CASE(a_context_leaves_nothing_behind),
    { 0 },
};
