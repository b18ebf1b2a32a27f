/* Reads the files of log.recorder, and says of each communicator which rank stopped first. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/inspect.h>

#include "diagnosis/page_json.h"

#define SILENT_SECONDS 3.0 /* a rank marks its record every second, by its host's clock */

typedef WEFT_ARRAY(struct weft_status_page *) page_list;

/** The records of one communicator, by rising rank. */
struct job {
    struct weft_status_page **pages;
    size_t count;
};

/* Each record adds its signature, or nothing, to the digest of the one before. */
static bool has_whole_history(const struct weft_status_page *page)
{
    uint64_t latest = page->history.latest;
    struct weft_record record;
    uint64_t before = 0;
    uint64_t digest;
    bool follows = false;

    /* The process may have died while it rewrote the oldest slot. */
    uint64_t first = latest - MIN(latest, WEFT_HISTORY_LENGTH - 1) + 1;
    for (uint64_t sequence = first; sequence - first < latest - first + 1; sequence++) {
        bool is_kept = weft_history_read(&page->history, sequence, &record, &digest);
        /* The process may also have died while it renewed the file. */
        bool is_overtaken =
            record.sequence > latest && (record.sequence - sequence) % WEFT_HISTORY_LENGTH == 0;
        if (is_kept
                ? follows && digest != before && digest != before + weft_record_signature(&record)
                : !is_overtaken)
            return false;
        follows = is_kept;
        before = digest;
    }
    return page->running <= latest || !latest;
}

