/* Making communicators: what ranks must agree on, and what is left when they are gone. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/interfaces.h"
#include "harness/job.h"
#include "wireup/id.h"

struct disagreement {
    const char *usual, *on_rank_2, *message;
};

static void fail_together(struct rank *self)
{
    const struct disagreement *row = self->argument;

    CHECK_FAILS(job_create(self, self->rank == 2 ? row->on_rank_2 : row->usual), WEFT_INVALID_USAGE,
                row->message);
    CHECK(self->comm == NULL);
    if (self->rank == 0)
        weft_sleep(0.5); /* it holds the rendezvous, from which the others learn the cause */
}

TEST(creation, one_ranks_fault_fails_all_with_its_cause)
{
    static const struct disagreement rows[] = {
        { NULL, "{'engine': {'lanes': 2}}",
          "engine.lanes is 2 on rank 2 (weft_config.settings:1) but 4 on rank 0" },
        { NULL, "{'coll': {'dda': {'enable': false}}}", "coll.dda.enable is false on rank 2" },
        { NULL, "{'coll': {'dda': {'limits': {'hos': {}, 'host': {'others': 1}}}}}",
          "host.others" },
        { "{'coll': {'select': 'dda'}}", "{'coll': {'select': 'plan'}}",
          "lacks it or leaves it out" },
        { "{'net': {'select': 'shm'}}", "{'net': {'select': 'tcp'}}",
          "no net component in common" },
        { "{'net': {'select': 'shm'}}", "{'host_id': 'far'}", "on different hosts" },
        { "{'coll': {'select': 'dda'}}", "{'host_id': 'far'}", "the ranks are on several hosts" },
        { NULL, "{'engin': {}}", "unknown key \"engin\"" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++)
        job_run((struct job){
            .nranks = 5, .run = fail_together, .argument = &rows[i], .creates_itself = true });
}

static void go_without_dda(struct rank *self)
{
    REQUIRE_OK(job_create(self, self->rank == 1 ? "{'coll': {'select': '^dda'}}" : NULL));
    job_try(self, (struct guarded_trial){ .trial = { .count = 9 } });
    CHECK_HAS(job_last_algorithm(self->comm), "plan/");
}

TEST(creation, a_component_that_one_rank_lacks_is_used_by_none)
{
    job_run((struct job){ .nranks = 3, .run = go_without_dda, .creates_itself = true });
    CHECK_HAS(test_log(), "no rank uses dda: rank 1 lacks it");
}

static void wait_in_vain(struct rank *self)
{
    if (self->rank < 2 || self->rank == 5)
        CHECK_FAILS(job_create(self, "{'wait': {'init_timeout': 1.5}}"), WEFT_TIMEOUT,
                    "these ranks have not joined: 2-4, 6");
    if (self->rank == 0)
        weft_sleep(0.5);
}

TEST(creation, the_deadline_lists_the_missing_ranks)
{
    job_run((struct job){ .nranks = 7, .run = wait_in_vain, .creates_itself = true });
}

TEST(creation, a_wrong_id_rank_or_count_is_named)
{
    weft_unique_id id = { { 0 } };
    weft_config unset = { 0 };
    weft_comm *comms[2];

    CHECK_FAILS(weft_comm_init_rank(comms, 2, id, 0), WEFT_INVALID_ARGUMENT, "the id is not from");
    CHECK_FAILS(weft_comm_init_rank(comms, 2, id, 2), WEFT_INVALID_ARGUMENT, "no rank 2 of 2");
    CHECK_FAILS(weft_comm_init_rank_config(comms, 1, id, 0, &unset), WEFT_INVALID_ARGUMENT,
                "WEFT_CONFIG_INITIALIZER");
    for (int same_rank = 0; same_rank < 2; same_rank++) {
        REQUIRE_OK(weft_get_unique_id(&id));
        weft_group_start();
        weft_comm_init_rank(&comms[0], 2, id, 0);
        weft_comm_init_rank(&comms[1], same_rank ? 2 : 3, id, !same_rank);
        CHECK_FAILS(weft_group_end(), WEFT_INVALID_USAGE,
                    same_rank ? "two callers claim rank 0" : "pass the same nranks");
    }
}

static void cycle(struct rank *self)
{
    struct resources before = { 0 };

    for (int round = 0; round < 20; round++) {
        struct rank inner = *self;
        if (self->rank == 1)
            REQUIRE_OK(weft_get_unique_id(&inner.id));
        REQUIRE_OK(weft_broadcast(&inner.id, &inner.id, sizeof(inner.id), WEFT_UINT8, 1, self->comm,
                                  NULL));
        REQUIRE_OK(job_create(&inner, round % 2 ? "{'net': {'select': 'tcp'}}" : NULL));
        job_try(&inner, (struct guarded_trial){ { .count = 99999 }, .mem_alloc = true });
        job_try(&inner, (struct guarded_trial){ .trial = { .kind = TRIAL_SEND_RECV, .count = 9 } });
        REQUIRE_OK(round % 3 ? weft_comm_destroy(inner.comm) : weft_comm_abort(inner.comm));
        before = round ? before : resources_held();
    }
    struct resources after = resources_held();
    CHECKF(after.descriptors <= before.descriptors && after.threads <= before.threads &&
               after.segments == before.segments,
           "%d descriptors, %d threads and %d segments more",
           after.descriptors - before.descriptors, after.threads - before.threads,
           after.segments - before.segments);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
}

TEST(creation, communicators_come_and_go_and_leave_nothing)
{
    job_run((struct job){ .nranks = 3, .run = cycle });
}

static void meet_strangers(struct rank *self)
{
    union weft_sockaddr address;
    struct weft_id id;

    REQUIRE_OK(weft_id_read(&self->id, &id));
    socklen_t length = weft_ip_to_sockaddr(id.rendezvous.ips[0], id.rendezvous.port, &address);
    for (size_t i = 0; self->rank && i < 150; i++) {
        int stranger = socket(address.any.sa_family, SOCK_STREAM, 0);
        REQUIRE(connect(stranger, &address.any, length) == 0);
        send(stranger, "GET /metrics HTTP/1.1\r\n\r\n", i % 3 * 12, MSG_NOSIGNAL);
    }
    REQUIRE_OK(job_create(self, "{'wait': {'init_timeout': 20}}"));
    job_try(self, (struct guarded_trial){ .trial = { .count = 9 } });
}

TEST(creation, connections_without_the_secret_change_nothing)
{
    job_run((struct job){ .nranks = 2, .run = meet_strangers, .creates_itself = true });
    CHECK(strcmp(test_log(), "") == 0);
}

static void forbid_reading_processes(struct rank *self)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { LENGTH(filter), filter };

    if (self->rank == 1)
        REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void move_large_buffers(struct rank *self)
{
    for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++)
        job_try(self, (struct guarded_trial){ .trial = { .kind = kind, .count = 2000003 } });
    CHECK_HAS(job_last_algorithm(self->comm), "dda/");
}

TEST(creation, dda_stages_where_process_vm_readv_is_denied_and_says_so_once)
{
    if (prctl(PR_GET_SECCOMP) < 0)
        test_skip("this kernel has no seccomp");
    job_run((struct job){
        .nranks = 3, .prepare = forbid_reading_processes, .run = move_large_buffers });
    const char *warning = strstr(test_log(), "copied twice");
    CHECK(warning && !strstr(warning + 1, "copied twice"));
}
