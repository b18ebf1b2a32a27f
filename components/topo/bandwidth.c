#include "topo/bandwidth.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <weft/c_locale.h>

const struct pci_generation topo_pci_generations[] = {
    { "2.5 GT/s PCIe", 0.1875F, 0.25F }, { "5.0 GT/s PCIe", 0.375F, 0.5F },
    { "8.0 GT/s PCIe", 0.75F, 0.985F },  { "16.0 GT/s PCIe", 1.5F, 1.969F },
    { "32.0 GT/s PCIe", 3, 3.938F },     { "64.0 GT/s PCIe", 6, 7.563F },
    { "128.0 GT/s PCIe", 12, 15.125F },  { 0 },
};

bool topo_starts_with(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

/* A file that was edited by hand may have a decimal comma. */
const struct pci_generation *topo_pci_generation_of(const char *speed)
{
    WEFT_USE_C_LOCALE();
    char text[32];
    char *unit;

    snprintf(text, sizeof(text), "%s", speed);
    if (strchr(text, ','))
        *strchr(text, ',') = '.';
    double rate = strtod(text, &unit);
    unit += strspn(unit, " ");
    if (*unit && !topo_starts_with(unit, "GT"))
        return NULL;
    for (const struct pci_generation *each = topo_pci_generations; each->name; each++)
        if (rate == strtod(each->name, NULL))
            return each;
    return NULL;
}

float topo_pci_bandwidth(const struct element *pci)
{
    const struct pci_generation *generation =
        topo_pci_generation_of(element_text(pci, ATTR_LINK_SPEED));
    long width = element_number(pci, ATTR_LINK_WIDTH, 0);

    return (generation ? generation->lane : 0.75F) * (float)(width ? width : 16);
}

float topo_port_bandwidth(const struct element *net)
{
    long megabits = element_number(net, ATTR_SPEED, 0);
    return (float)((double)(megabits > 0 ? megabits : 10000) / 8000);
}

bool topo_cpu_is_amd(const struct element *cpu)
{
    return strcasestr(element_text(cpu, ATTR_VENDOR), "AuthenticAMD");
}

bool topo_cpu_is_intel(const struct element *cpu)
{
    return strcasestr(element_text(cpu, ATTR_VENDOR), "GenuineIntel");
}

bool topo_cpu_is_zhaoxin(const struct element *cpu)
{
    const char *vendor = element_text(cpu, ATTR_VENDOR);
    return strcasestr(vendor, "CentaurHauls") || strcasestr(vendor, "Shanghai");
}

float topo_cpu_bandwidth(const struct element *cpu)
{
    const char *arch = element_text(cpu, ATTR_ARCH);
    long family = element_number(cpu, ATTR_FAMILYID, 0);
    long model = element_number(cpu, ATTR_MODELID, 0);

    if (strcmp(arch, "ppc64") == 0)
        return 32;
    if (topo_cpu_is_amd(cpu))
        return 16;
    if (topo_cpu_is_intel(cpu) && family == 6 && model >= 0x55)
        return model >= 0xcf ? 40.0F : model >= 0x8f ? 22.0F : 10.0F;
    if (topo_cpu_is_zhaoxin(cpu))
        return family == 7 && model == 0x5b ? 9 : 6;
    return topo_cpu_is_intel(cpu) || strcmp(arch, "arm64") == 0 ? 6 : TOPO_LOCAL_BANDWIDTH;
}

float topo_xgmi_bandwidth(const char *arch)
{
    if (topo_starts_with(arch, "gfx90a"))
        return 36;
    if (topo_starts_with(arch, "gfx942") || topo_starts_with(arch, "gfx95"))
        return 48;
    return topo_starts_with(arch, "gfx1250") ? 64 : 24;
}

float topo_nvlink_bandwidth(long sm)
{
    if (sm >= 90)
        return sm >= 100 ? 40.1F : 20.6F;
    if (sm == 86)
        return 12;
    return sm >= 60 && sm < 70 ? 18 : 20;
}
