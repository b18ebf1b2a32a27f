/* Times reading a topology and finding all its paths. Files named as arguments are timed too. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <weft/instance.h>
#include <weft/topo.h>

#define RUNS 9
#define HIVE 4
#define PCI "<pci busid='%04x:%02x:00.0' class='%s' link_speed='16 GT/s' link_width='16'>\n"

/* A NUMA node holds a hive of GPUs; each shares two levels of switch with a NIC. */
static void write_machine(FILE *file, int gpus)
{
    fputs("<system version='2'>\n", file);
    for (int gpu = 0; gpu < gpus; gpu++) {
        int node = gpu / HIVE;
        int bus = gpu % HIVE * 8;
        if (gpu % HIVE == 0)
            fprintf(file,
                    "<cpu numaid='%d' arch='x86_64' vendor='AuthenticAMD' familyid='175' "
                    "modelid='1'>\n",
                    node);
        fprintf(
            file, PCI PCI PCI "<gpu dev='%d' rank='%d' sm='120' gcn='gfx908' arch='1' gdr='1'>\n",
            node, bus, "0x060400", node, bus + 1, "0x060400", node, bus + 2, "0x038000", gpu, gpu);
        for (int peer = 0; peer < HIVE; peer++)
            if (peer != gpu % HIVE)
                fprintf(file, "<xgmi target='%04x:%02x:00.0' count='1' tclass='0x038000'/>\n", node,
                        peer * 8 + 2);
        fprintf(file,
                "</gpu></pci></pci>" PCI
                "<nic><net name='nic%d' dev='%d' speed='200000' gdr='1'/></nic></pci></pci>\n%s",
                node, bus + 3, "0x020700", gpu, gpu, gpu % HIVE == HIVE - 1 ? "</cpu>\n" : "");
    }
    fputs("</system>\n", file);
}

static double best_ms(const struct weft_instance *topo, const char *path, const char *label)
{
    const struct weft_topo_ops *ops = topo->ops;
    struct weft_topo_job job = { .size = sizeof(job), .file = path, .nhosts = 1 };
    struct weft_topo_inventory inventory = { .size = sizeof(inventory) };
    struct timespec start;
    struct timespec end;
    double best = 0;
    void *survey;

    for (int run = 0; run < RUNS; run++) {
        clock_gettime(CLOCK_MONOTONIC, &start);
        if (ops->survey(topo->context, &job, &survey) || ops->inventory(survey, &inventory)) {
            fprintf(stderr, "%s\n", weft_get_last_error(NULL));
            exit(EXIT_FAILURE);
        }
        ops->release(survey);
        clock_gettime(CLOCK_MONOTONIC, &end);
        double ms = (double)(end.tv_sec - start.tv_sec) * 1e3 +
                    (double)(end.tv_nsec - start.tv_nsec) * 1e-6;
        best = run && best < ms ? best : ms;
    }
    printf("%5d GPUs %5d ports %9.2f ms  %s\n", inventory.ngpus, inventory.nports, best, label);
    return best;
}

static double time_generated(const struct weft_instance *topo, int gpus)
{
    char path[64];
    FILE *file = tmpfile();

    if (!file)
        exit(EXIT_FAILURE);
    write_machine(file, gpus);
    fflush(file);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fileno(file));
    double ms = best_ms(topo, path, "generated");
    fclose(file);
    return ms;
}

int main(int argc, char **argv)
{
    struct weft_instance *topo;

    if (weft_instance_open("topo", NULL, NULL, &topo) != WEFT_OK || !topo)
        return EXIT_FAILURE;
    for (int i = 1; i < argc; i++)
        best_ms(topo, argv[i], argv[i]);
    double small = time_generated(topo, 16);
    printf("ten times the machine takes %.1f times as long\n", time_generated(topo, 160) / small);
    weft_instance_close(topo);
    return EXIT_SUCCESS;
}
