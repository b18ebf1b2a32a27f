/* Flight records. The input edits those of a real job, since most of one is not worth guessing. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <weft/inspect.h>

#include "diagnosis/status_page.h"
#include "fuzz/fuzz.h"

#define RANKS 2

struct edit {
    uint8_t rank, value;
    uint8_t is_near_start, is_run; /* a run takes away a text's end */
    uint32_t offset;
};

static char directory[] = "/tmp/weft-fuzz-XXXXXX";
static struct record {
    int fd;
    char name[256];
    struct weft_status_page *original, *edited;
} records[RANKS];

static void record_a_job(void)
{
    weft_comm *comms[RANKS];
    int values[RANKS] = { 0 };

    setenv("WEFT_SOCKET_IFNAME", "lo", 1);
    setenv("WEFT_LOG_RECORDER", directory, 1);
    if (weft_comm_init_all(comms, RANKS, (int[]){ WEFT_DEVICE_HOST, WEFT_DEVICE_HOST }) != WEFT_OK)
        abort();
    weft_group_start();
    for (int rank = 0; rank < RANKS; rank++)
        weft_all_reduce(&values[rank], &values[rank], 1, WEFT_INT32, WEFT_SUM, comms[rank], NULL);
    weft_group_end();
    for (int rank = 0; rank < RANKS; rank++)
        weft_comm_abort(comms[rank]);
}

static void remove_records(void)
{
    char path[512];

    for (int rank = 0; rank < RANKS; rank++) {
        snprintf(path, sizeof(path), "%s/%s", directory, records[rank].name);
        unlink(path);
    }
    rmdir(directory);
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    size_t bytes = weft_status_page_bytes(RANKS);
    struct record *record = records;

    if (!mkdtemp(directory))
        abort();
    atexit(remove_records);
    record_a_job();
    DIR *entries = opendir(directory);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (!strstr(entry->d_name, WEFT_RECORD_SUFFIX))
            continue;
        snprintf(record->name, sizeof(record->name), "%s", entry->d_name);
        record->fd = openat(dirfd(entries), entry->d_name, O_RDWR);
        record->original =
            mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        record->edited = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, record->fd, 0);
        memcpy(record->original, record->edited, bytes);
        record++;
    }
    if (record != records + RANKS)
        abort();
    return closedir(entries);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t bytes = weft_status_page_bytes(RANKS);
    struct edit edit;
    char *json = NULL;

    for (int rank = 0; rank < RANKS; rank++)
        memcpy(records[rank].edited, records[rank].original, bytes);
    for (; size >= sizeof(edit); data += sizeof(edit), size -= sizeof(edit)) {
        memcpy(&edit, data, sizeof(edit));
        size_t offset =
            edit.offset %
            (edit.is_near_start % 2 ? offsetof(struct weft_status_page, waiting) : bytes);
        memset((char *)records[edit.rank % RANKS].edited + offset, edit.value,
               edit.is_run % 2 ? MIN(16 * (size_t)edit.is_run, bytes - offset) : 1);
    }
    for (int rank = 0; rank < RANKS; rank++)
        records[rank].edited->header.checksum = weft_page_checksum(&records[rank].edited->header);
    weft_inspect_records(directory, &json);
    free(json);
    return 0;
}
