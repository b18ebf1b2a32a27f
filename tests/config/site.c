/* A site's settings for NCCL: its files, and variables that Weft honours, passes over or lacks. */
#include "harness/job.h"
#include "json_text.h"
#include "topo/machines.h"

/* "VALUE from PLACE", as `weft info` has it. */
static const char *setting_of(const char *environment, const char *key)
{
    json_object *info = json_of(test_format("%s $weft info --json", environment));
    json_object *each;

    for (size_t i = 0; (each = item_of(info, "parameters", i)); i++)
        if (strcmp(text_of(each, "key"), key) == 0)
            return test_format("%s from %s", text_of(each, "value"), text_of(each, "place"));
    return "";
}

TEST(nccl_conf, files_are_below_the_environment_and_show_as_the_origin)
{
    const char *named =
        test_format("NCCL_CONF_FILE=%s", test_write("site.conf", "# ours\nNCCL_HOSTID=named\n"));
    const char *home = test_format("HOME=%s", test_scratch_dir());

    test_write(".nccl.conf", "NCCL_HOSTID=home\nNCCL_IB_SL=3\n");
    test_write(".rccl.conf", "NCCL_HOSTID=home\nNCCL_IB_SL=3\n");
    CHECK_HAS(setting_of(home, "host_id"), "ccl.conf:1: NCCL_HOSTID");
    CHECK_HAS(setting_of(named, "host_id"),
              test_format("named from %s/site.conf:2", test_scratch_dir()));
    CHECK(!strstr(setting_of(test_format("%s %s", home, named), "net.ib.service_level"), "conf"));
    CHECK_HAS(setting_of(test_format("%s NCCL_HOSTID=shell", named), "host_id"),
              "shell from NCCL_HOSTID");
    CHECK_HAS(setting_of(test_format("%s WEFT_CONFIG=%s", named,
                                     test_write("a.json", "{\"host_id\": \"json\"}")),
                         "host_id"),
              "json from");
    CHECK_HAS(test_run("%s $weft info", named).out, "site.conf:2");
}

