/*
 * How the drop-ins and the net plugins find libweft. People link to them, or copy them, from
 * wherever their program looks, and the dynamic loader takes $ORIGIN from the link's own directory.
 * So they name no libweft to the loader, but open it themselves and call it through pointers.
 * calls.sh writes those, and a header that turns every call into one through its pointer.
 */
#ifndef WEFT_COMPAT_BINDING_H
#define WEFT_COMPAT_BINDING_H

#include <stdbool.h>

struct bound_call {
    const char *name; /* NULL after the last */
    void *pointer;    /* to the function pointer */
    bool gives_text;
};

extern const struct bound_call bound_calls[];

#endif
