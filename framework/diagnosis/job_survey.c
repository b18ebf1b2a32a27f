#include "diagnosis/job_survey.h"

#include "base/clock.h"

#define AT_ONCE 128
#define ANSWER_SECONDS 2.0
#define TICK_MS 20

struct inquiry {
    struct weft_wire channel;
    int rank;
    double since;
};

static json_object *describe_absent(struct weft_member *member, int rank, const char *state)
{
    json_object *json = json_object_new_object();

    member->host[WEFT_HOST_BYTES - 1] = '\0';
    weft_json_put_int(json, "rank", rank);
    weft_json_put_text(json, "host", member->host);
    weft_json_put_int(json, "pid", member->pid);
    weft_json_put_text(json, "state", state);
    return json;
}

static void begin(struct inquiry *inquiry, int rank, const struct weft_member *member)
{
    struct weft_frame_header header = {
        .kind = WEFT_FRAME_QUESTION, .from = -1, .tag = WEFT_TAG_STATUS, .to = member->mailbox
    };

    inquiry->rank = rank;
    inquiry->since = weft_now();
    if (weft_wire_dial(&inquiry->channel, &member->address) == WEFT_OK)
        weft_wire_queue(&inquiry->channel, header, NULL);
}

/* False while the answer may yet come. */
static bool conclude(struct inquiry *inquiry, struct weft_member *member, json_object **answer)
{
    const struct weft_wire *channel = &inquiry->channel;
    struct weft_frame *frame;
    weft_status status = WEFT_OK;

    *answer = NULL;
    while (!*answer && (status = weft_wire_pump(&inquiry->channel, &frame)) == WEFT_OK) {
        if (frame->header.kind == WEFT_FRAME_MAIL)
            *answer = json_tokener_parse(frame->data);
        free(frame);
    }
    if (json_object_is_type(*answer, json_type_object))
        return true;
    json_object_put(*answer);
    if (status == WEFT_IN_PROGRESS && weft_now() - inquiry->since < ANSWER_SECONDS)
        return false;
    const char *state = "unreachable";
    if (channel->dialer && weft_dialer_was_refused(channel->dialer))
        state = "gone";
    else if (channel->fd >= 0 ||
             (channel->dialer && weft_dialer_connected_socket(channel->dialer) >= 0))
        state = status == WEFT_IN_PROGRESS ? "stopped" : "gone";
    *answer = describe_absent(member, inquiry->rank, state);
    return true;
}

static void ask_all(json_object *members, struct weft_member *table, int nranks)
{
    struct inquiry inquiries[AT_ONCE];
    struct pollfd fds[AT_ONCE * WEFT_DIALER_FDS];
    json_object *answer;

    for (int next = 0, count = 0; next < nranks || count;) {
        int watched = 0;
        for (; next < nranks && count < AT_ONCE; next++)
            begin(&inquiries[count++], next, &table[next]);
        for (int i = 0; i < count;) {
            struct inquiry *each = &inquiries[i];
            if (!conclude(each, &table[each->rank], &answer)) {
                watched += weft_wire_watch(&inquiries[i++].channel, fds + watched);
                continue;
            }
            if (json_object_array_put_idx(members, (size_t)each->rank, answer) != 0)
                json_object_put(answer);
            weft_wire_close(&each->channel);
            *each = inquiries[--count];
        }
        if (count)
            poll(fds, (nfds_t)watched, TICK_MS);
    }
}

json_object *weft_survey_job(const struct weft_status_page *page, json_object *own,
                             struct weft_member *table)
{
    static const char *const shared[] = { "name", "id", "job_id", "ranks" };
    json_object *job = json_object_new_object();

    for (size_t i = 0; i < WEFT_LENGTH(shared); i++)
        weft_json_put(job, shared[i], json_object_get(json_object_object_get(own, shared[i])));
    json_object *members = weft_json_put(job, "members", json_object_new_array());
    if (!table || !members) {
        weft_json_push(members, own);
    } else {
        ask_all(members, table, page->header.nranks);
        /* This rank's page can be read even if it does not answer. */
        json_object *told = json_object_array_get_idx(members, (size_t)page->header.rank);
        weft_json_put(own, "state", json_object_get(json_object_object_get(told, "state")));
        if (json_object_object_get(told, "peers") ||
            json_object_array_put_idx(members, (size_t)page->header.rank, own) != 0)
            json_object_put(own);
    }
    weft_put_late_ranks(job, members, page->header.nranks);
    return job;
}
