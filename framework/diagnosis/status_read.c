/* Reads another process's status pages. Nothing in them is trusted. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/inspect.h>

#include "comm/names.h"
#include "config/json.h"
#include "diagnosis/status_page.h"
#include "wireup/protocol.h"

#define SHOWN 8U /* calls, of each list */
#define TEXT(array) ((array)[sizeof(array) - 1] = '\0', *(array) ? (array) : NULL)

static void put_calls(json_object *list, const struct weft_history *history, uint64_t first,
                      uint64_t count)
{
    struct weft_record record;
    char text[WEFT_CALL_TEXT_BYTES];

    for (uint64_t i = 0; i < MIN(count, SHOWN); i++) {
        if (!weft_history_find(history, first + i, &record))
            continue;
        json_object *call = weft_json_push(list, json_object_new_object());
        weft_record_text(&record, text);
        weft_json_put_int(call, "number", (int64_t)record.sequence);
        weft_json_put_text(call, "call", text);
    }
}

static json_object *describe(struct weft_status_page *copy)
{
    static const char *const keys[2][2] = { { "collective_bytes_received",
                                              "collective_bytes_sent" },
                                            { "p2p_bytes_received", "p2p_bytes_sent" } };
    json_object *json = json_object_new_object();
    uint64_t latest = copy->history.latest;
    uint64_t past = copy->running && copy->running <= latest ? copy->running - 1 : latest;

    weft_json_put_text(json, "name", TEXT(copy->name));
    weft_json_put_int(json, "rank", copy->rank);
    weft_json_put_int(json, "ranks", copy->nranks);
    weft_json_put_text(json, "state",
                       *copy->failure   ? "failed"
                       : copy->is_ready ? "ready"
                                        : "joining");
    weft_json_put_text(json, "failure", TEXT(copy->failure));
    weft_json_put_text(json, "waiting", TEXT(copy->waiting));
    weft_json_put_int(json, "collectives", (int64_t)latest);
    put_calls(weft_json_put(json, "last", json_object_new_array()), &copy->history,
              past + 1 - MIN(past, SHOWN), past);
    put_calls(weft_json_put(json, "pending", json_object_new_array()), &copy->history, past + 1,
              latest - past);
    json_object *peers = weft_json_put(json, "peers", json_object_new_array());
    for (int rank = 0; copy->is_ready && rank < copy->nranks; rank++) {
        if (rank == copy->rank)
            continue;
        json_object *peer = weft_json_push(peers, json_object_new_object());
        weft_json_put_int(peer, "rank", rank);
        weft_json_put_int(peer, "host", copy->peers[rank].host);
        weft_json_put_text(peer, "net", TEXT(copy->peers[rank].net));
        for (int i = 0; i < 4; i++)
            weft_json_put_int(peer, keys[i / 2][i % 2],
                              (int64_t)copy->peers[rank].bytes[i / 2][i % 2]);
    }
    return json;
}

/* One that is just being made or closed is passed over. */
static void read_status_page(int directory, const char *entry, json_object *list)
{
    static const char wanted[] = "/memfd:" WEFT_STATUS_PAGE_NAME " ";
    char target[sizeof(wanted)] = "";
    struct stat facts;

    if (readlinkat(directory, entry, target, sizeof(target) - 1) < 0 || strcmp(target, wanted) != 0)
        return;
    int fd = openat(directory, entry, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return;
    size_t bytes = fstat(fd, &facts) == 0 ? (size_t)facts.st_size : 0;
    struct weft_status_page *copy =
        bytes > sizeof(*copy) && bytes <= weft_status_page_bytes(WEFT_MAX_RANKS) ? malloc(bytes)
                                                                                 : NULL;
    if (copy && read(fd, copy, bytes) == (ssize_t)bytes && copy->magic == WEFT_STATUS_PAGE_MAGIC &&
        copy->nranks > 0 && weft_status_page_bytes(copy->nranks) == bytes)
        weft_json_push(list, describe(copy));
    free(copy);
    close(fd);
}

weft_status weft_inspect_process(int pid, char **json)
{
    char path[32];

    if (!json)
        return weft_report_null(__func__, "json");
    snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    DIR *directory = opendir(path);
    if (!directory)
        return weft_report(weft_fail(
            WEFT_INVALID_ARGUMENT, 0,
            errno == ENOENT ? "there is no process %d; give the id of a rank on this host"
                            : "process %d is not yours to look into; ask as the user who runs it",
            pid));
    json_object *root = json_object_new_object();
    weft_json_put_int(root, "pid", pid);
    json_object *list = weft_json_put(root, "communicators", json_object_new_array());
    for (const struct dirent *entry; (entry = readdir(directory));)
        read_status_page(dirfd(directory), entry->d_name, list);
    closedir(directory);
    return weft_report(weft_json_finish(root, json));
}
