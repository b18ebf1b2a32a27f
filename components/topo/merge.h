/* Fits a document to the machine and to the job at hand. Check document_status() afterwards. */
#ifndef WEFT_TOPO_MERGE_H
#define WEFT_TOPO_MERGE_H

#include "topo/document.h"

/** What keeps a file from describing a machine by itself, or NULL. Sets *line where it can. */
const char *document_lack(const struct document *document, unsigned long *line);

/** Whether it has an element for each port and each GPU of @p job. */
bool document_covers(const struct document *document, const struct weft_topo_job *job);

/** Add what only @p live has. What the document says stands, except which devices exist. */
void document_merge(struct document *document, const struct document *live);

/** Leave the job's ports, if it names any, as the only ones. A port's dev is its index. */
void document_use_ports(struct document *document, const struct weft_topo_job *job);

/** Leave the job's GPUs, if it has any, as the only ones, and give them the job's ranks. */
void document_use_gpus(struct document *document, const struct weft_topo_job *job);

/** Drop the branches that lead to no GPU and no port. */
void document_drop_unused(struct document *document);

/** Drop every host but the first. Returns whether there were others. */
bool document_keep_first_host(struct document *document);

#endif
