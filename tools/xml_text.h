#ifndef WEFT_TOOLS_XML_TEXT_H
#define WEFT_TOOLS_XML_TEXT_H

#include <stdio.h>
#include <string.h>

/** XML has no way to write a control character, so those are shown as in the terminal. */
static inline void write_xml_text(FILE *file, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        fprintf(file, *c < ' ' ? "\\x%02x" : strchr("<>&\"'", *c) ? "&#%d;" : "%c", *c);
}

#endif
