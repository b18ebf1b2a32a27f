#include "coll_plan/levels.h"

#include <sys/param.h>

/* The most hosts that so many @p levels can join, or at least @p enough. */
static int reach_of(int levels, int radix, int enough)
{
    long reach = 1;

    while (levels-- > 0 && reach < enough)
        reach *= radix;
    return (int)MIN(reach, enough);
}

/*
 * Like radices make for the fewest messages. One that divides the hosts evenly is better still,
 * since the hosts of a small group have more to receive.
 */
static int radix_for(int hosts, int levels, int max_radix, int most)
{
    int least = MAX(2, howmany(hosts, reach_of(levels - 1, max_radix, hosts)));
    int even = least;

    while (even < most && reach_of(levels, even, hosts) < hosts)
        even++;
    for (int distance = 0; distance < most; distance++) {
        if (even + distance <= most && hosts % (even + distance) == 0)
            return even + distance;
        if (even - distance >= least && 2 * distance <= even && hosts % (even - distance) == 0)
            return even - distance;
    }
    return even;
}

struct levels levels_for(int hosts, int max_radix, int max_first)
{
    struct levels levels = { .hosts = hosts, .count = 1 };
    int fewest = hosts; /* in what a level cuts into groups */
    int most = hosts;

    while (reach_of(levels.count, max_radix, hosts) < hosts)
        levels.count++;
    for (int depth = 0; depth < levels.count; depth++) {
        int left = levels.count - depth;
        int needed = howmany(most, reach_of(left - 1, max_radix, most));
        int limit = depth ? max_radix : MAX(MIN(max_first, max_radix), needed);
        int radix = left == 1 ? most : radix_for(most, left, max_radix, limit);
        int larger_groups = MAX(fewest % radix, most % radix);

        levels.at[depth].radix = radix;
        levels.at[depth].fewest_parts = MIN(radix, fewest);
        levels.at[depth].most_partners =
            radix - 1 + (left == 1 ? 0 : howmany(larger_groups, MAX(fewest / radix, 1)));
        fewest = MAX(fewest / radix, 1);
        most = howmany(most, radix);
    }
    return levels;
}

/* The first level's groups share a GPU's blocks, and few blocks make short messages. */
struct levels levels_for_pieces(const struct hosts *hosts, int max_radix)
{
    return levels_for(hosts->count, max_radix, hosts->most > 1 ? MAX_RADIX / 2 : MAX_RADIX);
}

struct levels levels_for_agents(const struct hosts *hosts, int max_radix)
{
    int groups = MAX(max_radix * hosts->fewest, 2);

    return levels_for(hosts->count, groups, groups);
}

int agent_rounds(const struct levels *levels, int depth, int rails)
{
    return howmany(levels->at[depth].radix - 1, rails);
}

/* With a tree for each host, all are two hops from the root. Short of that, more gain little. */
int tree_count(int hosts, int max_radix, int max_chains)
{
    int most = MIN(max_radix, MAX(max_chains, 2));

    return hosts - 1 <= most ? hosts - 1 : MIN(most, MAX_RADIX / 2);
}

int tree_depth(int hosts, int fan)
{
    int depth = 0;

    for (int last = hosts - 1; last > 0; last = (last - 1) / fan)
        depth++;
    return depth;
}

int wide_tree_fan(int hosts, int max_fan)
{
    int fan = max_fan;

    while (fan > 1 && tree_depth(hosts, fan - 1) == tree_depth(hosts, max_fan))
        fan--;
    return fan;
}

static int size_of(const struct level *level, int group)
{
    return level->hosts / level->groups + (group < level->hosts % level->groups);
}

int level_first_host(const struct level *level, int group)
{
    return level->first + group * (level->hosts / level->groups) +
           MIN(group, level->hosts % level->groups);
}

struct level level_of(const struct levels *levels, int depth, int host)
{
    struct level level = { .hosts = levels->hosts };

    for (int each = 0;; each++) {
        level.groups = MIN(levels->at[each].radix, level.hosts);
        level.own = 0;
        while (level_first_host(&level, level.own + 1) <= host)
            level.own++;
        level.position = host - level_first_host(&level, level.own);
        if (each == depth)
            return level;
        level =
            (struct level){ .first = host - level.position, .hosts = size_of(&level, level.own) };
    }
}

/* The last host of a large group has no counterpart in a small one. Such hosts are spread out. */
int level_partner(const struct level *level, int group)
{
    int size = size_of(level, group);

    return level_first_host(level, group) +
           (level->position < size ? level->position : level->own % size);
}

int level_clients(const struct level *level, int group, int clients[2])
{
    int own_size = size_of(level, level->own);
    int count = 0;

    if (level->position < size_of(level, group))
        clients[count++] = level_first_host(level, group) + level->position;
    if (size_of(level, group) > own_size && group % own_size == level->position)
        clients[count++] = level_first_host(level, group) + own_size;
    return count;
}
