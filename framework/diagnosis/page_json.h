/* A status page as JSON. Nothing in the page is trusted. */
#ifndef WEFT_DIAGNOSIS_PAGE_JSON_H
#define WEFT_DIAGNOSIS_PAGE_JSON_H

#include "config/json.h"
#include "diagnosis/status_page.h"

/** Without @p all_peers, those with no traffic and no waits are left out. */
json_object *weft_page_json(const struct weft_status_page *page, bool all_peers);

/**
 * Read and check the page in @p fd. *page is to free. An error says what is wrong with the file.
 */
weft_status weft_page_read(int fd, struct weft_status_page **page);

/** Give @p job a list of the ranks that made others wait, from its array of such pages. */
void weft_put_late_ranks(json_object *job, json_object *pages, int nranks);

#endif
