/* Paths, and the choices that follow from them. */
#include <unistd.h>

#include "topo/machines.h"

static const char *chosen_nics(json_object *machine, size_t rank)
{
    return text_of(json_object_object_get(item_of(machine, "ranks", rank), "channels"),
                   text_of(machine, "policy"));
}

TEST(topo, each_form_of_the_policy_and_each_fallback)
{
    static const struct {
        const char *value, *policy, *second_gpu;
        bool warns;
    } cases[] = {
        { "", "AUTO", "nic2 nic3 nic2 nic3", false },
        { "auto", "AUTO", "nic2 nic3 nic2 nic3", false },
        { "All", "ALL", "nic2 nic3 nic0 nic1", false },
        { "MAX:1", "MAX:1", "nic2 nic2 nic2 nic2", false },
        { "max:3", "MAX:3", "nic2 nic3 nic0 nic2", false },
        { "max:2x", "MAX:2", "nic2 nic3 nic2 nic3", false },
        { "MAX:99", "MAX:99", "nic2 nic3 nic0 nic1", false },
        { "MAX:", "AUTO", "nic2 nic3 nic2 nic3", true },
        { "MAX:0", "AUTO", "nic2 nic3 nic2 nic3", true },
        { "MAX:-1", "AUTO", "nic2 nic3 nic2 nic3", true },
        { "every", "AUTO", "nic2 nic3 nic2 nic3", true },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *environment = test_format("NCCL_NETDEVS_POLICY='%s'", cases[i].value);
        json_object *machine = topo_of(environment, FOUR_NICS);
        const char *log = test_run("%s $weft topo", environment).err;
        CHECKF(strcmp(text_of(machine, "policy"), cases[i].policy) == 0 &&
                   strstr(chosen_nics(machine, 1), cases[i].second_gpu) ==
                       chosen_nics(machine, 1) &&
                   !!strstr(log, "NCCL_NETDEVS_POLICY") == cases[i].warns,
               "%s gives %s and %s; log: %s", environment, text_of(machine, "policy"),
               chosen_nics(machine, 1), log);
    }
    struct command_result strict = test_run("WEFT_TOPO_NETDEVS_POLICY=every $weft topo");
    CHECK(strict.status == 1);
    CHECK_HAS(strict.err, "topo.netdevs_policy must be");
}

TEST(topo, auto_gives_two_nics_where_they_outnumber_the_gpus)
{
    json_object *machine = topo_of("", FOUR_NICS);

    CHECK(length_of(item_of(machine, "ranks", 0), "uses") == 2);
    CHECK_HAS(chosen_nics(machine, 0), "nic0 nic1 nic0 nic1 nic0 nic1 nic0 nic1");
    CHECK(number_of(item_of(machine, "ranks", 0), "local_gpus") == 2);
}

#define BROADCOM(bus, subsystem, inside)                                                           \
    PCI(bus, "0x060400",                                                                           \
        "vendor='0x1000' device='0xc030' subsystem_vendor='0x1000' subsystem_device='" subsystem   \
        "'",                                                                                       \
        inside)
#define TWO_LEVELS(child)                                                                          \
    RCCL(AMD(0, BROADCOM(10, "0x0001",                                                             \
                         BROADCOM(20, child, GPU(21, 0, "")) BROADCOM(30, child, NIC(31, 0)))))
#define NVIDIA(bus, rank, links) GPU_OF(bus, rank, "sm='80' gdr='1'", links)
#define NVLINK_CHAIN                                                                               \
    NCCL(INTEL(0, SWITCH(10, NVIDIA(11, 0, NVLINK(21)) NIC(12, 0))                                 \
                      NVIDIA(21, 1, NVLINK(11) NVLINK(31)) NVIDIA(31, 2, NVLINK(21))))
#define NO_GDR RCCL(AMD(0, SWITCH(10, GPU(11, 0, "") NIC_OF(12, 0, "name='n' gdr='0'"))))
#define INTEL_PAIR RCCL(INTEL(0, GPU(11, 0, XGMI(12)) GPU(12, 1, XGMI(11)) GPU(13, 2, "")))

