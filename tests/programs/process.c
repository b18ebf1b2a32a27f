#include "programs/process.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "doubles/gpu/double.h"
#include "gpu/client.h"
#include "programs/buffers.h"
#include "programs/driver.h"
#include "programs/faults.h"

#ifdef HAVE_VERBS
#include "doubles/verbs/double.h"
#endif

#define RELEASE_SECONDS 30 /* a GPU's communicator may be freed in the background */

static const struct gpu_double *gpu;
static const struct verbs_double *verbs;

/* A variable that is set already names the double of another build. */
static void *load_double(const struct run *run, const char *variable, const char *file,
                         const char *symbol)
{
    char path[PATH_MAX];
    char self[PATH_MAX];

    REQUIRE(run, realpath("/proc/self/exe", self));
    *strrchr(self, '/') = '\0';
    snprintf(path, sizeof(path), "%s/doubles/%s", self, file);
    setenv(variable, path, 0);
    void *library = dlopen(getenv(variable), RTLD_NOW);
    if (!library)
        fail(run, NULL, "%s", dlerror());
    return dlsym(library, symbol);
}

static void load_doubles(const struct run *run)
{
    const struct program *program = run->program;
    int devices;

    setenv("WEFT_SOCKET_IFNAME", "lo", 1);
    if (program->uses_verbs)
        verbs = load_double(run, "NCCL_IBVERBS_LIB", "libibverbs.so", "verbs_double");
    if (!program->gpu) {
        setenv("WEFT_ACCEL", "host", 1);
        return;
    }
    bool is_hip = strcmp(program->gpu, "hip") == 0;
    unsetenv(is_hip ? "WEFT_ACCEL_CUDA_LIBRARY" : "WEFT_ACCEL_HIP_LIBRARY");
    setenv("WEFT_ACCEL", is_hip ? "hip,host" : "cuda,host", 1);
    setenv("GPU_DOUBLE_DEVICES", "4", 1);
    setenv("NCCL_P2P_LEVEL", "SYS", 1); /* no driver shows the links between the double's devices */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
    setenv("GPU_MAX_HW_QUEUES", "32", 1);
    gpu = load_double(run, is_hip ? "WEFT_ACCEL_HIP_LIBRARY" : "WEFT_ACCEL_CUDA_LIBRARY",
                      "libgpu.so", "gpu_double");
    REQUIRE(run, client_open(program->gpu, &devices));
}

/* Leaks */

enum holding {
    DESCRIPTORS,
    THREADS,
    SEGMENTS,
    GPU_ALLOCATIONS,
    GPU_EVENTS,
    VERBS_OBJECTS,
    HOLDINGS
};

static const char *const holding_names[HOLDINGS] = {
    "descriptors", "threads",      "mappings of shared memory", "allocations on the GPU",
    "GPU events",  "verbs objects"
};

static long count_lines(const char *path, const char *words)
{
    FILE *file = fopen(path, "re");
    char line[512];
    long count = 0;

    while (file && fgets(line, sizeof(line), file))
        count += strstr(line, words) != NULL;
    if (file)
        fclose(file);
    return count;
}

/** If @p name is given, only the threads that have it in theirs. */
static long count_entries(const char *path, const char *name)
{
    DIR *directory = opendir(path);
    char file[PATH_MAX];
    long count = 0;

    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        snprintf(file, sizeof(file), "%s/%s/comm", path, entry->d_name);
        count += name ? count_lines(file, name) : 1;
    }
    if (directory)
        closedir(directory);
    return count;
}

static void count_holdings(long held[HOLDINGS])
{
    held[DESCRIPTORS] = count_entries("/proc/self/fd", NULL);
    held[THREADS] = count_entries("/proc/self/task", "weft-");
    held[SEGMENTS] = count_lines("/proc/self/maps", "memfd:");
    held[GPU_ALLOCATIONS] = gpu ? gpu->allocations : 0;
    held[GPU_EVENTS] = gpu ? gpu->events : 0;
    held[VERBS_OBJECTS] = 0;
#ifdef HAVE_VERBS
    if (verbs && !held[THREADS])
        held[VERBS_OBJECTS] = verbs->qps + verbs->cqs + verbs->mrs + verbs->pds;
#endif
}

static void check_for_leaks(const struct run *run, const long before[HOLDINGS])
{
    long held[HOLDINGS];

    for (double until = weft_now() + RELEASE_SECONDS;; weft_sleep(0.02)) {
        int leaked = 0;
        count_holdings(held);
        while (leaked < HOLDINGS && held[leaked] <= before[leaked])
            leaked++;
        if (leaked == HOLDINGS)
            return;
        if (weft_now() > until)
            fail(run, NULL, "%ld %s are left", held[leaked] - before[leaked],
                 holding_names[leaked]);
    }
}

/* A process keeps an accelerator open for each device that it has allocated on. */
static void open_allocators(const struct run *run)
{
    const struct program *program = run->program;

    for (int rank = 0; rank < program->nranks && program->gpu; rank++) {
        void *memory;
        if (program->places[rank].process == run->process)
            REQUIRE(run, weft_mem_alloc_on(&memory, 1, program->places[rank].device) == WEFT_OK &&
                             weft_mem_free(memory) == WEFT_OK);
    }
}

/* Threads */

struct driver_thread {
    struct run *run;
    int driver;
};

static void *be_driver(void *argument)
{
    const struct driver_thread *self = argument;

    drive(self->run, self->driver);
    self->run->running_drivers--;
    return NULL;
}

static void run_drivers(struct run *run)
{
    const struct program *program = run->program;
    struct driver_thread drivers[MOST_RANKS];
    unsigned count = 0;
    pthread_t injector;

    for (int rank = 0; rank < program->nranks; rank++) {
        const struct place *place = &program->places[rank];
        pthread_mutex_init(&run->ranks[rank].lock, NULL);
        if (place->process == run->process && (!rank || place[-1].driver != place->driver))
            drivers[count++] = (struct driver_thread){ .run = run, .driver = place->driver };
    }
    pthread_barrier_init(&run->meeting, NULL, count);
    run->running_drivers = (int)count;
    for (struct driver_thread *each = drivers; each < drivers + count; each++)
        REQUIRE(run, pthread_create(&run->drivers[each->driver], NULL, be_driver, each) == 0);
    REQUIRE(run, pthread_create(&injector, NULL, inject_fault, run) == 0);
    send_signals(run);
    pthread_join(injector, NULL);
    for (const struct driver_thread *each = drivers; each < drivers + count; each++)
        pthread_join(run->drivers[each->driver], NULL);
}

void be_process(struct run *run)
{
    long before[HOLDINGS];

    run->buffers = calloc((size_t)run->program->ncalls, sizeof(*run->buffers));
    REQUIRE(run, run->buffers);
    load_doubles(run);
    open_allocators(run);
    count_holdings(before);
    run_drivers(run);
    check_for_leaks(run, before);
    free(run->buffers);
}
