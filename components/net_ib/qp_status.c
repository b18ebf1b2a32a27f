#include "net_ib/qp_status.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

/* The check exposes a word, or an address that goes with it, that was read while it changed. */
union status_word {
    uint64_t word;
    struct {
        uint32_t value;
        uint16_t epoch, check;
    };
};

static const struct verbs_address no_address;

static uint16_t check_of(union status_word status, const struct verbs_address *address)
{
    const uint64_t parts[] = { address->gid.global.subnet_prefix, address->gid.global.interface_id,
                               address->lid, (uint64_t)status.epoch << 32 | status.value };
    uint64_t hash = 0;

    for (size_t i = 0; i < sizeof(parts) / sizeof(parts[0]); i++)
        hash = (hash ^ hash >> 32 ^ parts[i]) * 0x9e3779b97f4a7c15U;
    return (uint16_t)(hash >> 48) ^ 0x5a5aU;
}

static void store(_Atomic uint64_t *word, uint32_t value, uint16_t epoch,
                  const struct verbs_address *address)
{
    union status_word status = { .value = value, .epoch = epoch };

    status.check = check_of(status, address);
    atomic_store_explicit(word, status.word, memory_order_release);
}

/*
 * False if the word is torn or older than @p epoch: copies over different QPs may pass each other.
 */
static bool load(const _Atomic uint64_t *word, uint16_t epoch, const struct verbs_address *address,
                 union status_word *status)
{
    status->word = atomic_load_explicit(word, memory_order_relaxed);
    return status->check == check_of(*status, address) &&
           verbs_epochs_since(status->epoch, epoch) >= 0;
}

void verbs_publish_status(struct verbs_link *link, int qp)
{
    store(&link->control->qp_status[qp].delivered, link->qps[qp].delivered, link->qps[qp].epoch,
          &no_address);
}

void verbs_announce_status(struct verbs_link *link, int qp)
{
    const struct verbs_qp *self = &link->qps[qp];
    const struct verbs_member *member = &link->members[self->member];
    struct verbs_qp_status *status = &link->control->qp_status[qp];

    verbs_publish_status(link, qp);
    status->address = (struct verbs_address){ .gid = member->gid.gid, .lid = member->lid };
    store(&status->number, self->qp->qp_num, self->number_epoch, &status->address);
    for (int i = 0; i < link->qp_count; i++)
        link->qps[i].doorbell_due = true;
    link->status_is_due = true;
}

void verbs_apply_peer_status(struct verbs_link *link, const struct verbs_qp_status status[])
{
    for (int i = 0; i < link->qp_count; i++) {
        struct verbs_qp *qp = &link->qps[i];
        struct verbs_address address = status[i].address;
        union status_word word;

        if (load(&status[i].number, qp->peer_number_epoch, &address, &word)) {
            qp->peer_address = address;
            qp->peer_number = word.value;
            qp->peer_number_epoch = word.epoch;
        }
        if (!load(&status[i].delivered, qp->peer_epoch, &no_address, &word))
            continue;
        qp->peer_epoch = word.epoch;
        if ((int32_t)(word.value - qp->peer_delivered) > 0 || (word.epoch & 1) ||
            (int32_t)(word.value - qp->delivered) >= 0)
            qp->peer_delivered = word.value;
    }
}

static void drop_socket(struct verbs_link *link)
{
    close(link->socket);
    link->socket = -1;
}

/* News comes only in answer to the peer's or to a failure, so the socket always has room. */
void verbs_tell_status(struct verbs_link *link)
{
    if (!link->status_is_due || link->socket < 0 || link->peer_closed)
        return;
    ssize_t sent = send(link->socket, (const void *)link->control->qp_status,
                        verbs_status_bytes(link), MSG_NOSIGNAL);
    link->status_is_due = sent < 0;
    if (sent >= 0 && (size_t)sent < verbs_status_bytes(link))
        drop_socket(link);
}

/* Only an orderly end counts. The socket may run over a failed rail, and time out with it. */
void verbs_hear_status(struct verbs_link *link)
{
    size_t whole = verbs_status_bytes(link);
    bool has_news = false;

    while (link->socket >= 0 && !link->peer_closed) {
        size_t at = link->told_bytes % whole;
        ssize_t got = recv(link->socket, (char *)link->told_status + at, whole - at, 0);
        link->peer_closed = got == 0;
        if (got < 0 && errno != EAGAIN)
            drop_socket(link);
        if (got <= 0)
            break;
        link->told_bytes = at + (size_t)got;
        has_news = true;
    }
    if (has_news && link->told_bytes == whole && !link->peer_closed && link->config->recovery)
        verbs_apply_peer_status(link, link->told_status);
}

/* The final QP status tells the sender of chunks whose acknowledgement it may never get. */
void verbs_send_final_status(struct verbs_link *link)
{
    if (link->socket < 0)
        return;
    if (!link->sends && link->sequence)
        send(link->socket, (const void *)link->control->qp_status, verbs_status_bytes(link),
             MSG_NOSIGNAL);
    shutdown(link->socket, SHUT_RDWR); /* a forked child may hold the descriptor too */
    drop_socket(link);
}
