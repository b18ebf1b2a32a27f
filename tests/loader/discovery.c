#include <sys/stat.h>
#include <unistd.h>
#include <weft/instance.h>

#include "harness/job.h"
#include "loader/runtime.h"

static const char *fixture(const char *directory)
{
    return test_format("%s/tests/fixtures/%s", test_build_dir(), directory);
}

static struct weft_runtime *load_and_open(const char *settings)
{
    struct weft_runtime *runtime;

    REQUIRE_OK(weft_runtime_load(settings, &runtime));
    REQUIRE_OK(weft_runtime_find_interfaces(runtime));
    weft_runtime_open(runtime, WEFT_KIND_NET);
    return runtime;
}

static struct weft_module *find(struct weft_runtime *runtime, const char *name,
                                enum weft_module_state state)
{
    for (size_t i = 0; i < runtime->modules.count; i++)
        if (strcmp(runtime->modules.items[i]->name, name) == 0 &&
            runtime->modules.items[i]->state == state)
            return runtime->modules.items[i];
    return NULL;
}

static weft_status create_alone(const char *settings)
{
    struct rank self = { .nranks = 1 };

    REQUIRE_OK(weft_get_unique_id(&self.id));
    weft_status status = job_create(&self, settings);
    weft_comm_destroy(self.comm);
    return status;
}

/* A scratch directory with a net_vendor.so that @p command has made from a good one, $good. */
static const char *damaged_by(const char *name, const char *command)
{
    const char *directory = test_format("%s/%s", test_scratch_dir(), name);

    REQUIRE(test_run("mkdir -m 755 %s && cd %s && good=%s/net_vendor.so && umask 022 && %s",
                     directory, directory, fixture("newer"), command)
                .status == 0);
    return directory;
}