TEST(nccl_conf, a_file_as_people_save_it_reads_like_a_clean_one_or_warns)
{
    static const struct {
        const char *text, *warning;
    } rows[] = {
        { "NCCL_HOSTID=a", NULL },
        { "\xef\xbb\xbfNCCL_HOSTID=a\r\n", NULL },
        { "# old\r\rNCCL_HOSTID=a \t\r", NULL },
        { "\n  # indented\nOTHER=1\nNCCL_HOSTID=a\n", NULL },
        { "NCCL_HOSTID=a\nNCCL_HOSTID=b\n", ":2: NCCL_HOSTID is given again" },
        { "export NCCL_DEBUG=INFO\nNCCL_HOSTID=a\n",
          ":1: \"export NCCL_DEBUG=INFO\" has no effect" },
        { "NCCL_DEBUG = INFO\nNCCL_HOSTID=a\n", "with no spaces" },
        { "nccl_debug=INFO\nNCCL_HOSTID=a\n", "in capitals" },
        { "NCCL_HOSTID=a\nNCCL_IB_HCA=\"mlx5\"\n", ":2: quotes" },
        { "NCCL_HOSTID=a\nWEFT_NET=tcp\n", "WEFT_CONFIG" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++) {
        const char *environment =
            test_format("NCCL_CONF_FILE=%s", test_write("a.conf", rows[i].text));
        const char *log = test_run("%s $weft info", environment).err;
        CHECK_HAS(setting_of(environment, "host_id"), "a from");
        CHECKF(rows[i].warning ? !!strstr(log, rows[i].warning) : !*log, "row %zu logs \"%s\"", i,
               log);
    }
    struct command_result result =
        test_run("cd %s; iconv -t UTF-16 a.conf >b.conf; NCCL_CONF_FILE=b.conf $weft info",
                 test_scratch_dir());
    CHECK(result.status == 0);
    CHECK_HAS(result.err, "save it as UTF-8");
    CHECK_HAS(test_run("NCCL_CONF_FILE=/absent $weft info").err, "going on without it");
}

static int namespaces[2];

static void enter_own_host(struct rank *self)
{
    namespace_enter(namespaces[self->rank]);
    unsetenv("WEFT_SOCKET_IFNAME");
}

static void reduce(struct rank *self)
{
    job_try(self, (struct guarded_trial){ .trial = { .type = WEFT_INT32, .count = 250000 } });
    if (self->argument)
        CHECK_HAS(job_last_algorithm(self->comm), self->argument);
}

TEST(nccl_conf, traffic_keeps_to_the_interface_that_the_file_names)
{
    namespaces[0] = namespace_create();
    namespaces[1] = namespace_create();
    namespace_connect(namespaces[0], namespaces[1], "eth0", "10.81.0");
    namespace_connect(namespaces[0], namespaces[1], "eth1", "10.81.1");
    setenv("NCCL_CONF_FILE", test_write("site.conf", "NCCL_SOCKET_IFNAME=eth1\n"), 1);
    job_run((struct job){ .nranks = 2, .prepare = enter_own_host, .run = reduce });
    CHECK(namespace_bytes_received("eth1") > 900000 && namespace_bytes_received("eth0") < 2000);
}

TEST(nccl_variables, a_topology_file_that_is_absent_only_warns)
{
    struct command_result result = test_run("NCCL_TOPO_FILE=/absent.xml $weft perf barrier");

    CHECK(result.status == 0);
    CHECK_HAS(result.err, "examining this machine instead");
    result = test_run("WEFT_TOPO_FILE=/absent.xml $weft perf barrier");
    CHECK(result.status != 0);
    CHECK_HAS(result.err, "/absent.xml");
}

TEST(nccl_variables, the_algorithm_is_honoured_where_weft_has_it)
{
    static const struct {
        const char *list, *settings, *uses;
    } rows[] = {
        { "Ring", NULL, "plan/ring" },
        { "ring,collnetdirect", NULL, "plan/ring" },
        { "ring;AllReduce:doubling", NULL, "plan/doubling" },
        { "broadcast:ring", NULL, "dda/" },
        { "NVLS", NULL, "dda/" },
        { "^one_shot,two_shot", NULL, "plan/" },
        { "Ring", "{'tuning': {'a': {'use': 'DDA', 'arch': 'HOST'}}}", "dda/" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++) {
        setenv("NCCL_ALGO", rows[i].list, 1);
        job_run((struct job){
            .nranks = 3, .settings = rows[i].settings, .run = reduce, .argument = rows[i].uses });
    }
}

static void expect_tcp(struct rank *self)
{
    reduce(self);
    json_object *facts = job_inspect(self->comm);
    CHECK_HAS(text_of(item_of(facts, "peers", 0), "net"), "tcp");
    json_object_put(facts);
}

TEST(nccl_variables, without_shared_memory_a_host_uses_the_network)
{
    setenv("NCCL_SHM_DISABLE", "1", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    job_run((struct job){ .nranks = 2, .run = expect_tcp, .argument = "plan/" });
}

TEST(nccl_variables, one_with_no_effect_is_listed_with_what_to_use)
{
    static const char set[] =
        "NCCL_BUFFSIZE=1 NCCL_ALGO=NVLS NCCL_IB_TIMEOT=22 RCCL_MSCCL_ENABLE=1 NCCL_HOSTID=a";
    static const char *const advice[] = { "engine.message_bytes", "does not reduce in switches",
                                          "reads is NCCL_IB_TIMEOUT", "`tuning` rule" };
    const char *doctor = test_run("%s $weft doctor", set).out;
    const char *quiet = test_run("%s $weft perf barrier", set).err;

    /* One process makes three communicators. */
    for (char *rest = (char *)test_format("%s NCCL_DEBUG=INFO", set), *each;
         (each = strsep(&rest, " "));)
        putenv(each);
    job_run((struct job){ .nranks = 3, .as_threads = true, .run = reduce });
    const char *log = test_log();

    for (size_t i = 0; i < LENGTH(advice); i++) {
        CHECK_HAS(doctor, advice[i]);
        CHECK(CHECK_HAS(log, advice[i]) && !strstr(strstr(log, advice[i]) + 1, advice[i]));
    }
    CHECK(!strstr(doctor, "NCCL_HOSTID"));
    CHECK(!strstr(quiet, "no effect"));
}

TEST(nccl_variables, a_plugin_that_does_not_load_is_named)
{
    struct command_result result = test_run("NCCL_NET_PLUGIN=absent $weft perf barrier");

    CHECK(result.status == 0);
    CHECK_HAS(result.err, "not using the net plugin absent");
    result = test_run("NCCL_NET='AWS Libfabric' $weft perf barrier");
    CHECK(result.status != 0);
    CHECK_HAS(result.err, "NCCL_NET_PLUGIN");
}

TEST(nccl_variables, a_cpu_backend_is_bound_only_by_those_of_the_fabric)
{
    static const char settings[] = "{\"nccl_variables\": \"fabric\"}";
    static const char *const for_gpus[] = {
        "NCCL_NET=AWS Libfabric", "NCCL_SHM_DISABLE=1", "NCCL_ALGO=Ring",
        "NCCL_NET_PLUGIN=absent", "RCCL_DDA_ENABLE=0",  "NCCL_IB_HCA=absent",
    };
    const char *environment = "WEFT_NCCL_VARIABLES=fabric NCCL_IB_SL=3 NCCL_NET=Socket";
    weft_unique_id id;

    CHECK_HAS(setting_of(environment, "net.ib.service_level"), "3 from NCCL_IB_SL");
    CHECK_HAS(setting_of(environment, "net.select"), "from NCCL_NET");
    CHECK(!strstr(setting_of("WEFT_NCCL_VARIABLES=fabric WEFT_SOCKET_IFNAME= NCCL_SOCKET_IFNAME=lo",
                             "socket.ifname"),
                  "NCCL_"));

    setenv("WEFT_NCCL_VARIABLES", "fabric", 1);
    setenv("NCCL_CONF_FILE", test_write("site.conf", "NCCL_TOPO_FILE=/dev/zero\n"), 1);
    for (size_t i = 0; i < LENGTH(for_gpus); i++)
        putenv((char *)for_gpus[i]);
    job_run((struct job){ .nranks = 2, .as_threads = true, .run = reduce, .argument = "dda/" });
    CHECK(!getenv("NCCL_TOPO_FILE"));

    unsetenv("WEFT_NCCL_VARIABLES");
    setenv("WEFT_SOCKET_IFNAME", "absent", 1);
    CHECK(weft_get_unique_id_with(&id, settings) != WEFT_OK);
    CHECK(weft_get_unique_id_with(&id, "{\"socket\": {\"ifname\": [\"lo\"]}}") == WEFT_OK);
}
