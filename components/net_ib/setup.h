/* The calls of weft/net.h that make links. */
#ifndef WEFT_VERBS_SETUP_H
#define WEFT_VERBS_SETUP_H

#include <weft/net.h>

weft_status verbs_listen(void *context, int device, void *handle, void **listener);
weft_status verbs_connect(void *context, int device, void *handle, void **link);
weft_status verbs_connect_in_class(void *context, int device, int traffic_class, void *handle,
                                   void **link);
void verbs_cancel_connect(void *context, void *handle);
weft_status verbs_accept(void *listener, void **link);
void verbs_close_listen(void *listener);

#endif
