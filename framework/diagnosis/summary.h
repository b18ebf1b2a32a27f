/* A rank's last calls as it tells them to a peer, and how that peer compares them with its own. */
#ifndef WEFT_DIAGNOSIS_SUMMARY_H
#define WEFT_DIAGNOSIS_SUMMARY_H

#include "diagnosis/peer_state.h"
#include "diagnosis/status_page.h"

#define WEFT_SUMMARY_CALLS 16
#define WEFT_SUMMARY_MESSAGES 32

/** How far the asker has come. The answer leaves out what is later. */
struct weft_question_of_calls {
    uint64_t sequence;
    uint64_t posted[2]; /* its receives from, and sends to, the peer */
};

/** Both lists have the latest first. */
struct weft_summary {
    uint64_t asked, latest;
    uint64_t posted[2], tagged[2];    /* its receives from, and sends to, the asker */
    uint64_t puts;                    /* to it, that have gone by a link */
    char awaited[WEFT_AWAITED_BYTES]; /* what it waits for, if that is no rank */
    uint32_t blocked_in;              /* as on the page, if it waits for the asker */
    bool has_graphs;
    uint16_t call_count, message_count;
    struct {
        struct weft_record record;
        uint64_t digest;
    } calls[WEFT_SUMMARY_CALLS];
    struct weft_message messages[WEFT_SUMMARY_MESSAGES];
};

void weft_summarize(const struct weft_comm *comm, int peer,
                    const struct weft_question_of_calls *question, struct weft_summary *summary);

weft_status weft_ask_for_summary(const struct weft_comm *comm, int peer, enum weft_tag tag,
                                 uint64_t sequence);

/** The oldest that has come with @p tag, or does within @p seconds. */
bool weft_take_summary(const struct weft_comm *comm, int peer, enum weft_tag tag, double seconds,
                       struct weft_summary *summary);

/** What @p peer sent as it left, if it has. It stays for the next call that asks. */
bool weft_read_farewell(const struct weft_comm *comm, int peer, struct weft_summary *summary);

/** Returns the first field in which two records of one number differ, or NULL. */
const char *weft_differing_field(const struct weft_record *a, const struct weft_record *b);

/* Each of these makes the first difference that it finds this thread's error. */

/** @p sides goes into the message. */
weft_status weft_compare_records(const struct weft_comm *comm, const struct weft_record *ours,
                                 int peer, const struct weft_record *theirs, const char *sides);
weft_status weft_compare_calls(const struct weft_comm *comm, int peer,
                               const struct weft_summary *theirs);
weft_status weft_compare_messages(const struct weft_comm *comm, int peer,
                                  const struct weft_summary *theirs);

#endif
