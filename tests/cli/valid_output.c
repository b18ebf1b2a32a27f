/* Whatever bytes a name has, what is printed for programs is accepted by a strict parser. */
#include <unistd.h>

#include "harness/cluster.h"
#include "json_text.h"

/* Markup, a control character, a lone byte, a surrogate, U+FFFF and a character that is cut. */
#define NASTY "<&\"\\\x01\xff\xed\xb0\x80\xef\xbf\xbf\xe2\x82"

static const char *const parser =
    "import json, sys, xml.dom.minidom\n"
    "for name in sys.argv[1:]:\n"
    "    text = open(name, 'rb').read()\n"
    "    try:\n"
    "        if name.endswith('.json'):\n"
    "            json.loads(text.decode(), parse_constant=lambda word: 1 / 0)\n"
    "        elif name.endswith('.prom'):\n"
    "            assert 'weft_up{' in text.decode()\n"
    "        else:\n"
    "            xml.dom.minidom.parseString(text)\n"
    "    except Exception as error:\n"
    "        print(name, repr(error)[:100])\n";

static void expect_valid_files(size_t count)
{
    const char *files = test_format("%s/out", test_scratch_dir());
    struct command_result result =
        test_run("python3 %s %s/*", test_write("parse.py", parser), files);

    CHECKF(result.status == 0 && !*result.out, "%s%s", result.out, result.err);
    CHECKF(test_count(test_run("ls %s", files).out, "\n") == count, "%s",
           test_run("ls %s", files).out);
}

static void enter_output_directory(void)
{
    setenv("OUT", test_format("%s/out", test_scratch_dir()), 1);
    setenv("NASTY", NASTY, 1);
    REQUIRE(test_run("mkdir $OUT").status == 0);
}

static weft_comm *start_named(const char *name)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_unique_id id;
    weft_comm *comm;

    config.name = name;
    config.device = WEFT_DEVICE_HOST;
    REQUIRE_OK(weft_get_unique_id(&id));
    REQUIRE_OK(weft_comm_init_rank_config(&comm, 1, id, 0, &config));
    REQUIRE_OK(weft_barrier(comm, NULL));
    return comm;
}

TEST(valid_output, of_a_communicator_with_any_name)
{
    const char *records = test_format("%s/records", test_scratch_dir());
    const char *accents = "";

    enter_output_directory();
    setenv("WEFT_LOG_RECORDER", records, 1);
    setenv("WEFT_LOG_TIMELINE", test_format("%s/timeline.json", getenv("OUT")), 1);
    for (int i = 0; i < 40; i++)
        accents = test_format("%sé", accents);
    weft_comm *comms[] = { start_named(accents), start_named(NASTY) };
    json_object *facts = job_inspect(comms[0]);
    CHECK(strcmp(text_of(facts, "name"), accents + 2 * (size_t)(40 - 31)) == 0);
    json_object_put(facts);
    test_run("cd $OUT; touch \"%1$s/$NASTY.weftrec\"; $weft status --json >node.json; "
             "$weft status %2$d --json >process.json; $weft status %2$d --job --json >job.json; "
             "$weft status --prometheus >node.prom; "
             "$weft report %1$s --json --timeline trace.json >report.json",
             records, getpid());
    for (size_t i = 0; i < LENGTH(comms); i++)
        REQUIRE_OK(weft_comm_destroy(comms[i]));
    expect_valid_files(7);
}

TEST(valid_output, of_files_and_settings_with_any_name)
{
    enter_output_directory();
    test_run(
        "cp examples/machine.xml \"$OUT/../$NASTY\"; cd $OUT; export NCCL_HOSTID=$NASTY; "
        "$weft topo \"../$NASTY\" --json >topo.json; $weft topo \"../$NASTY\" --svg >topo.svg; "
        "NCCL_ALGO=$NASTY $weft info --json >info.json; "
        "$weft explain barrier --ranks 4 --nodes 2 --topo \"../$NASTY\" --json >explain.json");
    expect_valid_files(4);
}

TEST(valid_output, of_interfaces_with_any_name)
{
    enter_output_directory();
    cluster_create(2, 1);
    for (int host = 0; host < 2; host++)
        cluster_shell(host, "ip link set eth0 down; ip link set eth0 up name \"$NASTY\"");
    cluster_run(2, "cd $OUT; [ $RANK = 0 ] || cd ..\n"
                   "$weft perf links --json --svg links.svg >links.json || true");
    cluster_run(2, "cd $OUT; [ $RANK = 0 ] || cd ..\n"
                   "$weft perf net --json --counters --ms 20 -b 4K -e 4K >net.json");
    cluster_run(2, "cd $OUT; [ $RANK = 0 ] || cd ..\n"
                   "$weft perf barrier --json --counters --iters 2 >perf.json");
    cluster_shell(0, "cd $OUT; NCCL_TOPO_DUMP_FILE=dump.xml $weft topo --json >topo.json");
    expect_valid_files(6);
    CHECK(test_run("$weft topo $OUT/dump.xml").status == 0);
}

TEST(valid_output, no_file_is_left_half_written)
{
    enter_output_directory();
    setenv("WEFT_LOG_RECORDER", test_format("%s/records", test_scratch_dir()), 1);
    weft_comm *comm = start_named("job");
    for (int i = 0; i < 100; i++, weft_sleep(1e-3))
        REQUIRE_OK(weft_barrier(comm, NULL));
    REQUIRE_OK(weft_comm_destroy(comm));
    struct command_result result =
        test_run("(cd $OUT; trap '' XFSZ; ulimit -f 1; $weft report "
                 "$WEFT_LOG_RECORDER --timeline trace.json; ls) 2>&1 | cat");
    CHECK_HAS(result.out, "cannot write trace.json");
    CHECK(!*test_run("ls $OUT").out);
}
