/* The decisions take effect in a job, and `weft explain` foretells them. */
#include "topo/machines.h"

#define RAILS 3

static int namespaces[2];

static void enter_own_host(struct rank *self)
{
    namespace_enter(namespaces[self->rank]);
    setenv("NCCL_SOCKET_IFNAME", "rail", 1);
    unsetenv("WEFT_SOCKET_IFNAME");
}

struct sharing {
    enum trial_kind kind;
    int width;
};

static long bytes_received(int rail)
{
    return namespace_bytes_received(test_format("rail%d", rail));
}

static bool is_shared_evenly(struct rank *self)
{
    const struct sharing *sharing = self->argument;
    long before[RAILS];
    int with_share = 0;

    for (int rail = 0; rail < RAILS; rail++)
        before[rail] = bytes_received(rail);
    REQUIRE_OK(weft_barrier(self->comm, NULL));
    job_try(self, (struct guarded_trial){
                      .trial = { .kind = sharing->kind, .type = WEFT_FLOAT32, .count = 1500001 } });
    for (int rail = 0; rail < RAILS; rail++)
        with_share += bytes_received(rail) - before[rail] > 4500000 / sharing->width;
    REQUIRE_OK(weft_broadcast(&with_share, &with_share, 1, WEFT_INT32, 1, self->comm, NULL));
    return with_share == sharing->width;
}

/* A link starts on its first path, while the others connect. */
static void exchange(struct rank *self)
{
    AWAIT(is_shared_evenly(self));
}

TEST(topo_effects, traffic_takes_as_many_interfaces_as_the_policy_gives)
{
    static const enum trial_kind kinds[] = { TRIAL_ALL_TO_ALL, TRIAL_SEND_RECV, TRIAL_ALL_REDUCE };
    static const char *const policies[RAILS] = { "MAX:1", "MAX:2", "ALL" };
    long before[RAILS] = { 0 };

    setenv("WEFT_NET_TCP_BALANCE", "false", 1); /* a veth's rate is that of a busy CPU */
    namespaces[0] = namespace_create();
    namespaces[1] = namespace_create();
    for (int rail = 0; rail < RAILS; rail++)
        namespace_connect(namespaces[0], namespaces[1], test_format("rail%d", rail),
                          test_format("10.80.%d", rail));
    for (int width = 1; width <= RAILS; width++) {
        for (size_t i = 0; i < LENGTH(kinds); i++) {
            int used = 0;
            setenv("NCCL_NETDEVS_POLICY", policies[width - 1], 1);
            job_run((struct job){ .nranks = 2,
                                  .prepare = enter_own_host,
                                  .run = exchange,
                                  .argument = &(struct sharing){ kinds[i], width } });
            for (int rail = 0; rail < RAILS; rail++) {
                used += bytes_received(rail) - before[rail] > 100000;
                before[rail] = bytes_received(rail);
            }
            CHECKF(used == width, "%s used %d interfaces under %s", trial_shapes[kinds[i]].name,
                   used, policies[width - 1]);
        }
    }
}

static void compare_with_explanation(struct rank *self)
{
    const char *nodes = self->argument;

    for (size_t count = 8; count < 1000000; count *= 16) {
        for (enum trial_kind kind = 0; kind <= TRIAL_ALL_TO_ALL; kind++) {
            struct guarded_trial guarded = {
                .trial = { .kind = kind, .type = WEFT_INT8, .count = count }
            };
            bool blocks = trial_shapes[kind].sends_blocks || trial_shapes[kind].receives_blocks;
            job_try(self, guarded);
            if (self->rank)
                continue;
            json_object *chosen = json_object_object_get(
                json_of(
                    test_format("$weft explain %s --bytes %zu --datatype int8 --ranks 4 --nodes %s "
                                "--host --json",
                                trial_shapes[kind].name, count * (blocks ? 4 : 1), nodes)),
                "algorithm");
            CHECK_HAS(
                job_last_algorithm(self->comm),
                test_format("%s/%s", text_of(chosen, "component"), text_of(chosen, "algorithm")));
        }
    }
}

static void name_own_host(struct rank *self)
{
    setenv("NCCL_HOSTID", self->rank / 2 ? "second" : "first", 1);
}

TEST(topo_effects, explain_names_the_algorithm_that_a_job_then_uses)
{
    job_run((struct job){ .nranks = 4, .run = compare_with_explanation, .argument = "1" });
    job_run((struct job){
        .nranks = 4, .prepare = name_own_host, .run = compare_with_explanation, .argument = "2" });
}

TEST(topo_effects, explain_says_why_each_other_choice_lost)
{
    static const struct {
        const char *environment, *arguments, *words;
    } cases[] = {
        { "", "all_to_all --ranks 8 --bytes 4M", "uses  dda/one_shot" },
        { "", "all_to_all --ranks 8 --bytes 4M", "its priority is 20, below the 80 of dda" },
        { "", "all_to_all --ranks 8 --bytes 5M", "it takes 0 to 4194304 bytes" },
        { "", "all_to_all --ranks 8 --bytes 1M --group", "coll.dda.limits.gfx942.in_group" },
        { "", "all_to_all --ranks 3 --bytes 1M", "min_ranks" },
        { "NCCL_P2P_DISABLE=1", "all_to_all --ranks 8 --bytes 1M", "beyond the P2P level" },
        { "WEFT_COLL=^dda", "all_reduce --ranks 8 --bytes 1M", "coll.select is \"^dda\"" },
        { "", "all_reduce --ranks 6 --nodes 2 --bytes 1M", "the ranks are on several hosts" },
        { "", "send_recv --ranks 6 --nodes 2 --bytes 1M", "reaches only ranks of the same host" },
        { "", "send_recv --ranks 6 --nodes 2 --bytes 1M --rank 1",
          "uses  nic2                  with GDR" },
        { "", "send_recv --ranks 6 --nodes 2 --bytes 1M --rank 4", "domain 1" },
        { "", "send_recv --ranks 6 --nodes 2 --bytes 1M --rank 4", "on rail 2, at" },
        { "", "send_recv --ranks 6 --nodes 2 --bytes 1M", "PXN is off" },
        { "NCCL_NETDEVS_POLICY=ALL", "barrier --ranks 6 --nodes 2", "ALL gives 4 of 4 local NICs" },
    };
    const char *file = test_write("machine.xml", FOUR_NICS);

    for (size_t i = 0; i < LENGTH(cases); i++)
        CHECK_HAS(test_run("%s $weft explain %s --topo %s", cases[i].environment,
                           cases[i].arguments, file)
                      .out,
                  cases[i].words);
    CHECK_HAS(test_run("$weft explain reduce --bytes 1 --ranks 2 --nodes 3").err,
              "each host needs");
    CHECK(test_run("$weft explain reduce --ranks 2").status == 2);
}

static void expect_plans(struct rank *self)
{
    job_try(self, (struct guarded_trial){ .trial = { .count = 100 } });
    CHECK_HAS(job_last_algorithm(self->comm), "plan/");
}

TEST(topo_effects, disabling_p2p_keeps_a_job_off_direct_access)
{
    setenv("NCCL_P2P_DISABLE", "1", 1);
    job_run((struct job){ .nranks = 2, .run = expect_plans });
}
