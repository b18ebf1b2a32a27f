#include "gpu/ranks.h"

#include "exec/gpu/executor.h"

struct gpu_rank own[MAX_GPU_RANKS];

void equip(const char *make)
{
    gpu_choose(make);
    gpu_open_client();
    REQUIRE(client_bind(0));
    for (int i = 0; i < MAX_GPU_RANKS; i++)
        REQUIRE(client_stream(&own[i].stream) &&
                client_alloc(CLIENT_DEVICE, RANK_BYTES, (void **)&own[i].buffer) &&
                client_alloc(CLIENT_PINNED, RANK_BYTES, (void **)&own[i].mirror));
}

weft_status all_reduce(const struct rank *self, size_t count, weft_datatype type)
{
    char *buffer = own[self->rank].buffer;
    return weft_all_reduce(buffer, buffer, count, type, WEFT_SUM, self->comm,
                           own[self->rank].stream);
}

weft_status outcome(const struct rank *self)
{
    weft_status error;

    REQUIRE(client_bind(0) && client_synchronize(own[self->rank].stream));
    REQUIRE_OK(weft_comm_get_async_error(self->comm, &error));
    return error;
}

static enum weft_path path;
static void (*run)(struct rank *self);

static void join_and_run(struct rank *self)
{
    REQUIRE(client_bind(0));
    REQUIRE_OK(job_create(self, job_on_host(path == WEFT_PATH_NET ? self->rank : 0, PLANS)));
    REQUIRE(self->comm->gpu->fifos->peers[!self->rank].path == path);
    run(self);
}

void run_on_each_path(struct job job)
{
    run = job.run;
    job.run = join_and_run;
    job.as_threads = job.creates_itself = true;
    for (path = WEFT_PATH_NET; path <= WEFT_PATH_SHARED; path++) {
        setenv("WEFT_GPU_PINNED_FIFOS", path == WEFT_PATH_SHARED ? "1" : "0", 1);
        job_run(job);
    }
    unsetenv("WEFT_GPU_PINNED_FIFOS");
}
