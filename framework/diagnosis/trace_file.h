/* A JSON array of trace events, one to a line, that several ranks may add to. */
#ifndef WEFT_DIAGNOSIS_TRACE_FILE_H
#define WEFT_DIAGNOSIS_TRACE_FILE_H

#include "config/json.h"

struct weft_trace_file;

/**
 * A file that holds something else is an error. One that cannot be opened is a warning, and leaves
 * *file NULL too.
 */
weft_status weft_trace_file_open(const char *pattern, struct weft_trace_file **file);

/** Takes the array @p events, which may be NULL. Never waits for the disk. */
void weft_trace_file_add(struct weft_trace_file *file, json_object *events);

void weft_trace_file_close(struct weft_trace_file *file);

#endif
