#include "diagnosis/page_json.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHOWN 8U /* calls, of each list */
#define LATE_SECONDS 0.01
#define PUT_ARRAY(json, key, array) put_array(json, key, array, sizeof(array))

/* An empty text becomes null. */
static void put_array(json_object *json, const char *key, const char *array, size_t size)
{
    int length = (int)strnlen(array, size - 1);

    weft_json_put(json, key, length ? json_object_new_string_len(array, length) : NULL);
}

static void put_real(json_object *json, const char *key, double value)
{
    bool is_sane = isfinite(value) && value > 0 && value < 1e12;

    weft_json_put(json, key, weft_json_real(is_sane ? value : 0, "%.6f"));
}

static void put_calls(json_object *list, const struct weft_status_page *page, uint64_t first,
                      uint64_t count)
{
    struct weft_record record;
    char text[WEFT_CALL_TEXT_BYTES];

    for (uint64_t i = 0; i < count; i++) {
        if (!weft_history_find(&page->history, first + i, &record))
            continue;
        json_object *call = weft_json_push(list, json_object_new_object());
        const struct weft_stamp *stamp = &page->stamps[record.sequence % WEFT_TIMED_CALLS];
        weft_record_text(&record, text);
        weft_json_put_int(call, "number", (int64_t)record.sequence);
        weft_json_put_text(call, "call", text);
        if (stamp->sequence == record.sequence && stamp->end >= stamp->start) {
            put_real(call, "start", stamp->start);
            put_real(call, "end", stamp->end);
        }
    }
}

/* Only if no collective has followed it. */
static void put_last_message(json_object *json, const struct weft_status_page *page)
{
    struct weft_message message;
    char text[WEFT_CALL_TEXT_BYTES] = "";

    if (page->messages.written &&
        weft_messages_read(&page->messages, page->messages.written - 1, &message) &&
        message.kind <= WEFT_MESSAGE_SEND && message.counts[!message.kind] == page->history.latest)
        snprintf(text, sizeof(text), "%s(count %" PRIu64 ", %s, peer %d)",
                 message.kind ? "send" : "recv", message.counts[message.kind],
                 weft_type_name(message.type), message.peer);
    PUT_ARRAY(json, "last_message", text);
}

static void put_progress(json_object *json, const struct weft_status_page *page)
{
    uint64_t latest = page->history.latest;
    uint64_t running = page->running;
    uint64_t past = running && running <= latest ? running - 1 : latest;
    uint64_t shown = MIN(past, page->stamp_from != UINT64_MAX ? WEFT_TIMED_CALLS - 1 : SHOWN);
    char call[WEFT_CALL_TEXT_BYTES];
    double since;

    weft_json_put_int(json, "collectives", (int64_t)latest);
    put_calls(weft_json_put(json, "last", json_object_new_array()), page, past + 1 - shown, shown);
    put_calls(weft_json_put(json, "pending", json_object_new_array()), page, past + 1,
              MIN(latest - past, SHOWN));
    put_last_message(json, page);
    if (!weft_page_unfinished_call(page, call, &since)) {
        weft_json_put(json, "unfinished", NULL);
        return;
    }
    json_object *unfinished = weft_json_put(json, "unfinished", json_object_new_object());
    bool is_stalled = (*page->waiting || page->failed_in_stall) && page->awaited >= 0 &&
                      page->awaited < page->header.nranks;
    weft_json_put_text(unfinished, "call", call);
    put_real(unfinished, "start", since);
    weft_json_put(unfinished, "waits_for", is_stalled ? json_object_new_int(page->awaited) : NULL);
}

static void put_failed_ranks(json_object *json, const struct weft_status_page *page)
{
    json_object *list = weft_json_put(json, "failed_ranks", json_object_new_array());
    int first = page->first_failed;

    for (int rank = 0; rank < page->header.nranks; rank++)
        if (rank == first || weft_has_failed(page->peers[rank].presence))
            weft_json_push(list, json_object_new_int(rank));
    weft_json_put(json, "first_failed",
                  first >= 0 && first < page->header.nranks ? json_object_new_int(first) : NULL);
}

static void put_counters(json_object *list, const struct weft_status_page *page)
{
    for (unsigned kind = 0; kind < WEFT_CALL_KINDS; kind++) {
        const struct weft_call_counters *counters = &page->counters[kind];
        if (!counters->calls)
            continue;
        json_object *json = weft_json_push(list, json_object_new_object());
        weft_json_put_text(json, "call",
                           kind == WEFT_KIND_SEND   ? "send"
                           : kind == WEFT_KIND_RECV ? "recv"
                                                    : weft_collective_name(kind));
        weft_json_put_int(json, "calls", (int64_t)counters->calls);
        weft_json_put_int(json, "bytes", (int64_t)counters->bytes);
        if (kind >= WEFT_KIND_RECV || page->header.on_gpu)
            continue;
        put_real(json, "seconds", (double)counters->nanoseconds * 1e-9);
        json_object *buckets = weft_json_put(json, "latencies", json_object_new_array());
        for (int i = 0; i < WEFT_LATENCY_BUCKETS; i++) {
            json_object *bucket = weft_json_push(buckets, json_object_new_object());
            weft_json_put(bucket, "up_to_us",
                          i + 1 < WEFT_LATENCY_BUCKETS ? json_object_new_int(1 << 2 * i) : NULL);
            weft_json_put_int(bucket, "calls", (int64_t)counters->latencies[i]);
        }
    }
}

