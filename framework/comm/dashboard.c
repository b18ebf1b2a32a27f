#include "comm/dashboard.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "comm/link.h"

weft_status weft_dashboard_open(struct weft_comm *comm)
{
    size_t bytes = weft_dashboard_bytes(comm->layout.nranks);
    struct weft_dashboard *dashboard = MAP_FAILED;

    int fd = memfd_create(WEFT_DASHBOARD_NAME, MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, (off_t)bytes) == 0)
        dashboard = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (dashboard == MAP_FAILED) {
        weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot make a memory file; check ulimit -n and -v");
        if (fd >= 0)
            close(fd);
        return WEFT_SYSTEM_ERROR;
    }
    dashboard->rank = comm->layout.rank;
    dashboard->nranks = comm->layout.nranks;
    memcpy(dashboard->name, comm->name, sizeof(dashboard->name));
    dashboard->magic = WEFT_DASHBOARD_MAGIC;
    comm->dashboard = dashboard;
    comm->dashboard_fd = fd;
    return WEFT_OK;
}

void weft_dashboard_ready(const struct weft_comm *comm)
{
    for (int rank = 0; rank < comm->layout.nranks; rank++) {
        struct weft_dashboard_peer *peer = &comm->dashboard->peers[rank];
        const struct weft_module *net = weft_net_between(comm, rank);
        peer->host = comm->host_of[rank];
        snprintf(peer->net, sizeof(peer->net), "%s", net ? net->name : "");
    }
    comm->dashboard->is_ready = true;
}

void weft_dashboard_close(struct weft_comm *comm)
{
    if (!comm->dashboard)
        return;
    munmap(comm->dashboard, weft_dashboard_bytes(comm->layout.nranks));
    close(comm->dashboard_fd);
}
