/* On the machine itself, the GPUs' drivers say how they are joined. */
#include "topo/machines.h"

#define SETS(bits)                                                                                 \
    "cpuset='" bits "' complete_cpuset='" bits "' nodeset='" bits "' complete_nodeset='" bits "'"

static const char *socket_with_two_gpus(int number, const char *ids)
{
    const char *sets = test_format(SETS("%1$#x"), 1 << number);
    const char *gpus = "";

    for (int bus = 2 * number + 1; bus <= 2 * number + 2; bus++)
        gpus = test_format("%s<object type='PCIDev' gp_index='10%d' pci_busid='0000:%02x:00.0' "
                           "pci_type='0302 [%s] "
                           "[0000:0000] 00' pci_link_speed='31.5'/>",
                           gpus, bus, bus, ids);
    return test_format(
        "<object type='Package' os_index='%1$d' %2$s><info name='CPUVendor' value='GenuineIntel'/>"
        "<object type='NUMANode' os_index='%1$d' %2$s/><object type='PU' os_index='%1$d' %2$s/>"
        "<object type='Bridge' bridge_type='0-1' depth='0' "
        "bridge_pci='0000:[%3$02x-%4$02x]'>%5$s</object></object>",
        number, sets, 2 * number + 1, 2 * number + 2, gpus);
}

/* hwloc takes this file for the machine that it runs on. */
static const char *pose_with_distances(const char *ids, const char *distances)
{
    char *xml = (char *)test_format(
        "<?xml version='1.0'?>\n<topology version='2.0'><object type='Machine' os_index='0' " SETS(
            "0x3") " allowed_cpuset='0x3' allowed_nodeset='0x3'>%s%s</object>%s</topology>",
        socket_with_two_gpus(0, ids), socket_with_two_gpus(1, ids), distances);

    for (char *quote; (quote = strchr(xml, '\''));)
        *quote = '"';
    REQUIRE(test_run("ln -sf %s/tests/fixtures/nvml/libnvidia-ml.so %s/libnvidia-ml.so.1",
                     test_build_dir(), test_scratch_dir())
                .status == 0);
    return test_format(
        "HWLOC_COMPONENTS=xml,stop HWLOC_XMLFILE=%1$s HWLOC_FSROOT=%2$s LD_LIBRARY_PATH=%2$s",
        test_write("live.xml", xml), test_scratch_dir());
}

static const char *pose_as_machine(const char *ids)
{
    return pose_with_distances(ids, "");
}

static void expect(const char *environment, const char *paths, const char *p2p, const char *capable)
{
    const char *dump = test_format("%s/dump.xml", test_scratch_dir());

    for (int from_dump = 0; from_dump < 2; from_dump++) {
        json_object *gpu =
            item_of(json_of(from_dump ? test_format("$weft topo --json %s", dump)
                                      : test_format("%s NCCL_TOPO_DUMP_FILE=%s $weft topo --json",
                                                    environment, dump)),
                    "ranks", 0);
        CHECK_HAS(text_of(gpu, "gpu_path"), paths);
        CHECK_HAS(text_of(gpu, "p2p"), p2p);
        CHECK_HAS(text_of(gpu, "p2p_capable"), capable);
    }
}

TEST(topo_fabric, p2p_crosses_sockets_only_where_nvml_shows_a_link)
{
    const char *machine = pose_as_machine("10de:20b0");

    expect(test_format("%s NVML_DOUBLE=pcie", machine), "LOC PHB SYS SYS", "1 0 0 0", "1 1 1 1");
    expect(test_format("%s NVML_DOUBLE=bridges", machine), "LOC NVL SYS SYS", "1 1 0 0", "1 1 1 1");
    expect(test_format("%s NVML_DOUBLE=switch", machine), "LOC NVL NVL NVL", "1 1 1 1", "1 1 1 1");
    CHECK(!*test_run("%s NVML_DOUBLE=pcie $weft topo", machine).err);

    expect(machine, "LOC PHB SYS SYS", "1 0 0 0", "1 1 1 1");
    CHECK_HAS(test_run("%s $weft topo", machine).err, "set NCCL_P2P_LEVEL=SYS");
}

