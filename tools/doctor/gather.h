/*
 * Brings the reports of a launcher's ranks to rank 0. A communicator would not do, since it cannot
 * be made among nodes that differ in release or settings, and those are what the doctor is to find.
 */
#ifndef WEFT_DOCTOR_GATHER_H
#define WEFT_DOCTOR_GATHER_H

#include <json-c/json.h>

enum gathered {
    GATHERED_HERE,
    SENT_TO_RANK_0,
    LEFT_ALONE, /* stderr says why */
};

/** @p reports holds this rank's. On rank 0 it gets every rank's, with null for one that is late. */
enum gathered gather_reports(json_object *reports, const char *rendezvous, double seconds);

#endif
