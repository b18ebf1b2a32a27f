#include "diagnosis/summary.h"
#include "select/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "transfer/channel.h"

static bool is_asked_for(const struct weft_message *message,
                         const struct weft_question_of_calls *question)
{
    return message->number <= (message->kind == WEFT_MESSAGE_BLOCKS
                                   ? question->sequence
                                   : question->posted[message->kind == WEFT_MESSAGE_RECV]);
}

void weft_summarize(const struct weft_comm *comm, int peer,
                    const struct weft_question_of_calls *question, struct weft_summary *summary)
{
    const struct weft_status_page *page = comm->status_page;
    struct weft_message message;

    memset(summary, 0, sizeof(*summary));
    summary->asked = question->sequence;
    summary->latest = page->history.latest;
    for (int sends = 0; sends < 2; sends++) {
        summary->posted[sends] = page->peers[peer].posted[sends];
        summary->tagged[sends] = comm->peer_states[peer].tagged[sends];
    }
    summary->has_graphs = comm->memory->graphs.has_had_any;
    summary->puts = weft_puts_counted(comm, peer, true);
    const char *awaited = comm->shown_awaited;
    snprintf(summary->awaited, sizeof(summary->awaited), "%s", awaited ? awaited : "");
    summary->blocked_in = page->awaited == peer ? page->blocked_in : 0;
    for (uint64_t last = MIN(summary->asked, summary->latest);
         summary->call_count < WEFT_SUMMARY_CALLS &&
         weft_history_read(&page->history, last - summary->call_count,
                           &summary->calls[summary->call_count].record,
                           &summary->calls[summary->call_count].digest);)
        summary->call_count++;
    for (uint64_t index = page->messages.written;
         index-- > 0 && summary->message_count < WEFT_SUMMARY_MESSAGES &&
         weft_messages_read(&page->messages, index, &message);)
        if (message.peer == peer && is_asked_for(&message, question))
            summary->messages[summary->message_count++] = message;
}

weft_status weft_ask_for_summary(const struct weft_comm *comm, int peer, enum weft_tag tag,
                                 uint64_t sequence)
{
    const struct weft_peer_counters *counters = &comm->status_page->peers[peer];
    struct weft_question_of_calls question = {
        sequence, { counters->posted[false], counters->posted[true] }
    };

    return weft_control_send(comm->wireup.control, peer, WEFT_FRAME_QUESTION, tag, &question,
                             sizeof(question));
}

static bool is_sound(const struct weft_summary *summary)
{
    return summary->call_count <= WEFT_SUMMARY_CALLS &&
           summary->message_count <= WEFT_SUMMARY_MESSAGES;
}

bool weft_read_farewell(const struct weft_comm *comm, int peer, struct weft_summary *summary)
{
    return weft_control_peek(comm->wireup.control, peer, WEFT_TAG_FAREWELL, summary,
                             sizeof(*summary)) &&
           is_sound(summary);
}

bool weft_take_summary(const struct weft_comm *comm, int peer, enum weft_tag tag, double seconds,
                       struct weft_summary *summary)
{
    struct weft_frame *mail = weft_control_receive(comm->wireup.control, peer, tag, seconds);
    bool is_whole = mail && mail->header.bytes == sizeof(*summary);

    if (is_whole)
        memcpy(summary, mail->data, sizeof(*summary));
    free(mail);
    return is_whole && is_sound(summary);
}

const char *weft_differing_field(const struct weft_record *a, const struct weft_record *b)
{
    if (a->choice == WEFT_PROPOSED && b->choice == WEFT_PROPOSED)
        return NULL;
    if (a->collective != b->collective)
        return "collective";
    if (a->count != b->count)
        return "count";
    if (a->type != b->type)
        return "type";
    if (a->op != b->op)
        return "operator";
    return a->root != b->root ? "root" : NULL;
}

static const char *setting_against_groups(const struct weft_comm *comm, unsigned collective)
{
    const struct weft_table *table = comm->table;

    for (size_t i = table->first[collective]; i < table->first[collective + 1]; i++)
        if (table->choices.items[i].groups_barred_by)
            return table->choices.items[i].groups_barred_by->origin;
    return "the component's rule on groups";
}