static void put_peers(json_object *list, const struct weft_status_page *page, bool all_peers)
{
    static const char *const keys[] = { "collective_bytes_received", "collective_bytes_sent",
                                        "p2p_bytes_received", "p2p_bytes_sent" };

    for (int rank = 0; page->job && rank < page->header.nranks; rank++) {
        const struct weft_peer_counters *counters = &page->peers[rank];
        uint64_t any = counters->waited_ns;
        for (int i = 0; i < 4; i++)
            any |= counters->bytes[i / 2][i % 2];
        if (rank == page->header.rank || (!all_peers && !any))
            continue;
        json_object *peer = weft_json_push(list, json_object_new_object());
        weft_json_put_int(peer, "rank", rank);
        weft_json_put_int(peer, "host", counters->host);
        PUT_ARRAY(peer, "net", counters->net);
        for (int i = 0; i < 4; i++)
            weft_json_put_int(peer, keys[i], (int64_t)counters->bytes[i / 2][i % 2]);
        put_real(peer, "waited_seconds", (double)counters->waited_ns * 1e-9);
    }
}

static void put_links(json_object *list, const struct weft_status_page *page)
{
    for (uint32_t i = 0; i < MIN(page->path_count, WEFT_MAX_PATHS); i++) {
        const struct weft_path_counters *path = &page->paths[i];
        json_object *json = weft_json_push(list, json_object_new_object());
        weft_json_put_int(json, "peer", path->peer);
        PUT_ARRAY(json, "device", path->device);
        PUT_ARRAY(json, "peer_device", path->peer_device);
        weft_json_put(json, "up", json_object_new_boolean(!path->is_down));
        put_real(json, "mbit", path->mbit);
        put_real(json, "weight", path->weight);
        weft_json_put_int(json, "bytes", (int64_t)path->bytes);
        weft_json_put_int(json, "retransmits", (int64_t)path->retransmits);
        weft_json_put_int(json, "failovers", (int64_t)path->failovers);
    }
}

static void put_component_counters(json_object *list, const struct weft_status_page *page)
{
    const struct weft_named_counter *counters = weft_page_counters(page);

    for (size_t i = 0; i < WEFT_MAX_COUNTERS && *counters[i].name; i++) {
        json_object *json = weft_json_push(list, json_object_new_object());
        PUT_ARRAY(json, "component", counters[i].component);
        PUT_ARRAY(json, "counter", counters[i].name);
        weft_json_put_int(json, "value", (int64_t)counters[i].counter.value);
    }
}

json_object *weft_page_json(const struct weft_status_page *page, bool all_peers)
{
    static const char *const states[] = { "joining", "ready", "destroyed", "aborted" };
    json_object *json = json_object_new_object();
    char job[24] = "";

    if (page->job)
        snprintf(job, sizeof(job), "%016" PRIx64, (uint64_t)page->job);
    PUT_ARRAY(json, "name", page->header.name);
    PUT_ARRAY(json, "id", job);
    PUT_ARRAY(json, "job_id", page->job_id);
    weft_json_put_int(json, "rank", page->header.rank);
    weft_json_put_int(json, "ranks", page->header.nranks);
    PUT_ARRAY(json, "host", page->header.host);
    weft_json_put_int(json, "pid", page->header.pid);
    weft_json_put(json, "on_gpu", json_object_new_boolean(page->header.on_gpu != 0));
    weft_json_put_text(json, "state",
                       *page->failure ? "failed" : states[page->state % WEFT_LENGTH(states)]);
    PUT_ARRAY(json, "failure", page->failure);
    PUT_ARRAY(json, "waiting", page->waiting);
    put_real(json, "created_at", page->header.created_at);
    put_real(json, "alive_at", page->alive_at);
    put_failed_ranks(json, page);
    put_progress(json, page);
    put_counters(weft_json_put(json, "counters", json_object_new_array()), page);
    put_peers(weft_json_put(json, "peers", json_object_new_array()), page, all_peers);
    put_links(weft_json_put(json, "links", json_object_new_array()), page);
    put_component_counters(weft_json_put(json, "component_counters", json_object_new_array()),
                           page);
    return json;
}

