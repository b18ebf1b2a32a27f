/* Writes a document as XML that RCCL or NCCL, and this component, read back. */
#include "topo/document.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/utf8.h>

#include "common/file_limit.h"

static void write_value(FILE *file, const char *value)
{
    for (; *value; value++)
        if (strchr("<>&\"\t\n\r", *value))
            fprintf(file, "&#%d;", *value);
        else
            fputc((unsigned char)*value < ' ' ? '?' : *value, file);
}

static void write_element(FILE *file, const struct element *element, int indent)
{
    fprintf(file, "%*s<%s", indent, "", topo_tag_names[element->tag]);
    for (enum attribute attribute = 0; attribute < ATTRIBUTES; attribute++) {
        if (!element->values[attribute])
            continue;
        fprintf(file, " %s=\"", topo_attribute_names[attribute]);
        write_value(file, element->values[attribute]);
        fputc('"', file);
    }
    fputs(element->first ? ">\n" : "/>\n", file);
    EACH(child, element)
        write_element(file, child, indent + 2);
    if (element->first)
        fprintf(file, "%*s</%s>\n", indent, "", topo_tag_names[element->tag]);
}

/* A part of a file would pass for a machine, or fail a later job, so it is removed. */
static bool save(const char *text, size_t bytes, const char *path)
{
    FILE *file = file_may_grow_to(bytes) ? fopen(path, "we") : NULL;
    struct stat facts;

    if (!file)
        return false;
    bool is_written = fwrite(text, 1, bytes, file) == bytes;
    if (fclose(file) == 0 && is_written)
        return true;
    int error = errno;
    if (lstat(path, &facts) == 0 && S_ISREG(facts.st_mode))
        unlink(path);
    errno = error;
    return false;
}

weft_status document_write(const struct document *document, const char *path, bool may_fail)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *memory = open_memstream(&text, &bytes);

    if (memory)
        write_element(memory, document->root, 0);
    bool is_saved = memory && fclose(memory) == 0 && save(weft_utf8_mend(text), bytes, path);
    free(text);
    if (is_saved)
        return WEFT_OK;
    if (may_fail) {
        document->services->log(WEFT_LOG_WARN,
                                "cannot write NCCL_TOPO_DUMP_FILE (topo.dump_file), %s: %s", path,
                                strerror(errno));
        return WEFT_OK;
    }
    return document->services->fail(WEFT_SYSTEM_ERROR, errno,
                                    "cannot write %s; choose another topo.dump_file", path);
}
