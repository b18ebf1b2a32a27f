#include "diagnosis/responder.h"

#include "diagnosis/audit.h"
#include "diagnosis/page_json.h"
#include "diagnosis/summary.h"
#include "diagnosis/timeline.h"

static void *tell_status(const struct weft_comm *comm, size_t *bytes)
{
    char *text = NULL;

    weft_status_page_refresh(comm);
    if (weft_json_finish(weft_page_json(comm->status_page, false), &text) != WEFT_OK)
        return NULL;
    *bytes = strlen(text);
    return text;
}

void *weft_respond(void *owner, const struct weft_frame *question, size_t *bytes)
{
    const struct weft_comm *comm = owner;
    struct weft_question_of_calls asked;

    if (!comm->status_page)
        return NULL;
    if (question->header.tag == WEFT_TAG_STATUS)
        return tell_status(comm, bytes);
    if (question->header.from < 0 || question->header.bytes != sizeof(asked))
        return NULL;
    struct weft_summary *summary = malloc(sizeof(*summary));
    if (!summary)
        return NULL;
    memcpy(&asked, question->data, sizeof(asked));
    weft_summarize(comm, question->header.from, &asked, summary);
    *bytes = sizeof(*summary);
    return summary;
}

void weft_respond_to_tick(void *owner)
{
    struct weft_comm *comm = owner;

    weft_status_page_refresh(comm);
    weft_audit_step(comm);
    weft_timeline_flush(comm->timeline);
}
