#include "harness/harness.h"
#include "loader/runtime.h"

#include <weft/inspect.h>

static void expect(const char *settings, const char *key, const char *value,
                   enum weft_origin origin, const char *place)
{
    struct weft_runtime *runtime;

    REQUIRE_OK(weft_runtime_load(settings, &runtime));
    const struct weft_setting *setting = weft_settings_find(&runtime->settings, key);
    REQUIRE(setting);
    CHECKF(strcmp(setting->text, value) == 0 && setting->origin == origin,
           "%s is %s from %s, not %s", key, setting->text, weft_setting_place(setting), value);
    CHECK_HAS(weft_setting_place(setting), place);
    weft_runtime_free(runtime);
}

TEST(config, each_origin_wins_over_the_one_before)
{
    expect(NULL, "host_id", "", WEFT_ORIGIN_DEFAULT, "default");
    setenv("WEFT_CONFIG", test_write("a.json", "{\n\n\"host_id\": \"file\"}"), 1);
    expect(NULL, "host_id", "file", WEFT_ORIGIN_FILE, "a.json:3");
    setenv("NCCL_HOSTID", "alias", 1);
    expect(NULL, "host_id", "alias", WEFT_ORIGIN_ALIAS, "NCCL_HOSTID");
    setenv("WEFT_HOST_ID", "variable", 1);
    expect(NULL, "host_id", "variable", WEFT_ORIGIN_ENVIRONMENT, "WEFT_HOST_ID");
    expect("{'host_id': 'call'}", "host_id", "call", WEFT_ORIGIN_API, "weft_config.settings");
}

TEST(config, values_are_read_whole_or_refused)
{
    static const struct weft_param size = { .type = WEFT_PARAM_SIZE };
    static const struct weft_param small = { .type = WEFT_PARAM_INT, .min = -1, .max = 16 };
    static const struct weft_param flag = { .type = WEFT_PARAM_BOOL };
    static const struct {
        const struct weft_param *param;
        const char *text;
        bool valid;
        uint64_t bits;
    } rows[] = {
        { &size, "4K", true, 4096 },
        { &size, "3MiB", true, 3 << 20 },
        { &size, "4 MiB", true, 4 << 20 },
        { &size, " 4 mi ", true, 4 << 20 },
        { &size, "1.5M", true, 3 << 19 },
        { &size, "8g", true, 8ULL << 30 },
        { &size, "010", true, 10 },
        { &size, "1e3 bytes", true, 1000 },
        { &size, "9007199254740993", true, 9007199254740993 },
        { &size, "Unlimited", true, UINT64_MAX },
        { &size, "0x10", false, 0 },
        { &size, "auto", false, 0 },
        { &size, "4Kx", false, 0 },
        { &size, "4MB", false, 0 },
        { &size, "1,5M", false, 0 },
        { &size, "1.5", false, 0 },
        { &size, "-1", false, 0 },
        { &size, "inf", false, 0 },
        { &size, "17179869184G", false, 0 },
        { &size, "99999999999999999999", false, 0 },
        { &small, "-1", true, UINT64_MAX },
        { &small, "8.0", true, 8 },
        { &small, "8.5", false, 0 },
        { &small, "17", false, 0 },
        { &small, "", false, 0 },
        { &flag, "On", true, 1 },
        { &flag, "0", true, 0 },
        { &flag, "2", false, 0 },
    };

    for (size_t i = 0; i < LENGTH(rows); i++) {
        union weft_value value;
        bool valid = weft_value_parse(rows[i].param, rows[i].text, &value);
        CHECKF(valid == rows[i].valid && (!valid || value.size == rows[i].bits),
               "\"%s\" in row %zu", rows[i].text, i);
    }
}

