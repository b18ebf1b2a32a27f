/* What a component that serves puts, signals and waits must do. */
#include <stdio.h>
#include <weft/one_sided.h>

#include "conformance/coll_jobs.h"
#include "conformance/common.h"
#include "conformance/job.h"
#include "gpu/client.h"

#define PART_BYTES ((size_t)1200000) /* of a window, for each sender */
#define UNTOUCHED 0x5c

enum {
    SIGNAL_READY,
    SIGNAL_DATA = WEFT_SIGNALS - 1
};

/* The first buffer is the source, and the second the window. */
static char *buffer_of(const struct member *self, int index)
{
    return self->job->gpu ? self->on_gpu[index] : self->buffers[index];
}

static void mirror(const struct member *self, int index, bool to_gpu)
{
    char *on_host = self->buffers[index];
    char *on_gpu = self->on_gpu[index];

    REQUIRE(!self->job->gpu || (client_copy(to_gpu ? on_gpu : on_host, to_gpu ? on_host : on_gpu,
                                            self->job->most_bytes, self->stream) &&
                                client_synchronize(self->stream)));
}

static uint8_t byte_of(int sender, size_t at, size_t bytes)
{
    return (uint8_t)((at * 2654435761U >> 13) + bytes + 7 * (size_t)sender);
}

static void require_call(const struct member *self, weft_status status)
{
    if (!CHECKF(status == WEFT_OK, "%s: %s", self->job->label, weft_get_last_error(self->comm)))
        test_stop();
}

/* The second put covers the first, and one wait takes the signals of both. */
static void put_to_all(const struct member *self, weft_window *window, size_t count, size_t skew)
{
    const char *source = buffer_of(self, 0);
    size_t offset = (size_t)self->rank * PART_BYTES + skew;

    for (int peer = 0; peer < self->job->nranks; peer++)
        require_call(self, weft_signal(peer, SIGNAL_READY, self->comm, self->stream));
    for (int peer = 0; peer < self->job->nranks; peer++) {
        require_call(self, weft_wait_signal(peer, SIGNAL_READY, 1, self->comm, self->stream));
        for (int turn = 1; turn >= 0; turn--)
            require_call(self, weft_put_signal(source + turn, count, WEFT_FLOAT16, peer, window,
                                               offset, SIGNAL_DATA, self->comm, self->stream));
    }
    for (int peer = 0; peer < self->job->nranks; peer++)
        require_call(self, weft_wait_signal(peer, SIGNAL_DATA, 2, self->comm, self->stream));
}

static void try_count(const struct member *self, weft_window *window, size_t count, size_t skew)
{
    size_t bytes = count * weft_type_size(WEFT_FLOAT16);
    size_t wrong = 0;

    for (size_t at = 0; at <= bytes; at++)
        self->buffers[0][at] = (char)byte_of(self->rank, at, bytes);
    memset(self->buffers[1], UNTOUCHED, self->job->most_bytes);
    mirror(self, 0, true);
    mirror(self, 1, true);
    put_to_all(self, window, count, skew);
    mirror(self, 1, false);
    /* The source is free again once the calls have run. */
    memset(self->buffers[0], 0, bytes);
    for (size_t at = 0; at < self->job->most_bytes; at++) {
        size_t in_put = at % PART_BYTES - skew;
        int wanted = in_put < bytes ? byte_of((int)(at / PART_BYTES), in_put, bytes) : UNTOUCHED;
        wrong += (uint8_t)self->buffers[1][at] != wanted;
    }
    if (!CHECKF(
            !wrong,
            "%s: after the waits for puts of %zu bytes, the window of rank %d has %zu wrong bytes",
            self->job->label, bytes, self->rank, wrong))
        test_stop();
}

static void sweep(struct member *self)
{
    static const size_t counts[] = { 0, 1, 7, 600, 40001, PART_BYTES / 2 - 16 };
    weft_window *window;

    REQUIRE_OK(weft_comm_window_register(self->comm, buffer_of(self, 1), self->job->most_bytes,
                                         &window, 0));
    for (size_t i = 0; i < LENGTH(counts); i++)
        try_count(self, window, counts[i], i * 3 % 16);
    REQUIRE_OK(weft_barrier(self->comm, self->stream));
    REQUIRE(!self->job->gpu || client_synchronize(self->stream));
}

static void sweep_if_served(struct member *self)
{
    if (!member_is_served(self, "put_signal", self->job->label))
        return;
    *(_Atomic bool *)self->job->argument = true;
    sweep(self);
}

static void puts_arrive_whole_and_in_order(const struct subject *subject)
{
    const char *gpu = gpu_for_jobs();
    const struct trial_job layouts[] = {
        { .nranks = 1 },
        { .nranks = 3, .hosts = 1 },
        { .nranks = 3, .hosts = 2 },
        { .nranks = 2, .hosts = 1, .gpu = gpu },
        { .nranks = 2, .hosts = 2, .gpu = gpu },
    };
    _Atomic bool has_served = false;
    char settings[256];

    snprintf(settings, sizeof(settings),
             "\"coll\": {\"%s\": {\"priority\": 1000}}, \"wait\": {\"timeout\": 5}", subject->name);
    for (size_t i = 0; i < LENGTH(layouts); i++) {
        struct trial_job job = layouts[i];
        job.settings = settings;
        job.most_bytes = (size_t)job.nranks * PART_BYTES;
        job.label = subject->name;
        job.run = sweep_if_served;
        job.argument = (void *)&has_served;
        trial_job_run(&job);
    }
    if (!has_served)
        test_skip(NOT_APPLICABLE);
}

const struct conformance_case coll_put_cases[] = {
    PLAIN_CASE(puts_arrive_whole_and_in_order),
    { 0 },
};