TEST(loader, a_bad_component_is_skipped_or_fails_creation_with_the_true_reason)
{
    const struct {
        const char *directory, *reason;
    } rows[] = {
        { fixture("other_abi"), "built for net ABI 99, and this Weft has ABI 1" },
        { fixture("short_table"), "lacks the operation \"test\"" },
        { fixture("bad_default"), "parameter \"depth\"" },
        { fixture("absent_function"), "undefined symbol: absent_function" },
        { fixture("absent_library"), "libvendordriver.so: cannot open" },
        { damaged_by("text", "yes | head -99 > net_vendor.so"), "invalid ELF header" },
        { damaged_by("cut", "head -c 5000 $good > net_vendor.so"), "truncated" },
        { damaged_by("open", "cp $good . && chmod 666 *.so"), "anyone may write" },
        { damaged_by("pipe", "mkfifo net_vendor.so"), "not a regular file" },
        { damaged_by("dangling", "ln -s gone net_vendor.so"), "cannot read the file" },
        { damaged_by("renamed",
                     test_format("cp %s/coll_faulty.so net_vendor.so", fixture("faulty"))),
          "exports no weft_component_net_vendor" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++) {
        setenv("WEFT_COMPONENT_PATH", rows[i].directory, 1);
        CHECK_STATUS(create_alone(NULL), WEFT_OK);
        CHECK_HAS(test_log(), rows[i].reason);
        CHECK_FAILS(create_alone("{'net': {'select': ['shm', 'vendor']}}"), WEFT_INVALID_USAGE,
                    rows[i].reason);
        CHECK_HAS(weft_get_last_error(NULL), rows[i].directory);
    }
}

TEST(loader, older_and_newer_builds_load_and_what_they_lack_is_null)
{
    for (int older = 0; older < 2; older++) {
        setenv("WEFT_COMPONENT_PATH", fixture(older ? "older" : "newer"), 1);
        struct weft_runtime *runtime = load_and_open("{'net': {'vendor': {'depth': 7}}}");
        struct weft_module *vendor = find(runtime, "vendor", WEFT_MODULE_READY);
        REQUIRE(vendor);
        CHECK((vendor->ops.net.fuse == NULL) == older);
        CHECK(*(int64_t *)vendor->config == 7);
        weft_runtime_free(runtime);
    }
}

TEST(loader, a_component_that_declines_gives_its_own_reason)
{
    setenv("WEFT_COMPONENT_PATH", fixture("newer"), 1);
    setenv("WEFT_NET_VENDOR_DEPTH", "0", 1);
    CHECK_STATUS(create_alone(NULL), WEFT_OK);
    CHECK(strcmp(test_log(), "") == 0);
    setenv("WEFT_NET", "vendor", 1);
    CHECK_FAILS(create_alone(NULL), WEFT_INVALID_USAGE, "no vendor card is fitted");
}

TEST(loader, the_first_directory_with_a_sound_file_wins)
{
    setenv("WEFT_COMPONENT_PATH", test_format("%s::%s", fixture("other_abi"), fixture("older")), 1);
    struct weft_runtime *runtime =
        load_and_open(test_format("{'component_dirs': ['%s']}", fixture("newer")));

    REQUIRE(find(runtime, "vendor", WEFT_MODULE_READY));
    REQUIRE(find(runtime, "vendor", WEFT_MODULE_SHADOWED));
    CHECK_HAS(find(runtime, "vendor", WEFT_MODULE_READY)->path, "/older/");
    CHECK_HAS(find(runtime, "vendor", WEFT_MODULE_SHADOWED)->path, "/newer/");
    weft_runtime_free(runtime);
}

TEST(loader, neither_the_working_directory_nor_an_open_one_is_searched)
{
    const char *open_to_all = damaged_by("open", "cp $good . && chmod 777 .");

    REQUIRE(chdir(fixture("newer")) == 0);
    setenv("WEFT_COMPONENT_PATH", test_format(":.:%s", open_to_all), 1);
    struct weft_runtime *runtime = load_and_open(NULL);
    CHECK(!find(runtime, "vendor", WEFT_MODULE_READY));
    CHECK_HAS(test_log(), "give an absolute path");
    CHECK_HAS(test_log(), "anyone may replace its files");
    weft_runtime_free(runtime);
}

TEST(loader, lists_and_priorities_order_the_components)
{
    static const struct {
        const char *variable, *value, *order;
    } rows[] = {
        { "WEFT_NET", "", "shm tcp " },
        { "WEFT_NET", "tcp", "tcp " },
        { "WEFT_NET", "tcp, shm", "shm tcp " },
        { "WEFT_NET", "^shm", "tcp " },
        { "WEFT_NET_SELECT", "shm", "shm " },
        { "NCCL_NET", "socket", "shm tcp " },
        { "WEFT_NET_TCP_PRIORITY", "101", "tcp shm " },
    };

    for (size_t i = 0; i < LENGTH(rows); i++) {
        setenv(rows[i].variable, rows[i].value, 1);
        struct weft_runtime *runtime = load_and_open(NULL);
        const char *order = "";
        struct weft_module *each;
        for (size_t cursor = 0; (each = weft_runtime_next(runtime, WEFT_KIND_NET, &cursor));)
            if (strcmp(each->name, "shm") == 0 || strcmp(each->name, "tcp") == 0)
                order = test_format("%s%s ", order, each->name);
        CHECKF(strcmp(order, rows[i].order) == 0, "row %zu gives %s", i, order);
        weft_runtime_free(runtime);
        unsetenv(rows[i].variable);
    }
}

TEST(loader, a_senseless_list_is_refused)
{
    CHECK_FAILS(create_alone("{'net': {'select': 'tpc'}}"), WEFT_INVALID_USAGE, "asks for \"tpc\"");
    CHECK_FAILS(create_alone("{'net': {'select': 'tcp,^shm'}}"), WEFT_INVALID_USAGE,
                "both includes and excludes");
    CHECK_FAILS(create_alone("{'coll': {'select': '^dda,plan'}}"), WEFT_INVALID_USAGE,
                "no coll component can be used");
    CHECK_STATUS(create_alone("{'coll': {'select': '^dad'}}"), WEFT_OK);
    CHECK_HAS(test_log(), "leaves out \"dad\"");
}

static void use_a_vendors_offers(struct rank *self)
{
    float data[4] = { 0 };

    job_try(self, (struct guarded_trial){ .trial = { .type = WEFT_INT8, .count = 9 } });
    CHECK_HAS(job_last_algorithm(self->comm), "dda/");
    job_try(self,
            (struct guarded_trial){ .trial = { .type = WEFT_INT32, .op = WEFT_MAX, .count = 9 } });
    REQUIRE_OK(weft_all_reduce(data, data, 4, WEFT_FLOAT32, WEFT_SUM, self->comm, NULL));
    CHECK_HAS(job_last_algorithm(self->comm), "faulty/selfish");
    CHECK_FAILS(weft_broadcast(data, data, 4, WEFT_FLOAT32, 0, self->comm, NULL),
                WEFT_INTERNAL_ERROR, "faulty/greedy writes past the scratch");
}

TEST(loader, offers_are_taken_by_type_and_operator_and_plans_are_checked)
{
    setenv("WEFT_COMPONENT_PATH", fixture("faulty"), 1);
    job_run((struct job){ .nranks = 1, .run = use_a_vendors_offers });
}

TEST(loader, the_path_may_name_one_file)
{
    const char *both = damaged_by(
        "both", test_format("cp $good %s/coll_faulty.so . && chmod 755 *.so", fixture("faulty")));

    setenv("WEFT_COMPONENT_PATH", test_format("%s/net_vendor.so", both), 1);
    struct weft_runtime *runtime = load_and_open(NULL);
    CHECK(find(runtime, "vendor", WEFT_MODULE_READY));
    CHECK(!find(runtime, "faulty", WEFT_MODULE_LOADED));
    weft_runtime_free(runtime);
}

TEST(loader, a_component_opens_by_itself_or_says_why_not)
{
    struct weft_instance *instance;

    REQUIRE_OK(weft_instance_open("net", "Socket", NULL, &instance));
    CHECK_HAS(instance->path, "/net_tcp.so");
    weft_instance_close(instance);
    REQUIRE_OK(weft_instance_open("coll", NULL, "{'coll': {'select': '^dda'}}", &instance));
    CHECK(strcmp(instance->component->name, "plan") == 0);
    CHECK(((const struct weft_coll_ops *)instance->ops)->plan);
    weft_instance_close(instance);

    CHECK_FAILS(weft_instance_open("nett", "tcp", NULL, &instance), WEFT_INVALID_ARGUMENT,
                "not a kind");
    CHECK_FAILS(weft_instance_open("net", "vendor", NULL, &instance), WEFT_INVALID_USAGE,
                "no net component \"vendor\"");
    setenv("WEFT_COMPONENT_PATH", fixture("newer"), 1);
    CHECK_FAILS(weft_instance_open("net", "vendor", "{'net': {'vendor': {'depth': 0}}}", &instance),
                WEFT_SYSTEM_ERROR, "no vendor card is fitted");
    CHECK(instance == NULL);
}
