/* Drives a link from its caller's thread: completions at once, and the rest every tick. */
#ifndef WEFT_VERBS_PROGRESS_H
#define WEFT_VERBS_PROGRESS_H

#include "net_ib/link.h"

void verbs_progress(struct verbs_link *link);

#endif
