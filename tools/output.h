/* Output for other programs, which is valid or absent. */
#ifndef WEFT_TOOLS_OUTPUT_H
#define WEFT_TOOLS_OUTPUT_H

#include <json-c/json.h>
#include <stdbool.h>
#include <stdio.h>

/** With a newline after it. A number that is not finite becomes null. */
void output_json(FILE *file, json_object *json);

/** Close @p file, which may be NULL. If not all was written, remove it, set errno and give false.
 */
bool output_close(FILE *file, const char *path);

/** Closes and removes a file for which there has turned out to be nothing to write. */
void output_discard(FILE *file, const char *path);

/** XML has no way to write a control character, so those are shown as in the terminal. */
void write_xml_text(FILE *file, const char *text);

#endif
