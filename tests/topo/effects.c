/* The decisions take effect in a job, and `weft explain` foretells them. */
#include "harness/cluster.h"
#include "topo/machines.h"

#define RAILS 3

static void exchange(struct rank *self)
{
    const enum trial_kind *kind = self->argument;
    job_try(self, (struct guarded_trial){
                      .trial = { .kind = *kind, .type = WEFT_FLOAT32, .count = 1500001 } });
}

TEST(topo_effects, traffic_takes_as_many_interfaces_as_the_policy_gives)
{
    static const enum trial_kind kinds[] = { TRIAL_ALL_TO_ALL, TRIAL_SEND_RECV, TRIAL_ALL_REDUCE };
    static const char *const policies[RAILS] = { "MAX:1", "MAX:2", "ALL" };
    long before[RAILS] = { 0 };

    /* Traffic is shared by what each link delivers, so they must deliver alike. */
    cluster_create(2, RAILS);
    for (int rail = 0; rail < RAILS; rail++)
        cluster_shape(1, rail, 200);
    for (int width = 1; width <= RAILS; width++) {
        for (size_t i = 0; i < LENGTH(kinds); i++) {
            int used = 0;
            setenv("NCCL_NETDEVS_POLICY", policies[width - 1], 1);
            job_run((struct job){ .nranks = 2,
                                  .prepare = cluster_place_rank,
                                  .run = exchange,
                                  .argument = &kinds[i] });
            for (int rail = 0; rail < RAILS; rail++) {
                long bytes = cluster_bytes_sent(1, rail) - before[rail];
                before[rail] += bytes;
                used += bytes > 100000;
                CHECKF(bytes < 100000 || bytes > 4500000 / width, "rail %d got %ld bytes", rail,
                       bytes);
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
