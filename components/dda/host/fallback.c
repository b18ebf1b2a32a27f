#include "dda/host/fallback.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "dda/host/spans.h"

static uint64_t ticket_for(uint64_t serial, int rank)
{
    return serial << 32 | (uint32_t)(rank + 1);
}

/*
 * After EFAULT, the caller's buffer may also be shorter than the call says, and touching it would
 * crash. The kernel reaches this process's side of a copy as its own loads and stores would.
 */
static weft_status copy_piece(const struct dda_host *host, int error, void *callers, char *reply,
                              size_t bytes, bool is_input)
{
    struct iovec local = { callers, bytes };
    struct iovec remote = { reply, bytes };

    if (error == EFAULT) {
        ssize_t copied = (is_input ? process_vm_writev : process_vm_readv)(
            (pid_t)syscall(SYS_gettid), &local, 1, &remote, 1, 0);
        if (copied == (ssize_t)bytes)
            return WEFT_OK;
        if (copied >= 0 || errno == EFAULT)
            return host->peers.services->fail(
                WEFT_INVALID_ARGUMENT, EFAULT,
                "cannot use the %s buffer; check that it is as large as the call says",
                is_input ? "send" : "receive");
    }
    memcpy(is_input ? reply : callers, is_input ? callers : reply, bytes);
    return WEFT_OK;
}

weft_status dda_fetch_by_request(struct dda_host *host, int rank, char *to, size_t bytes,
                                 struct weft_progress *progress)
{
    struct dda_read_request *request = &host->peers.of[own_rank(host)].segment->request;
    const struct dda_peer *peer = &host->peers.of[rank];

    if (request->ticket) {
        if (peer->segment->reply_ticket != ticket_for(host->fallback.serial, own_rank(host)))
            return WEFT_IN_PROGRESS;
        weft_status status = copy_piece(host, peer->refusal, to + host->fallback.fetched,
                                        peer->segment->reply, request->bytes, false);
        if (status != WEFT_OK)
            return status;
        host->fallback.fetched += request->bytes;
        request->ticket = 0;
    }
    progress->moved = true;
    if (host->fallback.fetched == bytes) {
        host->fallback.fetched = 0;
        return WEFT_OK;
    }
    request->offset = host->offset + host->fallback.fetched;
    request->bytes = MIN(bytes - host->fallback.fetched, DDA_REPLY_BYTES);
    request->error = peer->refusal;
    request->ticket = ticket_for(++host->fallback.serial, rank);
    return WEFT_IN_PROGRESS;
}

static void stage_from_now_on(struct dda_peers *peers, const void *input, int reader, int error)
{
    if (error == EFAULT) {
        peers->unreadable = input;
        return;
    }
    if (peers->single_copy)
        peers->services->log(
            WEFT_LOG_WARN,
            "rank %d can no longer read the memory of rank %d (process_vm_readv: %s), so "
            "large buffers are copied twice from now on; allow ptrace, or use weft_mem_alloc",
            reader, peers->layout->rank, strerror(error));
    peers->single_copy = false;
}

weft_status dda_serve_requests(struct dda_host *host, struct weft_progress *progress)
{
    struct dda_shm_segment *own = host->peers.of[own_rank(host)].segment;
    uint64_t last = own->reply_ticket;

    if (last && host->peers.of[(uint32_t)last - 1].segment->request.ticket ==
                    ticket_for(last >> 32, own_rank(host)))
        return WEFT_OK;
    for (int distance = 1; distance < rank_count(host); distance++) {
        int reader = peer_at(host, distance);
        const struct dda_read_request *request = &host->peers.of[reader].segment->request;
        uint64_t ticket = request->ticket;
        if (ticket != ticket_for(ticket >> 32, own_rank(host)))
            continue;
        struct span block = input_for(host, reader);
        size_t offset = MIN(request->offset, block.bytes);
        weft_status status =
            copy_piece(host, request->error, (char *)input_at(host, block) + offset, own->reply,
                       MIN(MIN(request->bytes, DDA_REPLY_BYTES), block.bytes - offset), true);
        if (status != WEFT_OK)
            return status;
        stage_from_now_on(&host->peers, host->call->send, reader, request->error);
        own->reply_ticket = ticket_for(ticket >> 32, reader);
        progress->moved = true;
        break;
    }
    return WEFT_OK;
}
