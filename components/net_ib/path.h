/* A link's rails, as the paths of weft/net.h. */
#ifndef WEFT_VERBS_PATH_H
#define WEFT_VERBS_PATH_H

#include <weft/net.h>

bool verbs_path(void *link, int index, struct weft_net_path *path);

#endif
