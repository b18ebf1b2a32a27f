/* Topology files written for the tests, and ways to ask `weft topo` about them. */
#ifndef WEFT_TESTS_MACHINES_H
#define WEFT_TESTS_MACHINES_H

#include "harness/job.h"
#include "json_text.h"

#define RCCL(cpus) "<system version='2'>\n" cpus "</system>\n"
#define NCCL(cpus) "<system version='1'>\n" cpus "</system>\n"
#define CPU_OF(numa, model, inside)                                                                \
    "<cpu numaid='" #numa "' arch='x86_64' " model ">\n" inside "</cpu>\n"
#define AMD(numa, inside) CPU_OF(numa, "vendor='AuthenticAMD' familyid='23' modelid='1'", inside)
#define INTEL(numa, inside) CPU_OF(numa, "vendor='GenuineIntel' familyid='6' modelid='143'", inside)
#define PCI(bus, class, more, inside)                                                              \
    "<pci busid='0000:" #bus ":00.0' class='" class "' link_speed='16 GT/s' link_width='16' " more \
                                                    ">\n" inside "</pci>\n"
#define SWITCH(bus, inside) PCI(bus, "0x060400", "", inside)
#define GPU_OF(bus, rank, model, links)                                                            \
    PCI(bus, "0x038000", "", "<gpu dev='" #rank "' rank='" #rank "' " model ">" links "</gpu>\n")
#define GPU(bus, rank, links) GPU_OF(bus, rank, "sm='304' gcn='gfx942' arch='1' gdr='1'", links)
#define NIC_OF(bus, dev, more)                                                                     \
    PCI(bus, "0x020700", "", "<nic><net dev='" #dev "' " more "/></nic>\n")
#define NIC(bus, dev) NIC_OF(bus, dev, "name='nic" #dev "' speed='100000' gdr='1'")
#define XGMI(bus) "<xgmi target='0000:" #bus ":00.0' count='1' tclass='0x038000'/>"
#define NVLINK(bus) "<nvlink target='0000:" #bus ":00.0' count='2' tclass='0x030200'/>"

/* Two linked GPUs that share four NICs, and a third GPU alone on another node. */
#define FOUR_NICS                                                                                  \
    RCCL(AMD(0, SWITCH(10, GPU(11, 0, XGMI(12)) GPU(12, 1, XGMI(11)) NIC(13, 0) NIC(14, 1)         \
                               NIC(15, 2) NIC(16, 3))) AMD(1, GPU(81, 2, "")))

/** The JSON of `weft topo`, run with @p environment on a file that holds @p xml. Never freed. */
json_object *topo_of(const char *environment, const char *xml);

/** The path of a file in tests/topo/machines. */
const char *machine_file(const char *name);

/** The JSON that a command prints, which must succeed. Never freed. */
json_object *json_of(const char *command);

#endif
