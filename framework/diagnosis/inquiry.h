/* Asks a peer that is waited for what it is doing, and judges from that whether to go on waiting.
 */
#ifndef WEFT_DIAGNOSIS_INQUIRY_H
#define WEFT_DIAGNOSIS_INQUIRY_H

#include "diagnosis/peer_query.h"

#define WEFT_QUESTION_SECONDS 0.5

/** Of a collective that has been signed, with its number. */
void weft_task_text(const struct weft_task *task, char text[WEFT_CALL_TEXT_BYTES]);

/** An error if the loss of a rank leaves no hope for a call that has waited from @p since. */
weft_status weft_check_for_loss(const struct weft_task *task, int peer, double since, double now,
                                bool is_patient);

/** Likewise if @p peer has left, or what it says shows that the two ranks disagree. */
weft_status weft_inquire(const struct weft_task *task, int peer, double since, double now);

/** For a receive from any rank: an error once no rank is left that could send. */
weft_status weft_inquire_of_any(const struct weft_task *task, double since, double now);

/** Say how the calls of this rank and @p peer differ, which a signature has shown them to. */
weft_status weft_explain_mismatch(const struct weft_task *task, int peer);

/** A link to @p peer has failed with @p status. Say what has become of that rank, if anything. */
weft_status weft_explain_broken_link(const struct weft_task *task, int peer, weft_status status);

#endif
