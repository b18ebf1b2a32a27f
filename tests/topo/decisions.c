/* Paths, and the choices that follow from them. */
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
        { " auto ", "AUTO", "nic2 nic3 nic2 nic3", false },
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

/* The answers were worked out from RCCL's and NCCL's rules, not taken from the component. */
TEST(topo, whole_machines_get_upstreams_answers)
{
    static const struct {
        const char *machine, *policy;
        size_t rank;
        const char *key, *wanted; /* with no key, the start of the NICs by channel */
    } cases[] = {
        { "mi300x", "", 2, "gpu_path", "XGMI XGMI LOC XGMI XGMI XGMI XGMI XGMI" },
        { "mi300x", "", 2, "p2p", "1 1 1 1 1 1 1 1" },
        { "mi300x", "", 5, "nic_path", "SYS SYS SYS SYS PHB PIX PHB PHB" },
        { "mi300x", "", 5, "nic_bw", "22 22 22 22 48 48 48 48" },
        { "mi300x", "", 5, "gdr", "0 0 0 0 0 1 0 0" },
        { "mi300x", "ALL", 5, NULL, "rdma5 rdma5" },
        { "nvswitch", "", 0, "gpu_path", "LOC NVL NVL NVL" },
        { "nvswitch", "", 0, "gpu_bw", "5000 370.8 370.8 370.8" },
        { "nvswitch", "", 3, "local_nics", "ib2 ib3" },
        { "nvswitch", "", 3, NULL, "ib3 ib3" },
        { "nvswitch", "ALL", 3, NULL, "ib3 ib2 ib3" },
        { "pcie_only", "", 0, "p2p", "1 1 0 0" },
        { "pcie_only", "", 2, "p2p", "0 0 1 0" },
        { "pcie_only", "", 2, "p2p_capable", "1 1 1 1" },
        { "pcie_only", "", 2, "gpu_path", "SYS SYS LOC PHB" },
        { "pcie_only", "", 0, "gdr", "0" },
        { "xgmi_ring", "", 0, "dev", "3" },
        { "xgmi_ring", "", 0, "gpu_path", "LOC XGMI SYS XGMI" },
        { "xgmi_ring", "", 2, "local_nics", "a b c" },
        { "xgmi_ring", "", 2, NULL, "b c b c" },
        { "xgmi_ring", "ALL", 2, NULL, "b c a b" },
        { "xgmi_ring", "", 0, NULL, "e e" },
        { "virtual", "", 1, NULL, "vf2 vf2" },
        { "virtual", "", 2, NULL, "vf1 vf1" },
        { "virtual", "MAX:2", 3, NULL, "vf3 vf0 vf3" },
        { "virtual", "", 0, "p2p", "1 0 0 0" },
        { "uneven", "", 0, "nic_bw", "3.125 1.25 16" },
        { "uneven", "", 0, "nic_path", "PIX PHB SYS" },
        { "uneven", "", 0, "local_nics", "fast" },
        { "uneven", "", 0, "gdr", "1 0 0" },
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        json_object *machine =
            json_of(test_format("NCCL_NETDEVS_POLICY=%s $weft topo --json %s", cases[i].policy,
                                machine_file(cases[i].machine)));
        const char *got = cases[i].key
                              ? text_of(item_of(machine, "ranks", cases[i].rank), cases[i].key)
                              : chosen_nics(machine, cases[i].rank);
        CHECKF(cases[i].key ? strcmp(got, cases[i].wanted) == 0
                            : strstr(got, cases[i].wanted) == got,
               "%s, rank %zu, %s: \"%s\", not \"%s\"", cases[i].machine, cases[i].rank,
               cases[i].key ? cases[i].key : "channels", got, cases[i].wanted);
    }
}

TEST(topo, a_gpu_gets_as_many_nics_as_fill_its_link)
{
    json_object *gpu =
        item_of(json_of(test_format("$weft topo --json %s", machine_file("virtual"))), "ranks", 0);

    /* Its link carries 48 GB/s, a NIC 12.5 and a channel 14. */
    CHECK(number_of(json_object_object_get(gpu, "nics_by_bw"), "AUTO") == 1);
    CHECK(number_of(json_object_object_get(gpu, "nics_by_bw"), "ALL") == 4);
    CHECK(number_of(json_object_object_get(gpu, "net_channels"), "MAX:2") == 2);
}
