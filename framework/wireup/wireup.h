/* Bringing a job's ranks together, and the blocking exchanges that creation is made of. */
#ifndef WEFT_WIREUP_WIREUP_H
#define WEFT_WIREUP_WIREUP_H

#include "wireup/control.h"

struct weft_wireup {
    struct weft_id id;
    struct weft_control_setup setup;
    double timeout; /* seconds; 0 is none */

    struct weft_control *control; /* the caller's to close */
    bool joined;
    bool despite_failure; /* the exchange is among the survivors of a failure */
    double started, lost_at;
};

/** Start the control thread, meet the other ranks and connect them in a tree. */
weft_status weft_wireup_join(struct weft_wireup *wireup, const struct weft_interface *interfaces,
                             int count);

/** Tell the other ranks, joined or not, that this one failed with its thread's last error. */
void weft_wireup_fail(struct weft_wireup *wireup, weft_status status);

void weft_wireup_dismiss(const struct weft_wireup *wireup);

/** Start the deadline anew, for an exchange after creation. */
void weft_wireup_resume(struct weft_wireup *wireup, bool despite_failure);

/** Wait for mail of exactly @p bytes. */
weft_status weft_wireup_receive(struct weft_wireup *wireup, int peer, enum weft_tag tag, void *to,
                                size_t bytes);

/** An error if the job has failed or the deadline has passed. */
weft_status weft_wireup_check(struct weft_wireup *wireup);

/** Takes a number of rounds logarithmic in the number of ranks. */
weft_status weft_wireup_all_gather(struct weft_wireup *wireup, const void *mine, void *all,
                                   size_t bytes);

/** Every rank gets a copy, to free, of rank 0's @p text. */
weft_status weft_wireup_broadcast(struct weft_wireup *wireup, const char *text, char **copy);

#endif
