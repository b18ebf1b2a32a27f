/* What Weft has found and chosen, as JSON text. Release each result with free(). */
#ifndef WEFT_INSPECT_H
#define WEFT_INSPECT_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The components and settings that a communicator made now would see. */
WEFT_EXPORT weft_status weft_inspect_runtime(char **json);

/** The JSON Schema of configuration files, for the components found. */
WEFT_EXPORT weft_status weft_inspect_schema(char **json);

/** The accelerator, algorithms and links of @p comm, which must be idle. */
WEFT_EXPORT weft_status weft_inspect_comm(weft_comm *comm, char **json);

/** Check one configuration file by itself. Warnings go to the log. */
WEFT_EXPORT weft_status weft_check_config(const char *path);

#ifdef __cplusplus
}
#endif

#endif
