/* Comments as sites write them, in each kind of file that Weft reads. */
#include "harness/job.h"
#include "json_text.h"
#include "topo/machines.h"

TEST(comments, a_topology_file_may_have_any_that_nccl_passes_over)
{
    static const char *const comments[] = {
        "<!-- ---- node 1 ---- -->",
        "<!------------------->",
        "<!-- r\xe9vis\xe9 par Andr\xe9 -->",
        "<!-- dumped with --verbose\n <gpu dev='9'/> & <!-- more -->",
        "<!--\x1b[1m\x0c-->",
    };
    const char *clean = test_read(machine_file("mi300x"));
    const char *cpu = strstr(clean, "<cpu");
    json_object *wanted = json_of(test_format("$weft topo --json %s", machine_file("mi300x")));

    for (size_t i = 0; i < LENGTH(comments); i++) {
        const char *text = test_format("%s\n%.*s%s%s%s", comments[i], (int)(cpu - clean), clean,
                                       comments[i], cpu, comments[i]);
        struct command_result result = test_run("$weft topo --json %s", test_write("a.xml", text));
        json_object *got = json_tokener_parse(result.out);
        CHECKF(!*result.err && json_object_equal(json_object_object_get(wanted, "ranks"),
                                                 json_object_object_get(got, "ranks")),
               "row %zu: %s", i, result.err);
        json_object_put(got);
    }
    CHECK_HAS(test_run("$weft topo %s", test_write("b.xml", "<system version='1'>\n<!-- a ->")).err,
              "b.xml:2: this comment never ends");
    CHECK_HAS(test_run("$weft topo %s", test_write("c.xml", "<!-- a\n--\n-->\n<html/>")).err,
              "c.xml:4: the root is");
}

TEST(comments, one_after_a_value_in_nccl_conf_is_named)
{
    static const char *const lines[] = { "NCCL_IB_HCA=mlx5_0 # fast", "NCCL_IB_HCA=mlx5_0\t# fast",
                                         "NCCL_IB_HCA=mlx5_0# fast" };

    for (size_t i = 0; i < LENGTH(lines); i++) {
        const char *text = test_format("# ---- caf\xe9, a=b ----\n%s\n", lines[i]);
        const char *log = test_run("NCCL_CONF_FILE=%s $weft info", test_write("a.conf", text)).err;
        CHECK_HAS(log, "a.conf:2: the comment \"# fast\" is part of the value");
        CHECK(!strstr(log, "a.conf:1"));
    }
}

TEST(comments, json_settings_read_the_same_with_any_or_name_the_bad_one)
{
    static const struct {
        const char *text, *answer;
    } rows[] = {
        { "/**** site ****/\n{\"host_id\": \"a//b\"}", "a.json:2" },
        { "{ /** one **/ \"host_id\": \"a//b\", /* two */ \"wait\": {} }", "a.json:1" },
        { "// caf\xe9's\r{\r\"host_id\": \"a//b\" // x\r}\r", "a.json:3" },
        { "{\n# mine\n}", "a.json:2: a comment starts with //" },
        { "{\n/* mine\n}", "a.json:2: this comment never ends" },
        { "// mine\n", "there are no settings" },
    };

    for (size_t i = 0; i < LENGTH(rows); i++) {
        struct command_result result = test_run("WEFT_CONFIG=%s $weft info | grep ^host_id",
                                                test_write("a.json", rows[i].text));
        CHECK_HAS(strstr(rows[i].text, "a//b") ? strstr(result.out, "\"a//b\"") : result.err,
                  rows[i].answer);
    }
}
