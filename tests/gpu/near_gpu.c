/* Pinned memory is asked for from the CPUs that Linux says are near the GPU. */
#include <sys/syscall.h>
#include <unistd.h>
#include <weft/near_cpus.h>

#include "gpu/ranks.h"

static int first_cpu(const cpu_set_t *cpus)
{
    int cpu = 0;

    while (!CPU_ISSET(cpu, cpus))
        cpu++;
    return cpu;
}

/* The double's first GPU is at 0000:E0:00.0, and sysfs has its names in lower case. */
static void pose_as_near(const char *list)
{
    REQUIRE(test_run("cd %s && mkdir -p sys/bus/pci/devices/0000:e0:00.0 && "
                     "echo '%s' >sys/bus/pci/devices/0000:e0:00.0/local_cpulist",
                     test_scratch_dir(), list)
                .status == 0);
    setenv("HWLOC_FSROOT", test_scratch_dir(), 1);
}

static cpu_set_t own_cpus(void)
{
    cpu_set_t cpus;

    REQUIRE(sched_getaffinity(0, sizeof(cpus), &cpus) == 0);
    return cpus;
}

TEST(near_gpu, a_thread_moves_only_among_its_own_cpus)
{
    cpu_set_t all = own_cpus(), before;

    if (CPU_COUNT(&all) < 2)
        test_skip("it needs two CPUs");
    CHECK(!weft_move_near("0000:E0:00.0", &before));
    const char *const useless[] = { "", "0-99999999999", "2000-2003", "5-1", "-", "x" };
    for (size_t i = 0; i < LENGTH(useless); i++) {
        pose_as_near(useless[i]);
        CHECKF(!weft_move_near("0000:E0:00.0", &before), "it moves for \"%s\"", useless[i]);
    }
    pose_as_near(test_format("%1$d-%1$d,2000-2003", first_cpu(&all)));
    REQUIRE(weft_move_near("0000:E0:00.0", &before));
    cpu_set_t now = own_cpus();
    CHECK(CPU_EQUAL(&before, &all) && CPU_COUNT(&now) == 1 && first_cpu(&now) == first_cpu(&all));
}

static _Atomic int moves;

/* The components call this one, since the program comes first in the search for it. */
__attribute__((visibility("default"))) int sched_setaffinity(pid_t thread, size_t bytes,
                                                             const cpu_set_t *cpus)
{
    moves += CPU_COUNT_S(bytes, cpus) == 1;
    return (int)syscall(SYS_sched_setaffinity, thread, bytes, cpus);
}

static void create_and_stay_free(struct rank *self)
{
    cpu_set_t before = own_cpus();

    REQUIRE(client_bind(0));
    REQUIRE_OK(job_create(self, "{'gpu': {'pinned_fifos': true}}"));
    cpu_set_t after = own_cpus();
    CHECK(CPU_EQUAL(&before, &after));
}

TEST(near_gpu, creation_goes_there_for_pinned_memory_and_comes_back)
{
    cpu_set_t all = own_cpus();

    if (CPU_COUNT(&all) < 2 || real_gpu())
        test_skip("it needs two CPUs, and the double");
    equip("cuda");
    pose_as_near(test_format("%d", first_cpu(&all)));
    setenv("HWLOC_COMPONENTS", "synthetic,stop", 1);
    setenv("HWLOC_SYNTHETIC", "node:1 pu:2", 1);
    long anywhere = gpu_double_state()->pinned_anywhere;
    job_run((struct job){
        .nranks = 2, .run = create_and_stay_free, .as_threads = true, .creates_itself = true });
    CHECK(gpu_double_state()->pinned_anywhere == anywhere);
    CHECK(moves >= 4); /* each rank's own memory, and the FIFOs that it shares */
}
