/* Makes this rank's input readable to its peers. */
#ifndef WEFT_DDA_HOST_PUBLISH_H
#define WEFT_DDA_HOST_PUBLISH_H

#include "dda/host/state.h"

/** Choose how the peers read this call's input, and publish its first chunk. */
void dda_publish_first_chunk(struct dda_host *host);

/** Only while some rank stages its input. */
void dda_publish_next_chunk(struct dda_host *host);

#endif
