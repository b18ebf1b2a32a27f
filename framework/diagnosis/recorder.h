/* The files of log.recorder. */
#ifndef WEFT_DIAGNOSIS_RECORDER_H
#define WEFT_DIAGNOSIS_RECORDER_H

#include <stdbool.h>
#include <stddef.h>

/** A new file of @p bytes, and its *path to retire. -1, after a warning, if there can be none. */
int weft_recorder_create(const char *directory, size_t bytes, char **path);

/**
 * Takes @p path. A process keeps the files of only a few ended communicators, failed ones first.
 */
void weft_recorder_retire(char *path, bool has_failed);

#endif
