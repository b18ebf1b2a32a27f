/* Holds what a topo component's describe() gives to the form that weft/topo.h lays down. */
#ifndef WEFT_CONFORMANCE_TOPO_DESCRIPTION_H
#define WEFT_CONFORMANCE_TOPO_DESCRIPTION_H

/** NULL if @p text, which may be NULL, has that form. Otherwise what is wrong, until this thread's
 * next call. */
const char *topo_description_fault(const char *text);

#endif
