/*
 * Many hosts talk in levels. The first level cuts them into a few groups, and each host exchanges
 * directly with one host of every other group. The next does the same within each group, and so on,
 * until the groups of the last level are single hosts. With 16 groups to a level, 4,096 hosts are
 * three hops apart.
 */
#ifndef WEFT_COLL_PLAN_LEVELS_H
#define WEFT_COLL_PLAN_LEVELS_H

#include "coll_plan/hosts.h"

#define MAX_RADIX 16
#define MAX_LEVELS 20

/** What all hosts have in common. */
struct levels {
    int hosts, count;
    struct {
        int radix;         /* the groups that it makes; the last level may make fewer */
        int fewest_parts;  /* so few */
        int most_partners; /* that any host has */
    } at[MAX_LEVELS];
};

/** One level, as one host sees it. The groups differ by at most one host, the larger ones first. */
struct level {
    int first, hosts; /* that it cuts into groups */
    int groups;
    int own;      /* the host's group */
    int position; /* of the host in that */
};

/** As few levels as have at most @p max_radix groups each, and @p max_first in the first. */
struct levels levels_for(int hosts, int max_radix, int max_first);

/** For scattering and gathering. */
struct levels levels_for_pieces(const struct hosts *hosts, int max_radix);

/** For the same by agents, each of which has up to @p max_radix groups. */
struct levels levels_for_agents(const struct hosts *hosts, int max_radix);

/** The most groups that the agent on one of so many @p rails has. */
int agent_rounds(const struct levels *levels, int depth, int rails);

/** The fewest children to a host that make a tree of @p hosts as shallow as @p max_fan would. */
int wide_tree_fan(int hosts, int max_fan);

/** How many trees share a rail's part of a long broadcast or reduce. */
int tree_count(int hosts, int max_radix, int max_chains);

/** The hops from the root to the last of @p hosts, if each has @p fan children. */
int tree_depth(int hosts, int fan);

struct level level_of(const struct levels *levels, int depth, int host);

int level_first_host(const struct level *level, int group);

/** The host of @p group that stands for that group, to this host. */
int level_partner(const struct level *level, int group);

/** The hosts of @p group to which this host stands for its own. Returns how many: 0, 1 or 2. */
int level_clients(const struct level *level, int group, int clients[2]);

#endif
