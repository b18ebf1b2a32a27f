#include "diagnosis/status_page.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "comm/nets.h"

weft_status weft_status_page_open(struct weft_comm *comm)
{
    size_t bytes = weft_status_page_bytes(comm->layout.nranks);
    struct weft_status_page *status_page = MAP_FAILED;

    int fd = memfd_create(WEFT_STATUS_PAGE_NAME, MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, (off_t)bytes) == 0)
        status_page = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (status_page == MAP_FAILED) {
        weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot make a memory file; check ulimit -n and -v");
        if (fd >= 0)
            close(fd);
        return WEFT_SYSTEM_ERROR;
    }
    status_page->rank = comm->layout.rank;
    status_page->nranks = comm->layout.nranks;
    memcpy(status_page->name, comm->name, sizeof(status_page->name));
    status_page->magic = WEFT_STATUS_PAGE_MAGIC;
    comm->status_page = status_page;
    comm->peer_counters = status_page->peers;
    comm->paths = &status_page->paths;
    comm->status_page_fd = fd;
    return WEFT_OK;
}

void weft_status_page_ready(const struct weft_comm *comm)
{
    for (int rank = 0; rank < comm->layout.nranks; rank++) {
        struct weft_peer_counters *peer = &comm->status_page->peers[rank];
        const struct weft_module *net = weft_net_between(comm, rank);
        peer->host = comm->host_of[rank];
        snprintf(peer->net, sizeof(peer->net), "%s", net ? net->name : "");
    }
    comm->status_page->is_ready = true;
}

void weft_status_page_close(struct weft_comm *comm)
{
    if (!comm->status_page)
        return;
    munmap(comm->status_page, weft_status_page_bytes(comm->layout.nranks));
    close(comm->status_page_fd);
}