TEST(topo_fabric, a_pair_that_the_driver_refuses_is_not_capable_at_any_level)
{
    const char *machine = test_format("%s NVML_DOUBLE=refusing", pose_as_machine("10de:20b0"));

    setenv("NCCL_P2P_LEVEL", "SYS", 1);
    expect(machine, "LOC PHB SYS SYS", "1 1 1 0", "1 1 1 0");
    CHECK_HAS(test_run("$weft explain all_reduce --bytes 1M --ranks 4 --topo %s/dump.xml",
                       test_scratch_dir())
                  .out,
              "cannot access that of rank 3");
}

/* The kernel puts the topology under its device, which is called kfd like its class. */
static void write_kfd(const char *folder, const char *properties)
{
    REQUIRE(test_run("cd %s && at=sys/devices/virtual/kfd/kfd/topology/nodes/%s && "
                     "mkdir -p sys/class/kfd $at && printf '%s' >$at/properties && "
                     "ln -sfn ../../devices/virtual/kfd/kfd sys/class/kfd/kfd",
                     test_scratch_dir(), folder, properties)
                .status == 0);
}

/*
 * As kfd_crat.c fills it in. Node 0 is a CPU, with a PCIe link to each GPU. The GPUs on buses 1 to
 * 3 form a hive, in which every pair has an entry: 1 and 2 have four links, 2 and 3 have one, and 1
 * and 3 are two hops apart.
 */
static void pose_as_hive(void)
{
    static const int links[4][4] = { [1][2] = 4, [2][1] = 4, [2][3] = 1, [3][2] = 1 };

    write_kfd("0", "cpu_cores_count 2\nsimd_count 0\n");
    for (int from = 1; from <= 4; from++) {
        int entries = 1;
        write_kfd(test_format("%d/io_links/0", from),
                  test_format("type 2\nnode_from %d\nnode_to 0\nweight 20\n", from));
        for (int to = 1; from < 4 && to < 4; to++)
            if (to != from)
                write_kfd(test_format("%d/io_links/%d", from, entries++),
                          test_format("type 11\nnode_from %d\nnode_to %d\nweight %d\n"
                                      "min_bandwidth %d\nmax_bandwidth %d\n",
                                      from, to, links[from][to] ? 15 : 30,
                                      links[from][to] ? 50000 : 0, links[from][to] * 50000));
        write_kfd(test_format("%d", from),
                  test_format("simd_count 416\nio_links_count %d\nlocation_id %d\ndomain 0\n",
                              entries, from << 8));
    }
}

TEST(topo_fabric, xgmi_links_come_from_the_kernel_driver)
{
    const char *machine = pose_as_machine("1002:740c");

    expect(machine, "LOC PHB SYS SYS", "1 0 0 0", "1 1 1 1");
    pose_as_hive();
    expect(machine, "LOC XGMI XGMI SYS", "1 1 1 0", "1 1 1 1");
    CHECK(!*test_run("%s $weft topo", machine).err);

    const char *dump = test_read(test_format("%s/dump.xml", test_scratch_dir()));
    CHECK(test_count(dump, "<xgmi ") == 6 && test_count(dump, "count=\"4\"") == 2);
}

static const char *matrix_of_hive(const char *name, int kind, const char *values)
{
    return test_format("<distances2 type='PCIDev' nbobjs='3' kind='%d' name='%s' indexing='gp'>"
                       "<indexes length='12'>101 102 103 </indexes>"
                       "<u64values length='%zu'>%s</u64values></distances2>",
                       kind, name, strlen(values), values);
}

/* The same hive, as hwloc's topology-rsmi.c has it: 100 GB/s for every pair, whatever its links. */
TEST(topo_fabric, an_export_joins_a_whole_hive_and_on_the_machine_the_driver_counts_its_links)
{
    const char *machine = pose_with_distances(
        "1002:740c",
        test_format(
            "%s%s",
            matrix_of_hive("XGMIBandwidth", 9,
                           "1000000 100000 100000 100000 1000000 100000 100000 100000 1000000 "),
            matrix_of_hive("XGMIHops", 5, "0 1 2 1 0 1 2 1 0 ")));
    const char *dump = test_format("%s/dump.xml", test_scratch_dir());

    expect(machine, "LOC XGMI XGMI SYS", "1 1 1 0", "1 1 1 1");
    CHECK(test_count(test_read(dump), "count=\"2\"") == 4);
    pose_as_hive();
    expect(test_format("%s HWLOC_THISSYSTEM=1", machine), "LOC XGMI XGMI SYS", "1 1 1 0",
           "1 1 1 1");
    CHECK(test_count(test_read(dump), "count=\"4\"") == 2);
}
