#ifndef WEFT_WIREUP_TREE_H
#define WEFT_WIREUP_TREE_H

#include "wireup/tree_shape.h"
#include "wireup/wireup.h"

weft_status weft_tree_send_down(struct weft_wireup *wireup, const void *data, size_t bytes);

#endif
