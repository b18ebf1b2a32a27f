#include "cluster/hosts.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/timing.h"

/* As in NCCL's graph files. */
enum {
    GRAPH_RING,
    GRAPH_TREE
};
enum {
    PATTERN_BALANCED_TREE = 1,
    PATTERN_TREE = 3,
    PATTERN_RING
};

#define NCCL_NIC_GB_PER_S 48 /* what NCCL's search fits on 400 Gbit/s */

struct host {
    char name[16], graph_file[32];
    int first_rank, nranks;
};

struct start {
    void *(*run)(void *);
    void *argument;
    int rank;
};

static struct host hosts[MAX_NICS];
static bool has_graphs;
static _Thread_local int own_rank = -1;

int host_of(int rank)
{
    int host = 0;

    while (rank >= hosts[host].first_rank + hosts[host].nranks)
        host++;
    return host;
}

/* Each channel enters the host at the next rank. */
static void write_graph(int fd, const struct host *host, int id, int pattern, int channels)
{
    double speed = (double)NCCL_NIC_GB_PER_S * host->nranks / channels;

    dprintf(fd,
            "<graph id=\"%d\" pattern=\"%d\" crossnic=\"0\" nchannels=\"%d\" speedintra=\"%g\" "
            "speedinter=\"%g\" latencyinter=\"0\" typeintra=\"NVL\" typeinter=\"PIX\" "
            "samechannels=\"0\">\n",
            id, pattern, channels, id == GRAPH_TREE ? 2 * speed : speed, speed);
    for (int channel = 0; channel < channels; channel++) {
        dprintf(fd, "<channel>\n<net dev=\"0\"/>\n");
        for (int i = 0; i < host->nranks; i++)
            dprintf(fd, "<gpu dev=\"0\" rank=\"%d\"/>\n",
                    host->first_rank + (channel + i) % host->nranks);
        dprintf(fd, "<net dev=\"0\"/>\n</channel>\n");
    }
    dprintf(fd, "</graph>\n");
}

static void write_graphs(struct host *host, int tree_pattern, int channels)
{
    int fd = memfd_create("graphs", MFD_CLOEXEC);

    need(fd >= 0, "making a file in memory");
    dprintf(fd, "<graphs version=\"1\">\n");
    write_graph(fd, host, GRAPH_RING, PATTERN_RING, channels);
    write_graph(fd, host, GRAPH_TREE, tree_pattern, channels);
    dprintf(fd, "</graphs>\n");
    snprintf(host->graph_file, sizeof(host->graph_file), "/proc/self/fd/%d", fd);
}

void hosts_open(struct layout layout, int nccl_channels)
{
    bool has_lone_rank = ranks_on_host(layout, layout.nhosts - 1) == 1;

    has_graphs = nccl_channels > 0;
    for (int number = 0, rank = 0; number < layout.nhosts; number++) {
        struct host *host = &hosts[number];
        snprintf(host->name, sizeof(host->name), "host%d", number);
        host->first_rank = rank;
        host->nranks = ranks_on_host(layout, number);
        rank += host->nranks;
        if (has_graphs)
            write_graphs(host, has_lone_rank ? PATTERN_TREE : PATTERN_BALANCED_TREE, nccl_channels);
    }
}

void hosts_set_environment(void)
{
    Dl_info plugin;

    need(dladdr(dlsym(RTLD_DEFAULT, "ncclNetPlugin_v12"), &plugin), "finding the plugin");
    setenv("NCCL_NET_PLUGIN", plugin.dli_fname, 1);
    setenv("NCCL_NET", "emulated", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 0);
    setenv("NCCL_NET_GDR_READ", "1", 0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
}

void become_rank(int rank)
{
    own_rank = rank;
}

/* NCCL keeps one list of devices for a host, and its graphs say who sends. */
struct seat seat_of_thread(void)
{
    need(own_rank >= 0, "finding the rank of a thread that calls the plugin");
    return (struct seat){ .nic = own_rank,
                          .rail = has_graphs ? 0 : own_rank - hosts[host_of(own_rank)].first_rank };
}

/* The rest stand in for the C library's calls. */

static void *start_thread(void *argument)
{
    struct start start = *(struct start *)argument;

    free(argument);
    own_rank = start.rank;
    return start.run(start.argument);
}

WEFT_EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                               void *(*run)(void *), void *argument)
{
    __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
    struct start *start = malloc(sizeof(*start));

    if (!start)
        return EAGAIN;
    *start = (struct start){ .run = run, .argument = argument, .rank = own_rank };
    int error = create(thread, attributes, start_thread, start);
    if (error)
        free(start);
    return error;
}

WEFT_EXPORT char *getenv(const char *name)
{
    struct host *host = own_rank < 0 ? NULL : &hosts[host_of(own_rank)];
    size_t length = strlen(name);

    if (host && (strcmp(name, "NCCL_HOSTID") == 0 || strcmp(name, "WEFT_HOST_ID") == 0))
        return host->name;
    if (host && has_graphs && strcmp(name, "NCCL_GRAPH_FILE") == 0)
        return host->graph_file;
    for (char **each = environ; each && *each; each++)
        if (strncmp(*each, name, length) == 0 && (*each)[length] == '=')
            return *each + length + 1;
    return NULL;
}

WEFT_EXPORT char *secure_getenv(const char *name)
{
    return getenv(name);
}
