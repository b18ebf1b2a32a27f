/* Times and sizes that the manual reports. The checks leave them a wide margin. */
#include <signal.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "harness/job.h"

#define RANKS_PER_HOST 8

static int hosts[16];

static double most_of(const struct rank *self, double value)
{
    REQUIRE_OK(weft_all_reduce(&value, &value, 1, WEFT_FLOAT64, WEFT_MAX, self->comm, NULL));
    return value;
}

static void enter_own_host(struct rank *self)
{
    namespace_enter(hosts[self->rank / RANKS_PER_HOST]);
    setenv("WEFT_SOCKET_IFNAME", "wire", 1);
}

static double proportional_mib(void)
{
    const char *line = strstr(test_read("/proc/self/smaps_rollup"), "Pss:");
    return line ? strtod(line + 4, NULL) / 1024 : 0;
}

static void create_and_use(struct rank *self)
{
    struct resources before = resources_held();
    double memory = proportional_mib();
    double start = weft_now();

    REQUIRE_OK(job_create(self, NULL));
    double seconds = weft_now() - start;
    int at_first = resources_held().descriptors - before.descriptors;
    for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++)
        if (!trial_is_uneven(kind) && kind != TRIAL_GATHER &&
            kind != TRIAL_SCATTER) /* those reach every rank */
            job_try(self, (struct guarded_trial){
                              .trial = { .kind = kind, .type = WEFT_FLOAT32, .count = 3 } });
    job_try(self, (struct guarded_trial){ .trial = { .type = WEFT_FLOAT32, .count = 1 << 19 } });
    double figures[] = { seconds * 1e3, at_first, resources_held().descriptors - before.descriptors,
                         proportional_mib() - memory };
    for (size_t i = 0; i < LENGTH(figures); i++)
        figures[i] = most_of(self, figures[i]);
    CHECK(figures[1] < 64 && figures[3] < 64);
    if (self->rank == 0)
        printf("     %d ranks, at most: creation %.0f ms, %.0f descriptors; after use %.0f "
               "descriptors, %.1f MiB\n",
               self->nranks, figures[0], figures[1], figures[2], figures[3]);
}

TEST(figures, f22_from_8_ranks_on_one_host_to_128_on_16)
{
    job_run((struct job){ .nranks = 8, .run = create_and_use, .creates_itself = true });
    int fabric = namespace_create();
    REQUIRE(
        test_run("PATH=$PATH:/usr/sbin:/sbin; ip link add hub type bridge && ip link set hub up")
            .status == 0);
    for (size_t host = 0; host < LENGTH(hosts); host++) {
        hosts[host] = namespace_create();
        REQUIRE(test_run("PATH=$PATH:/usr/sbin:/sbin; ip link add wire type veth peer name port%zu "
                         "netns /proc/self/fd/%d && "
                         "ip address add 10.77.0.%zu/24 dev wire && ip link set wire up",
                         host, fabric, host + 1)
                    .status == 0);
        namespace_enter(fabric);
        REQUIRE(test_run("PATH=$PATH:/usr/sbin:/sbin; ip link set port%zu master hub up", host)
                    .status == 0);
    }
    for (int nranks = 16; nranks <= 128; nranks *= 8)
        job_run((struct job){ .nranks = nranks,
                              .prepare = enter_own_host,
                              .run = create_and_use,
                              .creates_itself = true });
}

static void outlive_rank_1(struct rank *self)
{
    double *died_at = (double *)self->argument;

    REQUIRE_OK(weft_barrier(self->comm, NULL));
    if (self->rank == 1) {
        *died_at = weft_now();
        raise(SIGKILL);
    }
    CHECK_FAILS(weft_barrier(self->comm, NULL), WEFT_REMOTE_ERROR, "rank 1 has died");
    double known_at = weft_now();
    weft_comm_abort(self->comm);
    self->comm = NULL;
    CHECK(known_at - *died_at < 20 && weft_now() - known_at < 10);
    if (self->rank == 0)
        printf("     a death is reported after %.2f s, and abort returns in %.3f s\n",
               known_at - *died_at, weft_now() - known_at);
}

TEST(figures, f2_f3_a_death_is_named_and_abort_returns)
{
    job_run((struct job){ .nranks = 4,
                          .run = outlive_rank_1,
                          .argument = test_shared(sizeof(double)),
                          .may_die = 1 << 1 });
}
