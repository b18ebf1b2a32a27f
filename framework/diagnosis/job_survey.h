/* Asks every rank of a running job for its status page, at the port that it listens on anyway. */
#ifndef WEFT_DIAGNOSIS_JOB_SURVEY_H
#define WEFT_DIAGNOSIS_JOB_SURVEY_H

#include "diagnosis/page_json.h"

/** Takes @p own, which is @p page as JSON. With no @p table, the result has only that rank. */
json_object *weft_survey_job(const struct weft_status_page *page, json_object *own,
                             struct weft_member *table);

#endif
