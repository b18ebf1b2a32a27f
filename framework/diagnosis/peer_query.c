#include "diagnosis/peer_query.h"

#include "base/clock.h"
#include "base/text.h"

#define MOST_RANKS 256 /* each costs a connection */
#define QUERY_SECONDS 0.25

weft_status weft_query_peer(const struct weft_task *task, int peer)
{
    return weft_ask_for_summary(task->comm, peer, WEFT_TAG_RECORD, task->record.sequence);
}

bool weft_take_answer(const struct weft_task *task, int peer, double seconds,
                      struct weft_summary *answer)
{
    while (weft_take_summary(task->comm, peer, WEFT_TAG_RECORD, seconds, answer))
        if (answer->asked == task->record.sequence)
            return true;
    return false;
}

enum comparison {
    SILENT,
    BEHIND,
    ALIKE,
    UNLIKE,
};

static char compare_with(const struct weft_record *ours, const struct weft_summary *answer)
{
    if (answer->latest < ours->sequence)
        return BEHIND;
    return !answer->call_count || memcmp(ours, &answer->calls->record, sizeof(*ours)) == 0 ? ALIKE
                                                                                           : UNLIKE;
}

void weft_query_all_peers(const struct weft_task *task, char text[WEFT_MESSAGE_BYTES])
{
    static const char *const labels[] = { [SILENT] = "silent",
                                          [BEHIND] = "behind",
                                          [ALIKE] = "with this rank's call",
                                          [UNLIKE] = "with another" };
    const struct weft_layout *layout = &task->comm->layout;
    double until = weft_now() + QUERY_SECONDS;
    struct weft_summary answer;
    char comparisons[MOST_RANKS] = { SILENT };

    if (!weft_call_is_collective(&task->call) || layout->nranks < 3 || layout->nranks > MOST_RANKS)
        return;
    for (int rank = 0; rank < layout->nranks; rank++)
        if (rank != layout->rank)
            weft_query_peer(task, rank);
    for (int rank = 0; rank < layout->nranks; rank++)
        if (rank != layout->rank && weft_take_answer(task, rank, until - weft_now(), &answer))
            comparisons[rank] = compare_with(&task->record, &answer);
    comparisons[layout->rank] = ALIKE;
    for (int comparison = UNLIKE; comparison >= SILENT; comparison--) {
        char ranks[96] = "";
        weft_append_ranges(ranks, sizeof(ranks), comparisons, layout->nranks, (char)comparison);
        if (*ranks)
            weft_append(text, WEFT_MESSAGE_BYTES, "; ranks %s: %s", labels[comparison], ranks);
    }
}
