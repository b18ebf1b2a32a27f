/*
 * Files of release 0.1.0 (commit 54d3917) open whole. stored-0.1.0 has its profiles, a file with
 * each of its keys, what its `weft tune` wrote, a topology dump, and the records of a job on x86-64
 * of which a rank was killed. as-read.json is what that release itself read from each.
 */
#include <math.h>
#include <weft/inspect.h>

#include "topo/machines.h"

#define STORED "tests/config/stored-0.1.0"

static json_object *as_read_then(const char *name)
{
    return json_object_object_get(json_of("gzip -dc " STORED "/as-read.json.gz"), name);
}

/* Objects may have gained members since. */
static void expect_all_of(json_object *then, json_object *now, const char *place)
{
    if (json_object_is_type(then, json_type_object)) {
        json_object_object_foreach(then, key, member)
            expect_all_of(member, json_object_object_get(now, key),
                          test_format("%s.%s", place, key));
    } else if (json_object_is_type(then, json_type_array) &&
               json_object_is_type(now, json_type_array) &&
               json_object_array_length(then) == json_object_array_length(now)) {
        for (size_t i = 0; i < json_object_array_length(then); i++)
            expect_all_of(json_object_array_get_idx(then, i), json_object_array_get_idx(now, i),
                          test_format("%s[%zu]", place, i));
    } else if (json_object_is_type(then, json_type_double)) {
        /* That release cut a number after six decimals, where this one rounds it. */
        CHECKF(fabs(json_object_get_double(then) - json_object_get_double(now)) < 1.5e-6,
               "%s was %s, and is %s", place, json_object_to_json_string(then),
               json_object_to_json_string(now));
    } else {
        CHECKF(json_object_equal(then, now), "%s was %s, and is %s", place,
               json_object_to_json_string(then), json_object_to_json_string(now));
    }
}

TEST(stored, configuration_and_tuning_give_each_key_its_value)
{
    static const char *const files[] = { "every-key", "tuned",     "infiniband", "laptop",
                                         "mi300x",    "roce-cast", "tcp" };

    if (test_run("$weft info | grep -cE '^(accel +(cuda|hip)|net +ib|topo) '").out[0] != '4')
        test_skip("this build lacks components that those files set up");
    for (size_t i = 0; i < LENGTH(files); i++) {
        const char *path = test_format(STORED "/%s.json", files[i]);
        json_object *info =
            json_tokener_parse(test_run("env -i WEFT_CONFIG=%s $weft info --json", path).out);
        json_object *now = json_object_new_object();
        json_object *each;

        for (size_t p = 0; (each = item_of(info, "parameters", p)); p++)
            if (strcmp(text_of(each, "origin"), "file") == 0)
                json_object_object_add(now, text_of(each, "key"),
                                       json_object_get(json_object_object_get(each, "value")));
        CHECK(json_object_object_length(now) > 0);
        expect_all_of(as_read_then(files[i]), now, files[i]);
        CHECKF(weft_check_config(path) == WEFT_OK, "%s", weft_get_last_error(NULL));
        json_object_put(now);
        json_object_put(info);
    }
    CHECK_HAS(test_run("WEFT_COLL_PLAN_PRIORITY=99 WEFT_CONFIG=" STORED "/tuned.json "
                       "$weft explain all_reduce --ranks 2 --bytes 64 --host | grep uses")
                  .out,
              " by tuning.all_reduce_2x1_64");
}

TEST(stored, a_topology_dump_gives_the_same_decisions)
{
    expect_all_of(as_read_then("dump"), json_of("cd " STORED " && $weft topo dump.xml --json"),
                  "dump");
}

TEST(stored, flight_records_give_the_same_report)
{
    const char *directory = test_scratch_dir();

    REQUIRE(
        test_run("cp " STORED "/*.weftrec.gz %s && gunzip %s/*.gz", directory, directory).status ==
        0);
    expect_all_of(as_read_then("records"),
                  json_of(test_format("$weft report %s --json", directory)), "records");
}
