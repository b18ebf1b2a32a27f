/* One job's view of a machine, put together when the first answer needs it. */
#ifndef WEFT_TOPO_SURVEY_H
#define WEFT_TOPO_SURVEY_H

#include "topo/machine.h"

/** The component's context. */
struct topo {
    const struct weft_services *services;
    const struct topo_config *config;
    struct rules rules;
    struct document template; /* of topo.file; no root if there is none */
    char detail[64];
};

struct survey {
    const struct topo *topo;
    const struct weft_topo_job *job;
    struct document document;
    struct machine machine;
    bool ready;
    bool merged, other_hosts_dropped;

    /* By the caller's number for a port, which is the index in job->ports if there are any. */
    const struct node **ports;
    struct weft_topo_port *port_facts;
    int *port_numbers; /* the reverse: by the index in the machine */

    /* What answers point into. */
    struct weft_topo_seat *gpus;
    int *local, *chosen;
    char reason[256];
};

/** Put the machine together, unless that has been done. */
weft_status survey_prepare(struct survey *survey);
void survey_clear(struct survey *survey);

/* Operations of the component that have a file of their own. */
weft_status topo_group_ports(void *context, int leader[], bool listed[]);
weft_status topo_describe(void *context, char **json);

#endif
