/* Reading, merging and writing topology files. */
#include <expat.h>

#include "topo/machines.h"

static const char *repeat(const char *text, int times)
{
    size_t length = strlen(text);
    char *all = test_shared(length * times + 1);

    for (int i = 0; i < times; i++)
        memcpy(all + i * length, text, length + 1);
    return all;
}

TEST(topo_files, a_bad_file_is_refused_with_name_line_and_cause)
{
    const struct {
        const char *xml, *line, *cause;
    } cases[] = {
        { "", ":1", "empty" },
        { "<system version='2'>\n<cpu numaid='0'>\n<pci bus", ":3", "truncated" },
        { "<system version='2'>\n<cpu numaid='0'>\n</system>", ":3", "<cpu> of line 2" },
        { RCCL(GPU(11, 0, "")), ":2", "belongs in <cpu> or <pci>" },
        { "<system version=2/>", ":1", "correct the XML there" },
        { "<system version=\u201c2\u201d/>", ":1", "plain quotes" },
        { RCCL(AMD(0, NIC_OF(11, 0, "speed='100.000'"))), ":4", "speed of <net>" },
        { RCCL(""), ":1", "holds no <cpu>" },
        { "<html/>", ":1", "the root is <html>" },
        { "<system version='3'/>", ":1", "from 1 to 2" },
        { RCCL(AMD(0, "<pci busid='left'/>")), ":3", "bus id" },
        { RCCL(AMD(0, NIC_OF(11, 0, "speed='fast'"))), ":4", "speed of <net>" },
        { RCCL(AMD(0, GPU(11, 0, "") GPU(12, 0, ""))), ":7", "rank" },
        { test_format("<system version='2'>%s", repeat("<a>", 100)), ":1", "64 deep" },
        { repeat("                ", (1 << 20) + 1), "", "larger than 16 MiB" },
        { "<topology version='2.0'><object type='Machine'/></topology>", ":1", "lstopo" },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct command_result result =
            test_run("$weft topo %s", test_write("bad.xml", cases[i].xml));
        CHECKF(result.status == 1 && !*result.out, "case %zu was accepted", i);
        CHECK_HAS(result.err, test_format("bad.xml%s", cases[i].line));
        CHECK_HAS(result.err, cases[i].cause);
    }
    CHECK_HAS(test_run("$weft topo /no/such.xml").err, "/no/such.xml");
}

TEST(topo_files, a_file_as_editors_save_it_reads_like_a_clean_one)
{
    static const char *const changes[] = {
        "sed 's/$/\\r/'",
        "sed '1s/^/\\xef\\xbb\\xbf/'",
        "sed '1s/^/<?xml version=\"1.0\"?>\\n<!-- made by hand -->/; s/^<p/\\t<p/'",
        "iconv -t UTF-16",
        "sed 's|16 GT/s|16GT/s|'",
        "sed 's|16 GT/s|16,0 gt/s PCIe|; s/width=.16./width=\"x16\"/'",
        "sed 's/width=.16./width=\"016\"/; s/100000/100000.0/; s/link_speed/Link-Speed/'",
        "sed 's/gpu/GPU/g; s/gfx/GFX/; s/AuthenticAMD/authenticamd/'",
        "sed 's/class=\\(.\\)0x/class=\\1/g'",
        "sed 's/<nic>/<nic colour=\"red\"><fan><net dev=\"9\"\\/><\\/fan>/'",
    };
    json_object *clean = topo_of("", FOUR_NICS);

    for (size_t i = 0; i < LENGTH(changes); i++) {
        json_object *changed =
            json_of(test_format("cd %s; %s <machine.xml >saved.xml; $weft topo --json saved.xml",
                                test_scratch_dir(), changes[i]));
        CHECKF(json_object_equal(json_object_object_get(clean, "ranks"),
                                 json_object_object_get(changed, "ranks")),
               "%s", changes[i]);
    }
}

TEST(topo_files, what_is_not_understood_is_named)
{
    struct command_result result =
        test_run("sed 's/32.0 GT/33 GT/; s/link_width/link_widht/; s/xgmi/xgmy/' %s >%s/a.xml; "
                 "$weft topo %s/a.xml",
                 machine_file("mi300x"), test_scratch_dir(), test_scratch_dir());

    CHECK_HAS(result.err, "a.xml:4: link_speed \"33 GT/s PCIe\" is no speed");
    CHECK_HAS(result.err, "\"link_widht\" is unknown");
    CHECK_HAS(result.err, "\"xgmy\" is unknown");
    result = test_run("$weft topo %s/tests/source/examples/machine.xml", test_build_dir());
    CHECK(result.status == 0 && !*result.err);
}

