#include "diagnosis/status_page.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/hash.h"
#include "base/signals.h"
#include "base/system.h"
#include "diagnosis/recorder.h"
#include "diagnosis/writer.h"
#include "transfer/link.h"

_Static_assert(WEFT_NUM_COLLECTIVES <= WEFT_KIND_RECV, "every collective has its counters");

uint64_t weft_page_checksum(const struct weft_page_header *header)
{
    uint64_t sum = 1;

    for (size_t i = 0; i < offsetof(struct weft_page_header, checksum); i++)
        sum = weft_hash_mix(sum, ((const unsigned char *)header)[i]);
    return sum;
}

/* A forked child is no rank, so it does not get the file. Nobody can truncate it either. */
static int open_memory_file(const char *name, size_t bytes)
{
    int fd = WEFT_PRIVATE_DESCRIPTOR(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    sigset_t before;

    weft_write_signals_block(&before);
    bool failed = fd < 0 || ftruncate(fd, (off_t)bytes) != 0;
    weft_write_signals_restore(&before, failed);
    if (!failed) {
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK);
        return fd;
    }
    int error = errno;
    weft_log(WEFT_LOG_WARN, "`weft status` cannot show this rank (%s); raise ulimit -n and -f",
             strerror(error));
    if (fd >= 0)
        close(fd);
    errno = error;
    return -1;
}

static void write_header(const struct weft_comm *comm, struct weft_page_header *header)
{
    header->version = WEFT_STATUS_PAGE_VERSION;
    header->on_gpu = !comm->accel.properties.host_memory;
    header->rank = comm->layout.rank;
    header->nranks = comm->layout.nranks;
    header->pid = getpid();
    snprintf(header->host, sizeof(header->host), "%s", weft_host_name());
    memcpy(header->name, comm->name, sizeof(header->name));
    header->created_at = weft_time_of_day();
    header->magic = WEFT_STATUS_PAGE_MAGIC;
    header->checksum = weft_page_checksum(header);
}

/* A scheduler's id comes before a launcher's. torchrun's is "none" unless the user gives one. */
static const char *job_id_of(const struct weft_core_config *config)
{
    static const char *const variables[] = { "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
                                             "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE" };

    for (size_t i = 0; !*config->job_id && i < WEFT_LENGTH(variables); i++) {
        const char *id = secure_getenv(variables[i]);
        if (id && *id && strcmp(id, "none") != 0)
            return id;
    }
    return config->job_id;
}

weft_status weft_status_page_open(struct weft_comm *comm)
{
    const struct weft_core_config *config = &comm->runtime->core;
    size_t bytes = weft_status_page_bytes(comm->layout.nranks);
    bool is_recorded = config->recorder && *config->recorder;
    int fd = open_memory_file(WEFT_STATUS_PAGE_NAME, bytes);

    struct weft_status_page *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                         fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (page == MAP_FAILED) {
        weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot map the status page; check ulimit -v");
        if (fd >= 0)
            close(fd);
        return WEFT_SYSTEM_ERROR;
    }
    /* Each page of it would otherwise cost one of the first calls several times its own time. */
    memset(&page->history, 0, sizeof(page->history));
    page->first_failed = page->awaited = -1;
    page->alive_at = weft_time_of_day();
    page->stamp_from = is_recorded || *config->timeline ? 0 : UINT64_MAX;
    page->end_magic = WEFT_STATUS_PAGE_MAGIC;
    weft_copy_cut(page->job_id, sizeof(page->job_id), job_id_of(config));
    write_header(comm, &page->header);
    comm->status_page = page;
    comm->peer_counters = page->peers;
    comm->status_page_fd = fd;
    comm->table_fd = -1;
    comm->recorder = is_recorded ? weft_recorder_open(config->recorder, page, fd) : NULL;
    return WEFT_OK;
}

/*
 * The table holds the job's secrets, so it stays out of the page, which may be a file to pass on.
 */
static void show_table(struct weft_comm *comm, uint64_t job)
{
    struct iovec parts[] = { { &job, sizeof(job) },
                             { (void *)weft_control_table(comm->control),
                               (size_t)comm->layout.nranks * sizeof(struct weft_member) } };

    comm->table_fd = open_memory_file(WEFT_TABLE_FILE_NAME, sizeof(job) + parts[1].iov_len);
    if (comm->table_fd >= 0 && writev(comm->table_fd, parts, 2) < 0)
        weft_log(WEFT_LOG_WARN, "`weft status --job` cannot start at this rank (%s)",
                 strerror(errno));
}

void weft_status_page_ready(struct weft_comm *comm)
{
    struct weft_status_page *page = comm->status_page;
    const struct weft_member *table = weft_control_table(comm->control);
    uint64_t job = 1;

    for (int rank = 0; rank < comm->layout.nranks; rank++) {
        struct weft_peer_counters *peer = &page->peers[rank];
        const struct weft_module *net = weft_net_between(comm, rank);
        peer->host = comm->host_of[rank];
        snprintf(peer->net, sizeof(peer->net), "%s", net ? net->name : "");
        job = weft_hash_mix(job, table[rank].label);
    }
    page->job = job | 1;
    show_table(comm, page->job);
    page->state = WEFT_PAGE_READY;
    if (comm->recorder) /* so that even a rank that is killed at once is known as this job's */
        weft_writer_sync();
}

