#include "perf/link_map.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static int find_port(const struct map_host *host, const char *name)
{
    for (int i = 0; i < host->port_count; i++)
        if (strcmp(host->ports[i].name, name) == 0)
            return i;
    return -1;
}

void map_assign_rails(struct link_map *map)
{
    const struct map_host *widest = map->hosts;

    for (int i = 0; i < map->host_count; i++)
        widest = map->hosts[i].port_count > widest->port_count ? &map->hosts[i] : widest;
    map->rail_count = widest->port_count;
    for (int rail = 0; rail < map->rail_count; rail++)
        map->rail_names[rail] = widest->ports[rail].name;

    for (struct map_host *host = map->hosts; host < map->hosts + map->host_count; host++) {
        struct map_port by_rail[MAP_MAX_RAILS] = { 0 };
        int named = 0;
        for (int rail = 0; rail < map->rail_count; rail++) {
            int port = find_port(host, map->rail_names[rail]);
            if (port >= 0)
                by_rail[rail] = host->ports[port];
            named += port >= 0;
        }
        if (named == host->port_count)
            memcpy(host->ports, by_rail, sizeof(by_rail));
        host->port_count = map->rail_count;
    }
}

/* The fastest, since a port that has come up too slow claims its low speed too. */
static int claimed_speed(const struct link_map *map, int rail)
{
    int speed = 0;

    for (int host = 0; host < map->host_count; host++)
        speed = MAX(speed, map->hosts[host].ports[rail].speed);
    return speed;
}

static int compare_rates(const void *left, const void *right)
{
    return (*(const float *)left > *(const float *)right) -
           (*(const float *)left < *(const float *)right);
}

/* The upper quartile, over rails of one speed: with few hosts, one port spoils most of a rail. */
bool map_set_limits(struct link_map *map, long percent, long least_mbit)
{
    size_t total = (size_t)map->host_count * (size_t)map->host_count * (size_t)map->rail_count;
    float *rates = malloc(total * sizeof(*rates));

    for (int rail = 0; rates && rail < map->rail_count; rail++) {
        size_t count = 0;
        for (int other = 0; other < map->rail_count; other++) {
            bool is_alike = claimed_speed(map, other) == claimed_speed(map, rail);
            for (size_t at = (size_t)other; is_alike && at < total; at += (size_t)map->rail_count)
                if (map->samples[at].mbit > 0)
                    rates[count++] = map->samples[at].mbit;
        }
        qsort(rates, count, sizeof(*rates), compare_rates);
        map->usual[rail] = count ? rates[count * 3 / 4] : 0;
        map->least[rail] = MAX(map->usual[rail] * (float)percent / 100, (float)least_mbit);
    }
    bool succeeded = rates != NULL;
    free(rates);
    return succeeded;
}

enum link_state map_state(const struct link_map *map, int from, int to, int rail)
{
    const struct map_sample *sample = map_sample(map, to, from, rail);

    if (from == to)
        return LINK_FINE;
    if (sample->wrong)
        return LINK_DAMAGES;
    return sample->mbit <= 0 ? LINK_DEAD : sample->mbit < map->least[rail] ? LINK_SLOW : LINK_FINE;
}

const char *link_state_name(enum link_state state)
{
    return (const char *const[]){ "ok", "slow", "corrupt", "dead" }[state];
}

long map_count_bad(const struct link_map *map)
{
    long count = 0;

    for (int rail = 0; rail < map->rail_count; rail++)
        for (int from = 0; from < map->host_count; from++)
            for (int to = 0; to < map->host_count; to++)
                count += map_state(map, from, to, rail) != LINK_FINE;
    return count;
}

static bool has_a_fine_link_without(const struct link_map *map, int host, int rail)
{
    for (int from = 0; from < map->host_count; from++)
        for (int to = 0; to < map->host_count; to++)
            if (from != to && from != host && to != host &&
                map_state(map, from, to, rail) == LINK_FINE)
                return true;
    return false;
}

enum link_state map_blame(const struct link_map *map, int host, int rail)
{
    enum link_state worst = LINK_FINE;
    int bad[2] = { 0, 0 };

    if (!*map->hosts[host].ports[rail].name)
        return LINK_DEAD;
    for (int peer = 0; peer < map->host_count; peer++) {
        for (int sends = 0; sends < 2; sends++) {
            enum link_state state = map_state(map, sends ? host : peer, sends ? peer : host, rail);
            bad[sends] += state != LINK_FINE;
            worst = MAX(worst, state);
        }
    }
    return MAX(bad[0], bad[1]) == map->host_count - 1 && has_a_fine_link_without(map, host, rail)
               ? worst
               : LINK_FINE;
}