static weft_status read_record(int directory, const char *name, page_list *pages)
{
    struct weft_status_page *page = NULL;
    weft_status status = WEFT_OK;

    int fd = openat(directory, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return weft_fail(WEFT_INVALID_ARGUMENT, errno, "it cannot be opened");
    /* The rank may still be running, and overtake a read. */
    for (int tries = 0; tries < 3 && status == WEFT_OK && !page; tries++) {
        status = weft_page_read(fd, &page);
        if (page && !has_whole_history(page)) {
            free(page);
            page = NULL;
        }
    }
    close(fd);
    if (!page)
        return status == WEFT_OK ? weft_fail(WEFT_INVALID_ARGUMENT, 0, "its calls are garbled")
                                 : status;
    if (!WEFT_RESERVE(*pages, 1)) {
        free(page);
        return weft_fail_memory();
    }
    pages->items[pages->count++] = page;
    return WEFT_OK;
}

static const struct weft_status_page *page_of(const struct job *job, int rank)
{
    for (size_t i = 0; i < job->count; i++)
        if (job->pages[i]->header.rank == rank)
            return job->pages[i];
    return NULL;
}

/* The rank that it waited for as it ended, if it had for a while; or -1. */
static int awaited_by(const struct weft_status_page *page)
{
    bool was_stalled = *page->waiting || page->failed_in_stall == WEFT_FAILED_WAITING;

    return was_stalled && *page->stalled_call && page->awaited >= 0 &&
                   page->awaited < page->header.nranks
               ? page->awaited
               : -1;
}

/* A hung job is killed in any order, so what it hung on counts for more than who died first. */
static int end_of_the_waits(const struct job *job)
{
    for (size_t i = 0; i < job->count; i++) {
        const struct weft_status_page *page = job->pages[i];
        int rank = -1;
        for (size_t steps = 0; page && awaited_by(page) >= 0 && steps <= job->count; steps++)
            page = page_of(job, rank = awaited_by(page));
        if (rank >= 0 && (!page || awaited_by(page) < 0))
            return rank;
    }
    return -1;
}

static int first_seen_to_fail(const struct job *job)
{
    size_t most = 0;
    int found = -1;

    for (size_t i = 0; i < job->count && most <= job->count / 2; i++) {
        int rank = job->pages[i]->first_failed;
        size_t witnesses = 0;
        if (rank < 0 || rank >= job->pages[i]->header.nranks || rank == found)
            continue;
        for (size_t other = 0; other < job->count; other++)
            witnesses += job->pages[other]->first_failed == rank;
        found = witnesses > most ? rank : found;
        most = MAX(most, witnesses);
    }
    return found;
}

static uint64_t progress_of(const struct weft_status_page *page)
{
    return page->running ? 2 * page->running - 1 : 2 * page->history.latest;
}

static bool stopped_before(const struct weft_status_page *a, const struct weft_status_page *b)
{
    if (a->alive_at < b->alive_at - SILENT_SECONDS || b->alive_at < a->alive_at - SILENT_SECONDS)
        return a->alive_at < b->alive_at;
    return progress_of(a) < progress_of(b);
}

/* Among the ranks that never ended their communicator. */
static int least_advanced(const struct job *job)
{
    const struct weft_status_page *least = NULL;
    bool stands_out = job->count == 1;

    for (size_t i = 0; i < job->count; i++)
        if (job->pages[i]->state <= WEFT_PAGE_READY &&
            (!least || stopped_before(job->pages[i], least)))
            least = job->pages[i];
    for (size_t i = 0; least && i < job->count; i++)
        stands_out |=
            job->pages[i]->state > WEFT_PAGE_READY || stopped_before(least, job->pages[i]);
    return least && stands_out ? least->header.rank : -1;
}

static bool needs_every_rank(const struct weft_record *record)
{
    return record->collective == WEFT_BARRIER ||
           (record->count &&
            (record->collective == WEFT_ALL_REDUCE || record->collective == WEFT_ALL_GATHER ||
             record->collective == WEFT_REDUCE_SCATTER || record->collective == WEFT_ALL_TO_ALL));
}

/* A killed rank's record lacks its last moments, but it began each such call that another ended. */
static bool find_call_past_record(const struct job *job, const struct weft_status_page *own,
                                  struct weft_record *found)
{
    uint64_t known = own->history.latest;
    struct weft_record record;

    for (size_t i = 0; i < job->count && !own->header.on_gpu; i++) {
        const struct weft_status_page *other = job->pages[i];
        for (uint64_t ended = other->running ? other->running - 1 : other->history.latest;
             ended > known && weft_history_find(&other->history, ended, &record); ended--) {
            if (needs_every_rank(&record)) {
                *found = record;
                known = ended;
            }
        }
    }
    return known > own->history.latest;
}

static void put_place(json_object *json, const struct job *job, int rank)
{
    const struct weft_status_page *page = page_of(job, rank);
    char call[WEFT_CALL_TEXT_BYTES] = "";
    const char *where = "in";
    struct weft_record record;
    double since;

    for (size_t i = 0; !page && !*call && i < job->count; i++)
        weft_page_unfinished_call(job->pages[i], call, &since);
    if (!page) {
        where = "in or before";
    } else if (find_call_past_record(job, page, &record)) {
        where = "in or after";
        weft_numbered_record_text(&record, call);
    } else if (!weft_page_unfinished_call(page, call, &since) &&
               weft_history_find(&page->history, page->history.latest, &record)) {
        where = page->header.on_gpu ? "after enqueuing" : "after";
        weft_numbered_record_text(&record, call);
    }
    weft_json_put_text(json, "where", *call ? where : NULL);
    weft_json_put_text(json, "call", *call ? call : NULL);
}

static json_object *find_first_stopped(const struct job *job)
{
    const char *evidence = "the others waited for it";
    int rank = end_of_the_waits(job);

    if (rank < 0 && (rank = first_seen_to_fail(job)) >= 0)
        evidence = "the others saw it fail";
    if (rank < 0 && (rank = least_advanced(job)) >= 0)
        evidence = "its record ends first";
    if (rank < 0)
        return NULL;
    json_object *json = json_object_new_object();
    weft_json_put_int(json, "rank", rank);
    weft_json_put_text(json, "evidence", evidence);
    put_place(json, job, rank);
    return json;
}

static json_object *describe_job(const struct job *job)
{
    static const char *const shared[] = { "name", "id", "job_id", "ranks" };
    json_object *json = json_object_new_object();
    json_object *members = json_object_new_array();

    for (size_t i = 0; i < job->count; i++) {
        json_object *member = weft_json_push(members, weft_page_json(job->pages[i], false));
        for (size_t key = 0; i == 0 && key < WEFT_LENGTH(shared); key++)
            weft_json_put(json, shared[key],
                          json_object_get(json_object_object_get(member, shared[key])));
    }
    weft_json_put(json, "first_stopped", find_first_stopped(job));
    weft_put_late_ranks(json, members, job->pages[0]->header.nranks);
    weft_json_put(json, "members", members);
    return json;
}

/* Ranks that never met have no number in common, so those are grouped by their count alone. */
static int by_job(const struct weft_status_page *a, const struct weft_status_page *b)
{
    return a->job != b->job ? (a->job < b->job ? -1 : 1) : a->header.nranks - b->header.nranks;
}

static int by_job_and_rank(const void *left, const void *right)
{
    const struct weft_status_page *a = *(struct weft_status_page *const *)left;
    const struct weft_status_page *b = *(struct weft_status_page *const *)right;

    return by_job(a, b) ? by_job(a, b) : a->header.rank - b->header.rank;
}

static double creation_of(const void *item)
{
    json_object *members = json_object_object_get(*(json_object *const *)item, "members");
    json_object *first = members ? json_object_array_get_idx(members, 0) : NULL;

    return json_object_get_double(json_object_object_get(first, "created_at"));
}

static int by_creation(const void *left, const void *right)
{
    return (creation_of(left) > creation_of(right)) - (creation_of(left) < creation_of(right));
}

static void put_jobs(json_object *list, const page_list *pages)
{
    if (!list || !pages->count)
        return;
    qsort((void *)pages->items, pages->count, sizeof(void *), by_job_and_rank);
    for (size_t first = 0, end = 0; first < pages->count; first = end) {
        while (end < pages->count && by_job(pages->items[first], pages->items[end]) == 0)
            end++;
        weft_json_push(list, describe_job(&(struct job){ pages->items + first, end - first }));
    }
    json_object_array_sort(list, by_creation);
}

weft_status weft_inspect_records(const char *directory, char **json)
{
    page_list pages = { 0 };

    if (!directory || !json)
        return weft_report_null(__func__, "directory or json");
    DIR *entries = opendir(directory);
    if (!entries)
        return weft_report(weft_fail(WEFT_INVALID_ARGUMENT, 0,
                                     "cannot list %s (%s); give the directory of log.recorder",
                                     directory, strerror(errno)));
    json_object *root = json_object_new_object();
    json_object *skipped = weft_json_put(root, "skipped", json_object_new_array());
    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (!strstr(entry->d_name, WEFT_RECORD_SUFFIX) ||
            read_record(dirfd(entries), entry->d_name, &pages) == WEFT_OK)
            continue;
        json_object *item = weft_json_push(skipped, json_object_new_object());
        weft_json_put_text(item, "file", entry->d_name);
        weft_json_put_text(item, "reason", weft_error_text());
    }
    closedir(entries);
    put_jobs(weft_json_put(root, "communicators", json_object_new_array()), &pages);
    for (size_t i = 0; i < pages.count; i++)
        free(pages.items[i]);
    free((void *)pages.items);
    return weft_report(weft_json_finish(root, json));
}
