#include "rma/rank.h"

static size_t buffer_bytes;
static void (*run_body)(struct rma_rank *self);
static int devices;

static void prepare(struct rank *self)
{
    const struct rma_layout *layout = self->argument;

    if (layout->hosts)
        setenv("NCCL_HOSTID", test_format("host%d", self->rank * layout->hosts / self->nranks), 1);
    if (layout->gpu)
        devices = gpu_open_client();
}

/* Before there is a communicator, since allocating may wait for a peer's kernel on the same GPU. */
static void allocate(struct rma_rank *self)
{
    if (self->layout->gpu) {
        REQUIRE(client_bind(
                    self->layout->hosts && self->layout->as_threads ? 0 : self->rank % devices) &&
                client_stream(&self->stream));
        REQUIRE(client_alloc(CLIENT_DEVICE, self->bytes, (void **)&self->outbox));
        REQUIRE(client_alloc(CLIENT_PINNED, self->bytes, (void **)&self->mirror));
    } else {
        REQUIRE((self->outbox = malloc(self->bytes)) && (self->mirror = malloc(self->bytes)));
        REQUIRE(self->rank % 2 == 0 || weft_stream_create(&self->stream) == WEFT_OK);
    }
    REQUIRE(self->layout->from_malloc
                ? !!(self->inbox = malloc(self->bytes))
                : weft_mem_alloc((void **)&self->inbox, self->bytes) == WEFT_OK);
}

static const char *settings_of(const struct rma_rank *self)
{
    const struct rma_layout *layout = self->layout;

    return layout->hosts && layout->as_threads
               ? job_on_host(self->rank * layout->hosts / self->nranks, layout->settings)
               : layout->settings;
}

static void be_rank(struct rank *job)
{
    struct rma_rank self = { job, job->argument, job->rank, job->nranks, .bytes = buffer_bytes };

    allocate(&self);
    REQUIRE_OK(job_create(job, settings_of(&self)));
    self.comm = job->comm;
    REQUIRE_OK(weft_comm_window_register(self.comm, self.inbox, self.bytes, &self.window,
                                         WEFT_WINDOW_SYMMETRIC));
    REQUIRE_OK(weft_barrier(self.comm, self.stream));
    REQUIRE_OK(rma_finish(&self));
    run_body(&self);
    CHECK_STATUS(weft_comm_destroy(job->comm), WEFT_OK);
    job->comm = NULL;
    if (self.layout->gpu)
        return;
    weft_stream_destroy(self.stream);
    free(self.outbox);
    free(self.mirror);
    if (self.layout->from_malloc)
        free(self.inbox);
}

void rma_run(const struct rma_layout *layout, size_t bytes, void (*body)(struct rma_rank *self))
{
    struct job job = { layout->nranks,         .run = be_rank,
                       .argument = layout,     .prepare = layout->as_threads ? NULL : prepare,
                       .creates_itself = true, .as_threads = layout->as_threads };

    buffer_bytes = bytes;
    run_body = body;
    setenv("GPU_DOUBLE_DEVICES", "2", 1);
    if (layout->gpu)
        gpu_choose(layout->gpu);
    else
        setenv("WEFT_ACCEL", "host", 1);
    if (layout->gpu && layout->as_threads)
        devices = gpu_open_client();
    job_run(job);
}

void rma_copy(const struct rma_rank *self, void *to, const void *from, size_t bytes)
{
    if (self->layout->gpu)
        REQUIRE(client_copy(to, from, bytes, self->stream) && client_synchronize(self->stream));
    else
        memcpy(to, from, bytes);
}

weft_status rma_finish(const struct rma_rank *self)
{
    weft_status error = WEFT_OK;

    if (!self->layout->gpu)
        return self->stream ? weft_stream_synchronize(self->stream) : WEFT_OK;
    REQUIRE(client_synchronize(self->stream));
    REQUIRE_OK(weft_comm_get_async_error(self->comm, &error));
    return error;
}

void rma_check_sum(const struct rma_rank *self)
{
    size_t count = self->bytes / sizeof(int);
    int *numbers = (int *)self->mirror;
    size_t wrong = 0;

    for (size_t i = 0; i < count; i++)
        numbers[i] = self->rank + (int)i;
    rma_copy(self, self->outbox, numbers, count * sizeof(int));
    REQUIRE_OK(weft_all_reduce(self->outbox, self->outbox, count, WEFT_INT32, WEFT_SUM, self->comm,
                               self->stream));
    REQUIRE_OK(rma_finish(self));
    rma_copy(self, numbers, self->outbox, count * sizeof(int));
    for (size_t i = 0; i < count; i++)
        wrong += numbers[i] != self->nranks * (self->nranks - 1) / 2 + self->nranks * (int)i;
    CHECKF(!wrong, "rank %d has %zu wrong sums", self->rank, wrong);
}