TEST(config, a_faulty_file_is_refused_with_its_line_and_remedy)
{
    static const struct {
        const char *text, *message;
    } rows[] = {
        { "{\"net\": {\"tcp\":\n{\"priorty\": 1}}}",
          "f.json:2: unknown key \"net.tcp.priorty\"; the nearest valid name is "
          "\"net.tcp.priority\"" },
        { "{\"nett\": {}}", "nearest valid name is \"net\"" },
        { "{\"net\": {\"selct\": []}}", "nearest valid name is \"net.select\"" },
        { "{\"coll\": {\"dda\": {\"limits\": {\"gfx90a\": {\"altoall\": 1}}}}}",
          "\"coll.dda.limits.gfx90a.alltoall\"" },
        { "{\"engine\": {\"lanes\": \"four\"}}",
          "f.json:1: engine.lanes must be an integer from 1 to 16, not \"four\"" },
        { "{\"engine\": {\"lanes\": 17}}", "from 1 to 16" },
        { "{\"engine\": {\"lanes\": 1.5}}", "must be an integer" },
        { "{\"engine\": {\"lanes\": null}}", "not null" },
        { "{\"engine\": {\"lanes\": {}}}", "must be an integer" },
        { "{\"engine\": 3}", "engine must be an object" },
        { "{\"wait\": {\"timeout\": NaN}}", "must be a number" },
        { "{\"log\": {\"level\": \"loud\"}}", "one of none,error,warn" },
        { "{\"net\": {\"select\": [1]}}", "a list of strings" },
        { "{\"host_id\": \"a\\u0000b\"}", "must be text" },
        { "{\"coll\": {\"dda\": {\"threshold\": 99999999999999999999}}}", "must be a size" },
        { "{\"coll\": {\"dda\": {\"limits\": {\"host\": 4}}}}", "must be an object" },
        { "{\"net\": {},\n/* \"x\": */\n\"net\": {}}",
          "f.json:3: \"net\" is already given on line 1" },
        { "{\"net\": {}, \"n\\u0065t\": {}}", "\"net\" is already given on line 1" },
        { "{\"wait\": {\"timeout\": {\"a\": [{\"b\": 1}]}}}", "not {\"a\":[{\"b\":1}]}" },
        { "{\"host_id\": \"\\\"a\\\": [\",\n\"7 8 a\"\n: 1}", "f.json:2: unknown key \"7 8 a\"" },
        { "{\"net\": {}, \"Net\": {}}", "already given" },
        { "{\"net.tcp.priority\": 1}", "has a dot" },
        { "{\n\"net\": {}\n\"log\": {}}", "f.json:3: not valid JSON" },
        { "{\"net\": {", "f.json:1: not valid JSON" },
        { "", "f.json:1: there are no settings" },
        { "{}\n{}", "f.json:2: text follows the last brace" },
        { "[]", "must be an object" },
        { "{\"version\": 2}", "this Weft reads format 1" },
        { "{\"a\":[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]}", "limit of 16 levels" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECK_FAILS(weft_check_config(test_write("f.json", rows[i].text)), WEFT_INVALID_USAGE,
                    rows[i].message);
}

TEST(config, what_is_not_a_small_text_file_is_refused)
{
    const char *scratch = test_scratch_dir();

    test_run("cd %s; printf '\\377\\376{\\0}\\0' > wide; yes ' ' | head -c 1048577 > big; "
             "(echo '{'; seq -f '\"k%%g\": 1,' 5000; echo '}') > many",
             scratch);
    CHECK_FAILS(weft_check_config(test_format("%s/wide", scratch)), WEFT_INVALID_USAGE, "UTF-16");
    CHECK_FAILS(weft_check_config(test_format("%s/big", scratch)), WEFT_INVALID_USAGE, "1 MiB");
    CHECK_FAILS(weft_check_config(test_format("%s/many", scratch)), WEFT_INVALID_USAGE,
                "4096 keys");
    CHECK_FAILS(weft_check_config("/dev/zero"), WEFT_INVALID_USAGE, "NUL bytes");
    CHECK_FAILS(weft_check_config(scratch), WEFT_INVALID_USAGE, "Is a directory");
    CHECK_FAILS(weft_check_config(test_format("%s/absent", scratch)), WEFT_INVALID_USAGE,
                "No such file");
}

TEST(config, files_as_people_save_them_read_like_clean_ones)
{
    static const char *const texts[] = {
        "\xef\xbb\xbf{\n\"engine\": {\"lanes\": 7}}",
        "{\r\n\"engine\": {\"lanes\": 7}\r\n}\r\n",
        "// a \"note\": {\n{\"engine\": /* : } */ {\"lanes\": 7}} // and no newline",
        "{\"$schema\": \"x\", \"version\": 1,\n\t\"engine\": {\"lanes\": 7,},}\n\n/* end */\n",
        "{\"Version\": 1.0,\n\"Engine\": {\"LANES\": \"7\"}}",
        "{ // caf\xe9, in Latin-1\n\"engine\": {\"lanes\": 7}}",
    };

    for (size_t i = 0; i < LENGTH(texts); i++) {
        setenv("WEFT_CONFIG", test_write("f.json", texts[i]), 1);
        expect(NULL, "engine.lanes", "7", WEFT_ORIGIN_FILE, "f.json:2");
    }
}

TEST(config, settings_for_an_absent_component_only_warn)
{
    expect("{'net': {'warp': {'priority': 90, 'more': {'x': 1}}, 'tcp': {'priority': 3}}}",
           "net.tcp.priority", "3", WEFT_ORIGIN_API, "");
    CHECK_HAS(test_log(), "this machine has no component \"net.warp\"");
}

TEST(config, own_variables_are_strict_and_aliases_fall_back)
{
    struct weft_runtime *runtime;

    setenv("WEFT_ENGINE_LANE", "2", 1);
    setenv("RCCL_DDA_THRESHOLD", "lots\nforged line", 1);
    expect(NULL, "coll.dda.threshold", "64M", WEFT_ORIGIN_DEFAULT, "");
    CHECK_HAS(test_log(), "WEFT_ENGINE_LANE is not a setting");
    CHECK_HAS(test_log(), "nearest valid name is WEFT_ENGINE_LANES");
    CHECK_HAS(test_log(), "not \"lots\\x0aforged line\"; ignoring it");

    setenv("WEFT_COLL_DDA_THRESHOLD", "lots", 1);
    CHECK_FAILS(weft_runtime_load(NULL, &runtime), WEFT_INVALID_USAGE,
                "WEFT_COLL_DDA_THRESHOLD: coll.dda.threshold must be a size");
}

TEST(config, rows_are_edited_cell_by_cell_and_added)
{
    const char *edit = "{'coll': {'dda': {'limits': {'gfx942': {'alltoall': '1M'}}}}}";

    expect(edit, "coll.dda.limits.gfx942.alltoall", "1M", WEFT_ORIGIN_API, "");
    expect(edit, "coll.dda.limits.gfx942.allreduce", "8M", WEFT_ORIGIN_DEFAULT, "");
    setenv("WEFT_COLL_DDA_LIMITS", "{\"gfx90a\": {\"allgather\": \"2M\"}}", 1);
    setenv("WEFT_COLL_DDA_LIMITS_HOST_OTHERS", "5", 1);
    expect(NULL, "coll.dda.limits.gfx90a.allgather", "2M", WEFT_ORIGIN_ENVIRONMENT, "LIMITS");
    expect(NULL, "coll.dda.limits.host.others", "5", WEFT_ORIGIN_ENVIRONMENT, "OTHERS");
    CHECK(strcmp(test_log(), "") == 0);
}

TEST(config, nccl_debug_and_its_file_direct_the_log)
{
    struct command_result result =
        test_run("NCCL_DEBUG=INFO NCCL_DEBUG_FILE=%s/log-%%h-%%p $weft perf barrier -n 2 && "
                 "cat %s/log-$(uname -n)-[0-9]*",
                 test_scratch_dir(), test_scratch_dir());

    CHECK(result.status == 0 && !*result.err);
    CHECK_HAS(result.out, "rank 0 of 2 is ready");
    CHECK_HAS(result.out, "rank 1 of 2 is ready");
}

TEST(config, interfaces_are_chosen_as_nccl_chooses_them)
{
    static const struct {
        const char *filter;
        bool allows_loopback;
    } rows[] = { { "lo", true },  { "l", true },    { "=lo", true },   { "zz,lo", true },
                 { "=l", false }, { "^lo", false }, { "^=lo", false }, { "zz", false } };
    struct weft_interface found[WEFT_MAX_INTERFACES];
    int count;

    for (size_t i = 0; i < LENGTH(rows); i++) {
        bool any = weft_list_interfaces(rows[i].filter, AF_UNSPEC, found, &count) == WEFT_OK;
        CHECKF((any && strcmp(found[0].name, "lo") == 0) == rows[i].allows_loopback, "%s",
               rows[i].filter);
    }
    unsetenv("WEFT_SOCKET_IFNAME");
    CHECK_HAS(test_run("NCCL_SOCKET_IFNAME=zz $weft perf barrier").err,
              "\"zz\", which allows none of the interfaces that are up:");
}
