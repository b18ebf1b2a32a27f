#include "net/looping_job.h"

#include <glob.h>
#include <pthread.h>

#include "harness/cluster.h"
#include "harness/gpu.h"
#include "json_text.h"
#include "transfer/link.h"

#define ARENA_BYTES (20 << 20)

struct looping *looping;
static struct job given;

static void note_path(void *unused, const struct weft_link *link, const struct weft_net_path *path)
{
    (void)unused;
    if (link->peer != 1 || !link->sends || link->traffic != WEFT_TRAFFIC_COLLECTIVE ||
        (strcmp(path->device, "eth1") != 0 && strcmp(path->device, "mock_1:1") != 0))
        return;
    looping->weight = path->weight;
    looping->failovers = path->failovers;
}

static void try_on_gpu(const struct rank *self, struct guarded_trial guarded, struct arena arena,
                       void *stream)
{
    weft_status error;

    guarded.arena = &arena;
    guarded_begin(&guarded, self);
    REQUIRE(client_copy(arena.base, arena.mirror, arena.used, stream));
    REQUIRE_OK(trial_call(&guarded.trial, stream));
    REQUIRE(client_copy(arena.mirror, arena.base, arena.used, stream));
    REQUIRE(client_synchronize(stream));
    REQUIRE_OK(weft_comm_get_async_error(self->comm, &error));
    REQUIRE_OK(error);
    guarded_end(&guarded);
}

static bool uses_gpu(void)
{
    return getenv("WEFT_ACCEL") && strcmp(getenv("WEFT_ACCEL"), "host") != 0;
}

/* Rank 0 says which call is the last before it begins that call, so every rank knows by its end. */
static _Atomic long *last_call;

static void loop(struct rank *self)
{
    struct arena arena = { .bytes = ARENA_BYTES };
    void *stream = NULL;

    if (uses_gpu() && !given.as_threads)
        gpu_open_client();
    if (uses_gpu())
        REQUIRE(client_bind(0) && client_stream(&stream) &&
                client_alloc(CLIENT_DEVICE, arena.bytes, (void **)&arena.base) &&
                client_alloc(CLIENT_PINNED, arena.bytes, (void **)&arena.mirror));
    REQUIRE_OK(job_create(self, given.as_threads ? job_on_host(self->rank, given.settings)
                                                 : given.settings));
    for (long call = 1; !*last_call || call <= *last_call; call++) {
        struct guarded_trial guarded = { .trial = { .kind = call % 2 ? TRIAL_ALL_REDUCE
                                                                     : TRIAL_ALL_TO_ALL,
                                                    .type = WEFT_INT32,
                                                    .count = LOOPING_COUNT,
                                                    .seed = (uint64_t)call } };
        if (self->rank == 0 && looping->should_stop)
            *last_call = call;
        if (uses_gpu())
            try_on_gpu(self, guarded, arena, stream);
        else
            job_try(self, guarded);
        if (self->rank == 0) {
            weft_links_visit_paths(self->comm, note_path, NULL);
            looping->calls++;
        }
    }
}

static void drive(void *argument)
{
    given.drive(argument);
    looping->should_stop = true;
}

static void *drive_as_thread(void *argument)
{
    drive(argument);
    return NULL;
}

void looping_run(struct job job)
{
    pthread_t driver;

    looping = test_shared(sizeof(*looping));
    last_call = test_shared(sizeof(*last_call));
    given = job;
    job.run = loop;
    job.drive = drive;
    job.creates_itself = true;
    if (!job.as_threads) {
        job_run(job);
        return;
    }
    if (uses_gpu())
        gpu_open_client();
    REQUIRE(pthread_create(&driver, NULL, drive_as_thread, (void *)job.argument) == 0);
    job_run(job);
    pthread_join(driver, NULL);
}

void looping_await_calls(long more)
{
    long wanted = looping->calls + more;
    AWAIT(looping->calls >= wanted);
}

void looping_await_traffic(int host, int rail)
{
    long wanted = cluster_bytes_sent(host, rail) + (1 << 20);
    AWAIT(cluster_bytes_sent(host, rail) > wanted);
}

const char *const *profiles_that_select(const char *net)
{
    static const char *found[16];
    size_t count = 0;
    glob_t files;

    REQUIRE(glob("config/profiles/*.json", 0, NULL, &files) == 0 && files.gl_pathc < LENGTH(found));
    for (size_t i = 0; i < files.gl_pathc; i++) {
        json_object *profile = json_object_from_file(files.gl_pathv[i]);
        json_object *select =
            json_object_object_get(json_object_object_get(profile, "net"), "select");
        REQUIRE(select);
        if (strstr(json_object_to_json_string(select), test_format("\"%s\"", net)))
            found[count++] = test_format("%s", files.gl_pathv[i]);
        json_object_put(profile);
    }
    globfree(&files);
    REQUIRE(count > 0);
    found[count] = NULL;
    return found;
}