struct path_sums {
    bool is_seen[WEFT_MAX_PATHS];
    uint64_t most_bytes[WEFT_MAX_PATHS];
    struct weft_path_counters items[WEFT_MAX_PATHS];
    uint32_t count;
};

/* Collectives and sends have a link each. Their counts add up, and the busier gives the rate. */
static void add_path(void *context, const struct weft_link *link, const struct weft_net_path *path)
{
    struct path_sums *sums = context;
    uint32_t i = 0;

    if (!link->sends || link->net->ops.net.within_host)
        return;
    while (i < sums->count &&
           (sums->items[i].peer != link->peer ||
            strncmp(sums->items[i].device, path->device, sizeof(sums->items[i].device) - 1) != 0))
        i++;
    if (i == WEFT_MAX_PATHS)
        return;
    struct weft_path_counters *sum = &sums->items[i];
    if (!sums->is_seen[i]) {
        *sum = (struct weft_path_counters){ .peer = link->peer };
        snprintf(sum->device, sizeof(sum->device), "%s", path->device);
        snprintf(sum->peer_device, sizeof(sum->peer_device), "%s", path->peer_device);
    }
    sums->is_seen[i] = true;
    sums->count = MAX(sums->count, i + 1);
    sum->is_down |= !path->usable;
    sum->bytes += path->bytes;
    sum->retransmits += path->retransmits;
    sum->failovers = MAX(sum->failovers, path->failovers);
    if (path->bytes >= sums->most_bytes[i]) {
        sums->most_bytes[i] = path->bytes;
        sum->mbit = path->mbit;
        sum->weight = path->weight;
    }
}

/* Paths that have been closed keep their last figures. */
static void refresh_paths(const struct weft_comm *comm, struct weft_status_page *page)
{
    struct path_sums *sums = calloc(1, sizeof(*sums));

    if (!sums)
        return;
    sums->count = MIN(page->path_count, WEFT_MAX_PATHS);
    memcpy(sums->items, page->paths, sums->count * sizeof(*page->paths));
    weft_links_visit_paths(comm, add_path, sums);
    memcpy(page->paths, sums->items, sums->count * sizeof(*page->paths));
    page->path_count = sums->count;
    free(sums);
}

static void refresh_counters(const struct weft_runtime *runtime, struct weft_status_page *page)
{
    for (size_t i = 0; i < runtime->counter_count; i++) {
        const struct weft_named_counter *own = &runtime->counters[i];
        struct weft_named_counter *shown = &weft_page_counters(page)[i];
        memcpy(shown, own, offsetof(struct weft_named_counter, counter));
        shown->counter.value = __atomic_load_n(&own->counter.value, __ATOMIC_RELAXED);
    }
}

void weft_status_page_refresh(const struct weft_comm *comm)
{
    struct weft_status_page *page = comm->status_page;

    page->alive_at = weft_time_of_day();
    if (page->state != WEFT_PAGE_READY)
        return;
    int first_failed = weft_control_first_failed(comm->wireup.control);
    for (int rank = 0; first_failed >= 0 && rank < comm->layout.nranks; rank++)
        page->peers[rank].presence = weft_control_presence(comm->wireup.control, rank);
    page->first_failed = first_failed;
    refresh_paths(comm, page);
    refresh_counters(comm->runtime, page);
}

bool weft_page_unfinished_call(const struct weft_status_page *page, char text[WEFT_CALL_TEXT_BYTES],
                               double *since)
{
    uint64_t running = page->running;
    struct weft_record record;

    if ((*page->waiting || page->failed_in_stall) && *page->stalled_call) {
        snprintf(text, WEFT_CALL_TEXT_BYTES, "%.*s", WEFT_CALL_TEXT_BYTES - 1, page->stalled_call);
        *since = page->stalled_since;
        return true;
    }
    if (!weft_history_find(&page->history, running, &record))
        return false;
    weft_record_text(&record, text);
    weft_append(text, WEFT_CALL_TEXT_BYTES, ", collective number %" PRIu64, running);
    const struct weft_stamp *stamp = &page->stamps[running % WEFT_TIMED_CALLS];
    *since = stamp->sequence == running ? stamp->start : MAX(page->stamped_at, page->alive_at);
    return true;
}

void weft_status_page_close(struct weft_comm *comm)
{
    struct weft_status_page *page = comm->status_page;
    const struct weft_error_state *failure = &comm->health.failure;

    if (!page)
        return;
    if (weft_error_status(failure) != WEFT_OK)
        memcpy(page->failure, failure->text, sizeof(page->failure));
    refresh_counters(comm->runtime, page);
    page->alive_at = weft_time_of_day();
    page->state = comm->health.cancelled ? WEFT_PAGE_ABORTED : WEFT_PAGE_DESTROYED;
    if (comm->table_fd >= 0)
        close(comm->table_fd);
    if (comm->recorder) {
        weft_recorder_close(comm->recorder);
        return;
    }
    munmap(page, weft_status_page_bytes(comm->layout.nranks));
    if (comm->status_page_fd >= 0)
        close(comm->status_page_fd);
}
