#include "topo/nics.h"

#include <string.h>
#include <sys/param.h>

#include "topo/bandwidth.h"

#define DEFAULT_CHANNELS 2

bool topo_is_better_path(const struct path *a, const struct path *b)
{
    return a->bandwidth != b->bandwidth ? a->bandwidth > b->bandwidth : a->type < b->type;
}

int topo_local_set(const struct machine *machine, const struct node *from, enum node_kind kind,
                   int *found)
{
    struct path best = { .type = PATH_DIS };
    int count = 0;

    for (int i = 0; i < machine->ends[kind].count; i++) {
        const struct path *path = &from->paths[kind][i];
        if (topo_is_better_path(path, &best)) {
            best = *path;
            count = 0;
        }
        if (path->bandwidth != best.bandwidth || path->type != best.type)
            continue;
        if (found)
            found[count] = i;
        count++;
    }
    return count;
}

static int width_under(int policy, int count, int sharers)
{
    return policy == POLICY_AUTO ? howmany(count, MAX(sharers, 1)) : MIN(policy, count);
}

/* Reversing the bits puts consecutive numbers as far apart as they can be. */
static int start_of(long number, int count)
{
    int start = 0;

    if (!powerof2(count))
        return (int)(number % count);
    for (int bit = 1; bit < count; bit *= 2)
        start = 2 * start + ((number & bit) != 0);
    return start;
}

struct nic_choice topo_choose_for_gpu(const struct machine *machine, const struct node *gpu,
                                      int policy, int *local)
{
    struct nic_choice choice = { .local = local,
                                 .count = topo_local_set(machine, gpu, NODE_PORT, local) };

    if (choice.count == 0)
        return choice;
    choice.sharers =
        topo_local_set(machine, machine->ends[NODE_PORT].items[local[0]], NODE_GPU, NULL);
    choice.start = start_of(element_number(gpu->element, ATTR_DEV, 0), choice.count);
    choice.width = width_under(policy, choice.count, choice.sharers);
    return choice;
}

struct nic_choice topo_choose_for_host(const struct machine *machine, const struct node *cpu,
                                       int turn, int sharers, int *local)
{
    struct nic_choice choice = { .local = local,
                                 .count = topo_local_set(machine, cpu, NODE_PORT, local) };

    if (choice.count == 0)
        return choice;
    choice.sharers = sharers;
    choice.width = width_under(machine->rules.policy, choice.count, sharers);
    /* Side by side, two ranks with three ports each would leave two of six idle. */
    choice.start = powerof2(choice.count) || sharers >= choice.count
                       ? start_of(turn, choice.count)
                       : turn * choice.count / sharers;
    return choice;
}

int topo_count_by_bandwidth(const struct node *gpu, const struct nic_choice *choice, float *sum)
{
    float target = path_between(gpu, gpu->cpu)->bandwidth;
    int count = 0;

    for (*sum = 0; count < choice->width && *sum < target; count++)
        *sum += gpu->paths[NODE_PORT][topo_channel_port(choice, count)].bandwidth;
    return count;
}

int topo_net_channels(const struct machine *machine, const struct node *gpu,
                      const struct nic_choice *choice)
{
    float sum;
    int count = topo_count_by_bandwidth(gpu, choice, &sum);

    if (machine->rules.net_channels)
        return machine->rules.net_channels;
    return count ? MAX(count, howmany((int)sum, machine->rules.channel_bandwidth))
                 : DEFAULT_CHANNELS;
}

int topo_peer_channels(const struct machine *machine, const struct node *gpu,
                       const struct node *peer)
{
    const struct path *path = path_between(gpu, peer);

    if (path->type != PATH_FABRIC)
        return DEFAULT_CHANNELS;
    float one_link = machine->nvidia
                         ? topo_nvlink_bandwidth(element_number(gpu->element, ATTR_SM, 0))
                         : topo_xgmi_bandwidth(gpu->arch);
    bool wide = strcmp(gpu->arch, "gfx942") == 0 || strcmp(gpu->arch, "gfx950") == 0 ||
                strcmp(gpu->arch, "gfx1250") == 0;
    return (wide ? 4 : 2) * MAX(1, (int)(path->bandwidth / one_link));
}
