/* What `weft perf links` finds: a rate for each direction between two hosts, on each rail. */
#ifndef WEFT_PERF_LINK_MAP_H
#define WEFT_PERF_LINK_MAP_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define MAP_MAX_RAILS 32
#define MAP_CAUSE_BYTES 400

struct map_port {
    char name[32]; /* empty if the host lacks it */
    int speed;     /* that it claims, in Mbit/s */
    int device;
};

struct map_host {
    char name[64];
    int port_count;
    struct map_port ports[MAP_MAX_RAILS]; /* by device; after map_assign_rails(), by rail */
};

/** What a host knows of its link with one peer on one rail. */
struct map_sample {
    float mbit;           /* from the peer; 0 if it is dead */
    uint32_t wrong;       /* messages from the peer */
    uint32_t retransmits; /* to the peer */
};

enum link_state {
    LINK_FINE,
    LINK_SLOW,
    LINK_DAMAGES,
    LINK_DEAD,
};

struct link_map {
    const char *net;
    int host_count, rail_count;
    struct map_host *hosts;
    const char *rail_names[MAP_MAX_RAILS];
    struct map_sample *samples;      /* by host, peer and rail */
    char (*causes)[MAP_CAUSE_BYTES]; /* by host and rail: its first error there */

    /* By rail, in Mbit/s. */
    float usual[MAP_MAX_RAILS], least[MAP_MAX_RAILS];
};

/** Ports of the same name are one rail. A host with other names gives its ports in order. */
void map_assign_rails(struct link_map *map);

/** Set each rail's usual rate, and the least that passes. False if memory is short. */
bool map_set_limits(struct link_map *map, long percent, long least_mbit);

static inline struct map_sample *map_sample(const struct link_map *map, int host, int peer,
                                            int rail)
{
    return &map->samples[((size_t)host * (size_t)map->host_count + (size_t)peer) *
                             (size_t)map->rail_count +
                         (size_t)rail];
}

enum link_state map_state(const struct link_map *map, int from, int to, int rail);
const char *link_state_name(enum link_state state);
long map_count_bad(const struct link_map *map);

/** The worst state of the port's links, if they are all bad in one direction and others are not. */
enum link_state map_blame(const struct link_map *map, int host, int rail);

void map_print_text(const struct link_map *map);
void map_print_json(const struct link_map *map);
void map_write_svg(const struct link_map *map, FILE *file);

#endif
