/* Asks other ranks what they have made of a call. */
#ifndef WEFT_DIAGNOSIS_PEER_QUERY_H
#define WEFT_DIAGNOSIS_PEER_QUERY_H

#include "comm/task.h"
#include "diagnosis/summary.h"

weft_status weft_query_peer(const struct weft_task *task, int peer);

/** Answers to questions about earlier calls are dropped. */
bool weft_take_answer(const struct weft_task *task, int peer, double seconds,
                      struct weft_summary *answer);

/** Ask all ranks, wait a moment, and add to @p text which have the call, another, or none yet. */
void weft_query_all_peers(const struct weft_task *task, char text[WEFT_MESSAGE_BYTES]);

#endif
