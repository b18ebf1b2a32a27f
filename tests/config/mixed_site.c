/* One set of files for machines that differ: several files, preferred nets, and a login node. */
#include "harness/job.h"
#include "topo/machines.h"

#define VALUES "info | grep -E '^(engine.lanes|wait.timeout|wait.warning) ' | tr -s ' '"

TEST(mixed_site, of_the_files_in_weft_config_the_later_wins)
{
    const char *site =
        test_write("site.json", "{\"engine\": {\"lanes\": 2}, \"wait\": {\"timeout\": 5},"
                                "\"tuning\": {\"a\": {\"use\": \"plan/ring\"}}}");
    const char *user = test_write(
        "user.json", "{\"engine\": {\"lanes\": 3}, \"tuning\": {\"a\": {\"ranks\": 4}}}");
    const char *out = test_run("WEFT_CONFIG=:%s::%s: $weft " VALUES, site, user).out;

    CHECK_HAS(out, test_format("engine.lanes 3 file %s:1", user));
    CHECK_HAS(out, test_format("wait.timeout 5 file %s:1", site));
    CHECK_HAS(test_run("WEFT_CONFIG=%s:%s $weft " VALUES, user, site).out, "engine.lanes 2");
    CHECK(test_run("$weft config check %s:%s", site, user).status == 0);
    CHECK_HAS(test_run("$weft config check %s", user).err, "it lacks \"use\"");
    CHECK_HAS(test_run("WEFT_CONFIG=%s:/absent.json $weft info", site).err,
              "error: /absent.json: cannot read");
    CHECK_HAS(test_run("WEFT_CONFIG=%s $weft " VALUES,
                       test_write("12:30.json", "{\"engine\": {\"lanes\": 7}}"))
                  .out,
              "engine.lanes 7");
}

TEST(mixed_site, config_d_follows_the_system_file_by_name)
{
    REQUIRE(test_run("mkdir -p %s/etc/weft/config.d", test_scratch_dir()).status == 0);
    setenv("WEFT_SITE_PREFIX", test_scratch_dir(), 1);
    test_write("etc/weft/config.d/20-rack.json", "{\"engine\": {\"lanes\": 3}}");
    CHECK_HAS(test_run("$weft " VALUES).out, "engine.lanes 3 system file");

    test_write("etc/weft/config.json",
               "{\"engine\": {\"lanes\": 1}, \"wait\": {\"timeout\": 1, \"warning\": 1}}");
    test_write("etc/weft/config.d/10-site.json",
               "{\"engine\": {\"lanes\": 2}, \"wait\": {\"timeout\": 2}}");
    test_write("etc/weft/config.d/30-old.json.rpmsave", "not read");
    test_write("etc/weft/config.d/.40-being-edited.json", "not read");
    const char *out = test_run("$weft " VALUES).out;
    CHECK_HAS(out, "wait.warning 1 system file");
    CHECK_HAS(out, "wait.timeout 2 system file");
    CHECK_HAS(out, "engine.lanes 3 system file");
    CHECK_HAS(test_run("WEFT_CONFIG=%s $weft " VALUES,
                       test_write("a.json", "{\"engine\": {\"lanes\": 5}}"))
                  .out,
              "engine.lanes 5 file");

    test_write("etc/weft/config.d/50-bad.json", "{\n\"engin\": {}}");
    CHECK_HAS(test_run("$weft info").err, "config.d/50-bad.json:2: unknown key");
}

#ifdef HAVE_VERBS
#include "verbs/use_double.h"

static void expect_nets(struct rank *self)
{
    const char *preference = self->rank == 0 ? "'ibcast'" : "";

    REQUIRE_OK(job_create(self, test_format("{'host_id': '%d', 'net': {'prefer': [%s]}}",
                                            self->rank / 2, preference)));
    job_try(self, (struct guarded_trial){ .trial = { .count = 1000 } });
    json_object *facts = job_inspect(self->comm);
    if (self->rank == 0)
        CHECK_HAS(text_of(item_of(facts, "peers", 0), "net"), "shm");
    if (self->rank != 1)
        CHECK_HAS(text_of(item_of(facts, "peers", self->rank ? 0 : 1), "net"), self->argument);
    json_object_put(facts);
}

TEST(mixed_site, a_preferred_net_serves_between_hosts_where_it_works)
{
    struct job job = { .nranks = 3,
                       .run = expect_nets,
                       .creates_itself = true,
                       .as_threads = true,
                       .argument = "tcp" };

    setenv("NCCL_IB_DISABLE", "1", 1);
    job_run(job);
    CHECKF(!*test_log(), "%s", test_log());
    unsetenv("NCCL_IB_DISABLE");
    use_verbs_double();
    job.argument = "ibcast";
    job_run(job);

    const char *explain = "$weft explain barrier --ranks 2 --nodes 2";
    CHECK_HAS(test_run("WEFT_NET_PREFER=tcp,ibcast %s", explain).out,
              "ibcast                net.prefer puts tcp first");
    struct command_result typo = test_run("WEFT_NET_PREFER=ibcats %s", explain);
    CHECK_HAS(typo.out, "uses  ib\n");
    CHECK_HAS(typo.err, "names \"ibcats\"");
}

TEST(mixed_site, explain_takes_the_hardware_from_the_machine_file)
{
    static const struct {
        const char *environment, *uses;
    } rows[] = {
        { "WEFT_CONFIG=config/profiles/mi300x.json", "ibcast, assumed to work there" },
        { "WEFT_CONFIG=config/profiles/infiniband.json", "ib, assumed to work there" },
        { "WEFT_ACCEL=hip WEFT_SOCKET_IFNAME=absent0 NCCL_NET=IB", "ib, assumed" },
        { "WEFT_NET_PREFER=ibcast", "ibcast, assumed" },
        { "", "ib, assumed" },
        { "NCCL_IB_DISABLE=1", "tcp\n" },
        { "WEFT_NET=shm,tcp", "tcp\n" },
    };
    const char *explain = "$weft explain all_reduce --bytes 1M --ranks 16 --nodes 2";

    setenv("NCCL_IB_HCA", "absent", 1); /* so that this machine lacks them, whatever it is */
    for (size_t i = 0; i < LENGTH(rows); i++) {
        struct command_result result =
            test_run("%s %s --topo %s", rows[i].environment, explain, machine_file("mi300x"));
        CHECKF(result.status == 0, "%s: %s", rows[i].environment, result.err);
        CHECK_HAS(result.out, test_format("between hosts\n  uses  %s", rows[i].uses));
        CHECK_HAS(result.out, "memory: gfx942");
    }
    CHECK_HAS(test_run("WEFT_NET=shm,ib %s", explain).err, "asks for \"ib\"");
    CHECK_HAS(test_run("WEFT_NET=shm,bi %s --topo %s", explain, machine_file("mi300x")).err,
              "asks for \"bi\"");
}
#endif
