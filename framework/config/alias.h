/* What the value of one of NCCL's or RCCL's variables means to that library. */
#ifndef WEFT_CONFIG_ALIAS_H
#define WEFT_CONFIG_ALIAS_H

#include "config/nccl_conf.h"
#include "config/value.h"

/**
 * Write that meaning as @p param takes it, with a warning if it is not what the value seems to say.
 * False if the value asks for the default. @p text may still be no value of @p param.
 */
bool weft_alias_translate(const struct weft_param *param, const struct weft_nccl_variable *variable,
                          char text[WEFT_MAX_VALUE_BYTES + 1]);

#endif
