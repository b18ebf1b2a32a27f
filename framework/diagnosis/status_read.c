/*
 * Finds the ranks of a process or of this host through /proc, and through one of them a whole job.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/inspect.h>

#include "diagnosis/job_survey.h"
#include "diagnosis/page_json.h"

static DIR *open_descriptors(int pid)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    DIR *directory = opendir(path);
    if (!directory)
        weft_fail(WEFT_INVALID_ARGUMENT, 0,
                  errno == ENOENT
                      ? "there is no process %d; give the id of a rank on this host"
                      : "process %d is not yours to look into; ask as the user who runs it",
                  pid);
    return directory;
}

/* Opens the next descriptor whose target has @p name in it; -1 at the end. */
static int open_next(DIR *directory, const char *name)
{
    char target[PATH_MAX];

    for (const struct dirent *entry; (entry = readdir(directory));) {
        ssize_t length = readlinkat(dirfd(directory), entry->d_name, target, sizeof(target) - 1);
        target[length < 0 ? 0 : length] = '\0';
        int fd = strstr(target, name)
                     ? openat(dirfd(directory), entry->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                     : -1;
        if (fd >= 0)
            return fd;
    }
    return -1;
}

static bool is_of_unknown_format(int fd)
{
    struct weft_page_header header;

    return pread(fd, &header, sizeof(header), 0) == sizeof(header) && header.magic &&
           (header.magic != WEFT_STATUS_PAGE_MAGIC || header.version > WEFT_STATUS_PAGE_VERSION);
}

/* One that is just being made or closed is passed over. One of another release is noted. */
static struct weft_status_page *next_page(DIR *directory, json_object *process)
{
    struct weft_status_page *page = NULL;

    for (int fd; !page && (fd = open_next(directory, "/memfd:" WEFT_STATUS_PAGE_NAME " ")) >= 0;
         close(fd))
        if (weft_page_read(fd, &page) != WEFT_OK && is_of_unknown_format(fd))
            weft_json_put_text(process, "unreadable",
                               "it runs another release of Weft than this " WEFT_VERSION
                               "; ask with that release's `weft`");
    return page;
}

static json_object *describe_process(int pid, DIR *directory)
{
    json_object *root = json_object_new_object();

    weft_json_put_int(root, "pid", pid);
    json_object *list = weft_json_put(root, "communicators", json_object_new_array());
    for (struct weft_status_page *page; (page = next_page(directory, root)); free(page))
        weft_json_push(list, weft_page_json(page, true));
    closedir(directory);
    return root;
}

weft_status weft_inspect_process(int pid, char **json)
{
    if (!json)
        return weft_report_null(__func__, "json");
    DIR *directory = open_descriptors(pid);
    return weft_report(directory ? weft_json_finish(describe_process(pid, directory), json)
                                 : WEFT_INVALID_ARGUMENT);
}

static bool is_own_process(DIR *all, const char *name)
{
    struct stat facts;

    return *name >= '1' && *name <= '9' && fstatat(dirfd(all), name, &facts, 0) == 0 &&
           (facts.st_uid == geteuid() || geteuid() == 0);
}

weft_status weft_inspect_node(char **json)
{
    if (!json)
        return weft_report_null(__func__, "json");
    DIR *all = opendir("/proc");
    if (!all)
        return weft_report(
            weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot list processes; mount /proc"));
    json_object *root = json_object_new_object();
    json_object *list = weft_json_put(root, "processes", json_object_new_array());
    for (const struct dirent *entry; (entry = readdir(all));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        DIR *directory = is_own_process(all, entry->d_name) ? open_descriptors(pid) : NULL;
        json_object *process = directory ? describe_process(pid, directory) : NULL;
        json_object *found = json_object_object_get(process, "communicators");
        if ((found && json_object_array_length(found)) ||
            json_object_object_get(process, "unreadable"))
            weft_json_push(list, process);
        else
            json_object_put(process);
    }
    closedir(all);
    return weft_report(weft_json_finish(root, json));
}

/* The table of @p page's communicator, to free; or NULL. */
static struct weft_member *read_table(int pid, const struct weft_status_page *page)
{
    size_t bytes = (size_t)page->header.nranks * sizeof(struct weft_member);
    struct weft_member *table = malloc(bytes);
    DIR *directory = table ? open_descriptors(pid) : NULL;
    bool is_found = false;
    uint64_t job;

    for (int fd; directory && !is_found &&
                 (fd = open_next(directory, "/memfd:" WEFT_TABLE_FILE_NAME " ")) >= 0;
         close(fd))
        is_found = pread(fd, &job, sizeof(job), 0) == sizeof(job) && job == page->job &&
                   pread(fd, table, bytes, sizeof(job)) == (ssize_t)bytes;
    if (directory)
        closedir(directory);
    if (is_found)
        return table;
    free(table);
    return NULL;
}

/* A process may hold several ranks of one communicator. */
static bool is_listed(json_object *list, json_object *page)
{
    json_object *id = json_object_object_get(page, "id");

    for (size_t i = 0; id && list && i < json_object_array_length(list); i++)
        if (json_object_equal(id, json_object_object_get(json_object_array_get_idx(list, i), "id")))
            return true;
    return false;
}

weft_status weft_inspect_job(int pid, char **json)
{
    if (!json)
        return weft_report_null(__func__, "json");
    DIR *directory = open_descriptors(pid);
    if (!directory)
        return weft_report(WEFT_INVALID_ARGUMENT);
    json_object *root = json_object_new_object();
    weft_json_put_int(root, "pid", pid);
    json_object *list = weft_json_put(root, "communicators", json_object_new_array());
    for (struct weft_status_page *page; (page = next_page(directory, root)); free(page)) {
        json_object *own = weft_page_json(page, false);
        if (is_listed(list, own)) {
            json_object_put(own);
            continue;
        }
        bool is_ours = page->header.version == WEFT_STATUS_PAGE_VERSION;
        struct weft_member *table = is_ours ? read_table(pid, page) : NULL;
        if (!is_ours)
            weft_json_put_text(root, "unreadable",
                               "it runs an earlier release of Weft than this " WEFT_VERSION
                               "; only that release's `weft` can ask the job's other ranks");
        weft_json_push(list, weft_survey_job(page, own, table));
        free(table);
    }
    closedir(directory);
    return weft_report(weft_json_finish(root, json));
}