weft_status weft_compare_records(const struct weft_comm *comm, const struct weft_record *ours,
                                 int peer, const struct weft_record *theirs, const char *sides)
{
    const char *field = weft_differing_field(ours, theirs);
    char our_call[WEFT_CALL_TEXT_BYTES];
    char their_call[WEFT_CALL_TEXT_BYTES];

    if (theirs->sequence != ours->sequence || ours->collective >= WEFT_NUM_COLLECTIVES)
        return WEFT_OK;
    weft_record_text(ours, our_call);
    weft_record_text(theirs, their_call);
    if (field)
        return weft_fail(
            WEFT_INVALID_USAGE, 0,
            "ranks differ in the %s of collective number %" PRIu64 ": rank %d called "
            "%s and rank %d called %s%s; all ranks must make the same calls in the same order",
            field, ours->sequence, comm->layout.rank, our_call, peer, their_call, sides);
    if (ours->choice != theirs->choice)
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "of ranks %d and %d, only one called %s, collective number %" PRIu64
                         ", inside a group, which changes its algorithm; group it everywhere or "
                         "nowhere, or set %s to true",
                         comm->layout.rank, peer, our_call, ours->sequence,
                         setting_against_groups(comm, ours->collective));
    return WEFT_OK;
}

weft_status weft_compare_calls(const struct weft_comm *comm, int peer,
                               const struct weft_summary *theirs)
{
    struct weft_record ours;
    uint64_t digest;
    uint64_t differs_by = 0;

    for (int i = theirs->call_count; i-- > 0;) {
        const struct weft_record *record = &theirs->calls[i].record;
        if (!weft_history_read(&comm->status_page->history, record->sequence, &ours, &digest) ||
            digest == theirs->calls[i].digest)
            continue;
        if (weft_compare_records(comm, &ours, peer, record, "") != WEFT_OK)
            return WEFT_INVALID_USAGE;
        differs_by = differs_by ? differs_by : record->sequence;
    }
    if (!differs_by)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "ranks %d and %d differ in a collective before number %" PRIu64
                     "; all ranks must make the same calls in the same order",
                     comm->layout.rank, peer, differs_by);
}

static bool find_counterpart(const struct weft_messages *messages, int peer,
                             const struct weft_message *theirs, struct weft_message *ours)
{
    int kind = theirs->kind == WEFT_MESSAGE_BLOCKS ? WEFT_MESSAGE_BLOCKS : !theirs->kind;

    for (uint64_t index = messages->written;
         index-- > 0 && weft_messages_read(messages, index, ours);)
        if (ours->peer == peer && ours->kind == kind && ours->number == theirs->number)
            return true;
    return false;
}

static weft_status compare_direction(const struct weft_message *sent, int sender,
                                     const struct weft_message *received, int receiver)
{
    if (sent->counts[true] == received->counts[false] && sent->type == received->type)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_USAGE, 0,
                     "rank %d sends count %" PRIu64 " of %s and rank %d receives count %" PRIu64
                     " of %s, in %s number %" PRIu64 "%s",
                     sender, sent->counts[true], weft_type_name(sent->type), receiver,
                     received->counts[false], weft_type_name(received->type),
                     sent->kind == WEFT_MESSAGE_BLOCKS ? "collective" : "message", sent->number,
                     sent->kind == WEFT_MESSAGE_BLOCKS ? "" : " between them");
}

weft_status weft_compare_messages(const struct weft_comm *comm, int peer,
                                  const struct weft_summary *theirs)
{
    weft_status status = WEFT_OK;
    struct weft_message ours;

    for (int i = theirs->message_count; i-- > 0 && status == WEFT_OK;) {
        const struct weft_message *message = &theirs->messages[i];
        if (!find_counterpart(&comm->status_page->messages, peer, message, &ours))
            continue;
        if (ours.kind != WEFT_MESSAGE_SEND)
            status = compare_direction(message, peer, &ours, comm->layout.rank);
        if (ours.kind != WEFT_MESSAGE_RECV && status == WEFT_OK)
            status = compare_direction(&ours, comm->layout.rank, message, peer);
    }
    return status;
}
