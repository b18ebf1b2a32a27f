#ifndef WEFT_TOOLS_PARAMETER_TABLE_H
#define WEFT_TOOLS_PARAMETER_TABLE_H

#include <json-c/json.h>

/** A parameter of weft_inspect_runtime(), with a size as it would be typed. */
const char *parameter_value(json_object *parameter, char buffer[32]);

/** The reference table of docs/parameters.md. */
void print_parameter_table(json_object *runtime);

#endif