TEST(topo_files, a_dump_reads_back_to_the_same_answers)
{
    static const char *const parts[] = { "nics", "ranks", "numa_nodes", "nodes", "links" };
    const char *dump = test_format("%s/dump.xml", test_scratch_dir());
    const char *sources[] = { test_write("machine.xml", FOUR_NICS), "" };

    for (size_t i = 0; i < LENGTH(sources); i++) {
        json_object *first =
            json_of(test_format("NCCL_TOPO_DUMP_FILE=%s $weft topo --json %s", dump, sources[i]));
        json_object *second = json_of(test_format("$weft topo --json %s", dump));
        for (size_t part = 0; part < LENGTH(parts); part++)
            CHECKF(json_object_equal(json_object_object_get(first, parts[part]),
                                     json_object_object_get(second, parts[part])),
                   "%s of \"%s\"", parts[part], sources[i]);
    }
    CHECK(
        test_run("rm %s; NCCL_TOPO_DUMP_FILE=%s $weft perf barrier && test -s %s", dump, dump, dump)
            .status == 0);
}

TEST(topo_files, a_partial_file_is_completed_from_this_machine)
{
    const char *path =
        test_write("partial.xml", NCCL("<cpu numaid='0'><pci busid='ffff:ff:01.0'/>"
                                       "<nic><net name='lo' speed='400000'/></nic></cpu>"));
    json_object *alone = json_of(test_format("$weft topo --json %s", path));
    json_object *merged = json_of(test_format("NCCL_TOPO_FILE=%s $weft topo --json", path));

    CHECK_HAS(json_object_get_string(item_of(alone, "notes", 0)), "partial: a <cpu> has no arch");
    CHECK_HAS(json_object_get_string(item_of(merged, "notes", 0)), "merged with this machine");
    CHECK_HAS(text_of(merged, "nics"), "lo");
    CHECK(strcmp(text_of(item_of(merged, "numa_nodes", 0), "nic_bw"), "50") == 0);
    CHECK(*text_of(item_of(merged, "nodes", 0), "model"));
}

#define SETS "cpuset='0x1' complete_cpuset='0x1' nodeset='0x1' complete_nodeset='0x1'"
#define DEVICE(bus, class, inside)                                                                 \
    "<object type='Bridge' bridge_type='1-1' depth='1' bridge_pci='0000:[" #bus "-" #bus "]' "     \
    "pci_busid='0000:00:" #bus ".0' pci_type='0604 [8086:0001] [0000:0000] 00' "                   \
    "pci_link_speed='31.507692'><object type='PCIDev' pci_busid='0000:" #bus ":00.0' "             \
    "pci_type='" class " [0000:0000] 00' pci_link_speed='31.507692'>" inside "</object></object>"

TEST(topo_files, an_hwloc_export_gives_its_gpus_and_nics)
{
    char xml[] =
        "<?xml version='1.0'?>\n<topology version='2.0'><object type='Machine' os_index='0' " SETS
        " allowed_cpuset='0x1' allowed_nodeset='0x1'>"
        "<object type='NUMANode' os_index='0' " SETS "/><object type='PU' os_index='0' " SETS "/>"
        "<object type='Bridge' bridge_type='0-1' depth='0' bridge_pci='0000:[00-02]'>" DEVICE(
            01, "0302 [10de:2330]",
            "<object type='OSDev' name='cuda0' subtype='CUDA' osdev_type='5'/>")
            DEVICE(02, "0207 [15b3:1021]",
                   "<object type='OSDev' name='mlx5_0' osdev_type='3'/>") "</object></object></"
                                                                          "topology>";

    for (char *quote; (quote = strchr(xml, '\''));)
        *quote = '"'; /* as lstopo writes them, and as hwloc without libxml2 needs them */
    json_object *machine = topo_of("", xml);
    CHECK(strcmp(text_of(machine, "nics"), "mlx5_0") == 0);
    REQUIRE(length_of(machine, "ranks") == 1);
    CHECK(strcmp(text_of(item_of(machine, "ranks", 0), "nic_path"), "PHB") == 0);
    CHECK(strcmp(text_of(item_of(machine, "ranks", 0), "nic_bw"), "24") == 0);
}

static void count_scripts(void *count, const char *name, const char **attributes)
{
    (void)attributes;
    *(int *)count += strcmp(name, "script") == 0;
}

TEST(topo_files, names_stay_text_in_json_svg_and_the_terminal)
{
    json_object *machine = topo_of(
        "", RCCL(AMD(0, GPU(11, 0, "") NIC_OF(12, 0, "name='&lt;script/&gt;&amp;&quot;&#10;x'"))));
    const char *svg = test_run("$weft topo --svg %s/machine.xml", test_scratch_dir()).out;
    XML_Parser parser = XML_ParserCreate(NULL);
    int scripts = 0;

    CHECK_HAS(text_of(machine, "nics"), "<script/>&\"");
    XML_SetUserData(parser, &scripts);
    XML_SetStartElementHandler(parser, count_scripts);
    CHECK(XML_Parse(parser, svg, (int)strlen(svg), XML_TRUE) == XML_STATUS_OK && scripts == 0);
    XML_ParserFree(parser);
    CHECK_HAS(svg, "GPU 0 to &#60;script/&#62;");
    CHECK_HAS(test_run("$weft topo %s/machine.xml", test_scratch_dir()).out, "&\"\\x0ax");
}
