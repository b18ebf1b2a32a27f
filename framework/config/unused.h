/* NCCL's and RCCL's variables that are set and do nothing, and what to use instead. */
#ifndef WEFT_CONFIG_UNUSED_H
#define WEFT_CONFIG_UNUSED_H

#include "config/settings.h"

#define WEFT_ADVICE_BYTES 512

/** False if @p variable has an effect. All parameters must have been declared. */
bool weft_variable_is_unused(const struct weft_settings *settings,
                             const struct weft_nccl_variable *variable,
                             char advice[WEFT_ADVICE_BYTES]);

/** At the level info, and once in a process. */
void weft_log_unused_variables(const struct weft_settings *settings);

#endif