TEST(topo, paths_and_flags_follow_the_rules)
{
    static const struct {
        const char *name, *environment, *xml;
        size_t rank;
        const char *key, *wanted;
    } cases[] = {
        { "fabric and sockets", "", FOUR_NICS, 0, "gpu_path", "LOC XGMI SYS" },
        { "their bandwidths", "", FOUR_NICS, 0, "gpu_bw", "5000 48 16" },
        { "a port is slower than its slot", "", FOUR_NICS, 0, "nic_bw", "12.5 12.5 12.5 12.5" },
        { "P2P by default", "", FOUR_NICS, 0, "p2p", "1 1 1" },
        { "capable by default", "", FOUR_NICS, 0, "p2p_capable", "1 1 1" },
        { "LOC", "NCCL_P2P_LEVEL=LOC", FOUR_NICS, 0, "p2p", "1 0 0" },
        { "LOC, capable", "NCCL_P2P_LEVEL=LOC", FOUR_NICS, 0, "p2p_capable", "1 1 1" },
        { "0", "NCCL_P2P_LEVEL=0", FOUR_NICS, 0, "p2p", "1 0 0" },
        { "0, capable", "NCCL_P2P_LEVEL=0", FOUR_NICS, 0, "p2p_capable", "1 1 1" },
        { "disable", "NCCL_P2P_DISABLE=1 NCCL_P2P_LEVEL=SYS", FOUR_NICS, 0, "p2p", "1 0 0" },
        { "disable, capable", "NCCL_P2P_DISABLE=1", FOUR_NICS, 0, "p2p_capable", "1 1 1" },
        { "a refused pair goes by the CPU", "NCCL_P2P_DISABLE=1", FOUR_NICS, 0, "gpu_path",
          "LOC PHB SYS" },
        { "legacy 3 is PHB", "NCCL_P2P_LEVEL=3", FOUR_NICS, 0, "p2p", "1 1 0" },
        { "Intel stops at PXB", "", INTEL_PAIR, 0, "p2p", "1 1 0" },
        { "the user wins on Intel", "NCCL_P2P_DISABLE=1", INTEL_PAIR, 0, "p2p", "1 0 0" },
        { "also to widen it", "NCCL_P2P_LEVEL=SYS", INTEL_PAIR, 0, "p2p", "1 1 1" },
        { "GDR on a switch", "", FOUR_NICS, 0, "gdr", "1 1 1 1" },
        { "no GDR across sockets", "", FOUR_NICS, 2, "gdr", "0 0 0 0" },
        { "unless allowed", "NCCL_NET_GDR_LEVEL=SYS", FOUR_NICS, 2, "gdr", "1 1 1 1" },
        { "no sending", "NCCL_NET_GDR_READ=0", FOUR_NICS, 0, "gdr_send", "0 0 0 0" },
        { "without GDR, by the CPU", "", NO_GDR, 0, "nic_path", "PHB" },
        { "Broadcom is one switch", "", TWO_LEVELS("0x1001"), 0, "nic_path", "PIX" },
        { "others are not", "", TWO_LEVELS("0x2001"), 0, "nic_path", "PXB" },
        { "NVLink through a GPU", "", NVLINK_CHAIN, 0, "gpu_path", "LOC NVL NVB" },
        { "PXN is off", "", NVLINK_CHAIN, 1, "nic_path", "PHB" },
        { "PXN on request", "NCCL_PXN_DISABLE=0", NVLINK_CHAIN, 1, "nic_path", "PXN" },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        json_object *machine = topo_of(cases[i].environment, cases[i].xml);
        const char *got = text_of(item_of(machine, "ranks", cases[i].rank), cases[i].key);
        CHECKF(strcmp(got, cases[i].wanted) == 0, "%s: %s is \"%s\", not \"%s\"", cases[i].name,
               cases[i].key, got, cases[i].wanted);
    }
}

static void compare_with_reference(const char *file, json_object *wanted, json_object *got)
{
    CHECKF(strcmp(text_of(wanted, "nics"), text_of(got, "nics")) == 0, "%s: nics", file);
    CHECK(length_of(wanted, "ranks") == length_of(got, "ranks"));
    for (size_t rank = 0; rank < length_of(wanted, "ranks"); rank++) {
        json_object_object_foreach(item_of(wanted, "ranks", rank), key, value) {
            json_object *ours = json_object_object_get(item_of(got, "ranks", rank), key);
            CHECKF(json_object_equal(value, ours), "%s, rank %zu, %s: %s, not %s", file, rank, key,
                   json_object_get_string(ours), json_object_get_string(value));
        }
    }
}

#define SAMPLES "../shared/topologies"

static void real_machines(const void *unused)
{
    json_object *reference = json_object_from_file(SAMPLES "/expected.json");

    (void)unused;
    REQUIRE(reference);
    json_object_object_foreach(json_object_object_get(reference, "files"), file, wanted)
        compare_with_reference(file, wanted,
                               json_of(test_format("$weft topo --json " SAMPLES "/rccl/%s", file)));
    json_object_put(reference);

    struct command_result others =
        test_run("for file in " SAMPLES "/nccl/*.xml " SAMPLES "/hwloc/*.xml; do "
                 "$weft topo $file | grep -q 'GPU 0\\|The file is partial' || echo $file; done");
    CHECKF(!*others.out, "neither loaded nor explained: %s", others.out);
}

/* Files of real machines, with RCCL's answers for them, are no part of the project. */
__attribute__((constructor)) static void add_real_machines(void)
{
    if (access(SAMPLES, R_OK) == 0)
        test_add("topo", "real_machines_get_the_reference_answers", real_machines, NULL);
}
