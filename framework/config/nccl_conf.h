/* NCCL's and RCCL's variables: those of the environment, and those of nccl.conf and rccl.conf. */
#ifndef WEFT_CONFIG_NCCL_CONF_H
#define WEFT_CONFIG_NCCL_CONF_H

#include <weft/weft.h>

#include "base/array.h"

struct weft_nccl_variable {
    char *name, *value;
    char *place; /* "NAME", or "FILE:LINE: NAME" */
    bool in_file;
};

typedef WEFT_ARRAY(struct weft_nccl_variable) weft_nccl_variables;

/**
 * Each name once, with the value that upstream would use. A fault in a file only warns. As upstream
 * does, this puts the files' variables into the environment, where plugins look for theirs.
 */
weft_status weft_nccl_variables_read(weft_nccl_variables *variables);

/**
 * Only those that are true of the machine whatever library asks: how its RDMA fabric is used, and
 * which host it is. Those of the log too, since a process has one. The environment is left alone.
 */
weft_status weft_nccl_variables_read_fabric(weft_nccl_variables *variables);

/** NULL if it is unset or empty. */
const struct weft_nccl_variable *weft_nccl_variables_find(const weft_nccl_variables *variables,
                                                          const char *name);

bool weft_is_nccl_name(const char *name);

void weft_nccl_variables_free(weft_nccl_variables *variables);

#endif
