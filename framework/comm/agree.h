#ifndef WEFT_COMM_AGREE_H
#define WEFT_COMM_AGREE_H

#include <stdio.h>

#include "comm/comm.h"
#include "config/json.h"
#include "wireup/wireup.h"

/** Collective: learn the layout, keep the common components, choose NICs, compare the settings. */
weft_status weft_agree(struct weft_comm *comm, struct weft_wireup *wireup);

/** A term is a key and a value that must be the same on all ranks. This takes over @p value. */
void weft_write_term(FILE *terms, const char *key, json_object *value);

typedef void weft_terms_writer(const struct weft_comm *comm, FILE *terms);

/** Collective: an error that names the first of this rank's terms in which rank 0 differs. */
weft_status weft_agree_on_terms(struct weft_comm *comm, weft_terms_writer *write);

#endif
