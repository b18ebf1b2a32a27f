/* The ranks of a layout, by host. */
#ifndef WEFT_COLL_PLAN_HOSTS_H
#define WEFT_COLL_PLAN_HOSTS_H

#include <weft/layout.h>

/**
 * A rank's place among those of its host is its local rank. They go by rail, so that the same local
 * rank has the same rail on every host. Where ranks share NICs, the first few have one each.
 */
struct hosts {
    int count;
    int fewest, most;  /* ranks on one */
    int most_exits;    /* ranks of one whose next rank is on another */
    int fewest_nics;   /* that the ranks of one use */
    bool are_in_order; /* the ranks are numbered host by host */
    const int *of;
    int *first;   /* per host, and one more: an index in members */
    int *members; /* by host and local rank */
};

/** All zero is ready for use, and the list may be made again. False if memory is short. */
bool hosts_list(struct hosts *hosts, const struct weft_layout *layout);
void hosts_free(struct hosts *hosts);

#endif
