/* Writes a document as XML that RCCL or NCCL, and this component, read back. */
#include "topo/document.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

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

weft_status document_write(const struct document *document, const char *path, bool may_fail)
{
    FILE *file = fopen(path, "we");
    if (file) {
        write_element(file, document->root, 0);
        bool written = !ferror(file);
        if (fclose(file) == 0 && written)
            return WEFT_OK;
    }
    if (may_fail) {
        document->services->log(WEFT_LOG_WARN, "cannot write NCCL_TOPO_DUMP_FILE, %s: %s", path,
                                strerror(errno));
        return WEFT_OK;
    }
    return document->services->fail(WEFT_SYSTEM_ERROR, errno,
                                    "cannot write %s; choose another topo.dump_file", path);
}