static weft_status check_header(const struct weft_page_header *header, ssize_t got, size_t bytes)
{
    if (got < (ssize_t)sizeof(header->magic) || header->magic != WEFT_STATUS_PAGE_MAGIC)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         got ? "it is no record of Weft's" : "it is empty");
    if (got < (ssize_t)sizeof(*header))
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "it is cut short, at %zd bytes", got);
    if (header->version < 1 || header->version > WEFT_STATUS_PAGE_VERSION)
        return weft_fail(
            WEFT_INVALID_ARGUMENT, 0,
            "it has version %u, and this Weft reads up to %d; use the release that wrote it",
            header->version, WEFT_STATUS_PAGE_VERSION);
    if (header->checksum != weft_page_checksum(header) || header->nranks < 1 ||
        header->nranks > WEFT_MAX_RANKS || header->rank < 0 || header->rank >= header->nranks)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "its header is garbled");
    size_t wanted = header->version == 1 ? weft_page_counters_offset(header->nranks)
                                         : weft_status_page_bytes(header->nranks);
    if (bytes != wanted)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "it is %s: %zu bytes in place of %zu",
                         bytes < wanted ? "cut short" : "too long", bytes, wanted);
    return WEFT_OK;
}

weft_status weft_page_read(int fd, struct weft_status_page **page)
{
    struct weft_page_header header;
    struct stat facts;

    *page = NULL;
    if (fstat(fd, &facts) != 0 || !S_ISREG(facts.st_mode))
        return weft_fail(WEFT_INVALID_ARGUMENT, 0, "it is not a plain file");
    size_t bytes = (size_t)facts.st_size;
    weft_status status = check_header(&header, pread(fd, &header, sizeof(header), 0), bytes);
    if (status != WEFT_OK)
        return status;
    size_t whole = weft_status_page_bytes(header.nranks);
    struct weft_status_page *copy = aligned_alloc(64, roundup(whole, (size_t)64));
    if (!copy)
        return weft_fail_memory();
    memset((char *)copy + bytes, 0, whole - bytes); /* what an earlier version lacks */
    errno = 0;
    if (pread(fd, copy, bytes, 0) != (ssize_t)bytes)
        status = weft_fail(WEFT_INVALID_ARGUMENT, errno, "it cannot be read to its end");
    else if (memcmp(&copy->header.checksum, &header.checksum, sizeof(header.checksum)) != 0 ||
             copy->end_magic != WEFT_STATUS_PAGE_MAGIC || copy->state > WEFT_PAGE_ABORTED ||
             copy->path_count > WEFT_MAX_PATHS)
        status = weft_fail(WEFT_INVALID_ARGUMENT, 0, "it is garbled");
    if (status == WEFT_OK) {
        copy->header = header;
        *page = copy;
    } else {
        free(copy);
    }
    return status;
}

struct lateness {
    int rank;
    double awaited, waited; /* the longest that one rank did for it; all that it did itself */
};

static int latest_first(const void *left, const void *right)
{
    const struct lateness *a = left;
    const struct lateness *b = right;
    double difference = (b->awaited - b->waited) - (a->awaited - a->waited);

    return difference != 0 ? (difference > 0 ? 1 : -1) : a->rank - b->rank;
}

static int rank_in(json_object *json, int nranks)
{
    int rank = json_object_get_int(json_object_object_get(json, "rank"));
    return rank >= 0 && rank < nranks ? rank : 0;
}

/* A rank that only passes a wait on has waited as long itself, so that much is not its doing. */
void weft_put_late_ranks(json_object *job, json_object *pages, int nranks)
{
    struct lateness *all = calloc((size_t)nranks, sizeof(*all));
    json_object *list = weft_json_put(job, "late", json_object_new_array());

    for (size_t i = 0; all && pages && i < json_object_array_length(pages); i++) {
        json_object *page = json_object_array_get_idx(pages, i);
        json_object *peers = json_object_object_get(page, "peers");
        for (size_t p = 0;
             json_object_is_type(peers, json_type_array) && p < json_object_array_length(peers);
             p++) {
            json_object *peer = json_object_array_get_idx(peers, p);
            double seconds = json_object_get_double(json_object_object_get(peer, "waited_seconds"));
            struct lateness *awaited = &all[rank_in(peer, nranks)];
            awaited->rank = rank_in(peer, nranks);
            awaited->awaited = MAX(awaited->awaited, seconds);
            all[rank_in(page, nranks)].waited += seconds;
        }
    }
    if (all)
        qsort(all, (size_t)nranks, sizeof(*all), latest_first);
    for (int i = 0; all && i < nranks && all[i].awaited - all[i].waited > LATE_SECONDS; i++) {
        json_object *json = weft_json_push(list, json_object_new_object());
        weft_json_put_int(json, "rank", all[i].rank);
        put_real(json, "seconds", all[i].awaited - all[i].waited);
    }
    free(all);
}
