/* Which configuration files are read, and in which order. Of two files, the later wins. */
#ifndef WEFT_LOADER_CONFIG_FILES_H
#define WEFT_LOADER_CONFIG_FILES_H

#include "config/document.h"

/** config.json, and then the files of the config.d beside it, by name. */
weft_status weft_read_system_files(weft_entries *entries);

/** @p paths are joined by colons. Accepts NULL. */
weft_status weft_read_named_files(weft_entries *entries, const char *paths);

#endif
