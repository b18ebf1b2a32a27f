/* Jobs that span network namespaces. */
#include "comm/comm.h"
#include "harness/job.h"
#include "json_text.h"

static int namespaces[2];

static void enter_own_host(struct rank *self)
{
    namespace_enter(namespaces[self->rank / 2]);
    unsetenv("WEFT_SOCKET_IFNAME");
}

static void try_everything(struct rank *self)
{
    json_object *peer;

    for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++)
        for (size_t count = 3; count < 1000000; count *= 67)
            job_try(self,
                    (struct guarded_trial){ .trial = { .kind = kind,
                                                       .type = WEFT_BFLOAT16,
                                                       .root = trial_shapes[kind].has_root ? 2 : 0,
                                                       .count = count,
                                                       .in_place = count % 4 == 1 } });

    json_object *facts = job_inspect(self->comm);
    CHECK(strcmp(text_of(facts, "hosts"), "2") == 0);
    for (size_t i = 0; (peer = item_of(facts, "peers", i)); i++) {
        int rank = json_object_get_int(json_object_object_get(peer, "rank"));
        CHECK_HAS(text_of(peer, "net"), rank / 2 == self->rank / 2 ? "shm" : "tcp");
        CHECK(json_object_get_int64(json_object_object_get(peer, "bytes_sent")) > 1000000);
    }
    json_object_put(facts);
}

static void make_two_hosts(void)
{
    namespaces[0] = namespace_create();
    namespaces[1] = namespace_create();
}

TEST(hosts, two_namespaces_use_shm_inside_and_tcp_between)
{
    make_two_hosts();
    namespace_connect(namespaces[0], namespaces[1], "wire", "10.77.0");
    job_run((struct job){ .nranks = 4, .prepare = enter_own_host, .run = try_everything });
    CHECK(namespace_bytes_received("wire") > 4000000);
    CHECK(namespace_bytes_received("lo") < 1000000);
}

TEST(hosts, an_interface_that_leads_nowhere_is_passed_over)
{
    make_two_hosts();
    int nowhere = namespace_create();
    namespace_connect(namespaces[0], nowhere, "dead0", "10.78.0");
    namespace_connect(namespaces[1], nowhere, "dead1", "10.79.0");
    namespace_connect(namespaces[0], namespaces[1], "wire", "10.77.0");
    job_run((struct job){ .nranks = 4, .prepare = enter_own_host, .run = try_everything });
}

static void name_own_host(struct rank *self)
{
    setenv("NCCL_HOSTID", self->rank / 2 ? "second" : "first", 1);
    setenv("NCCL_NET", "Socket", 1);
}

TEST(hosts, nccl_hostid_splits_a_machine_and_nccl_net_leaves_shm_alone)
{
    job_run((struct job){ .nranks = 4, .prepare = name_own_host, .run = try_everything });
}

static void check_locations(struct rank *self)
{
    const struct weft_location *locations = self->comm->layout.location_of;

    for (int rank = 0; rank < self->nranks; rank++)
        CHECKF(locations[rank].domain == rank / 2 && locations[rank].nic == rank / 2 &&
                   locations[rank].rail == 0 && locations[rank].nic_mbits > 0,
               "rank %d takes rank %d to be in domain %d, with NIC %d of rail %d at %d Mbit/s",
               self->rank, rank, locations[rank].domain, locations[rank].nic, locations[rank].rail,
               locations[rank].nic_mbits);
}

TEST(hosts, every_rank_knows_the_domain_rail_and_nic_of_each)
{
    job_run((struct job){ .nranks = 4, .prepare = name_own_host, .run = check_locations });
}
