#include "net_ib/qp_status.h"

#include <sys/socket.h>
#include <unistd.h>

/* The check exposes a word that was read while it changed. */
union status_word {
    uint64_t word;
    struct {
        uint32_t value;
        uint16_t epoch, check;
    };
};

static uint16_t check_of(union status_word status)
{
    return (uint16_t)(((uint64_t)status.epoch << 32 | status.value) * 0x9e3779b97f4a7c15U >> 48) ^
           0x5a5aU;
}

static void store(_Atomic uint64_t *word, uint32_t value, uint16_t epoch)
{
    union status_word status = { .value = value, .epoch = epoch };

    status.check = check_of(status);
    atomic_store_explicit(word, status.word, memory_order_release);
}

/*
 * False if the word is torn or older than @p epoch: copies over different QPs may pass each other.
 */
static bool load(const _Atomic uint64_t *word, uint16_t epoch, union status_word *status)
{
    status->word = atomic_load_explicit(word, memory_order_relaxed);
    return status->check == check_of(*status) && verbs_epochs_since(status->epoch, epoch) >= 0;
}

void verbs_publish_status(struct verbs_link *link, int qp)
{
    store(&link->control->qp_status[qp].delivered, link->qps[qp].delivered, link->qps[qp].epoch);
}

void verbs_announce_status(struct verbs_link *link, int qp)
{
    const struct verbs_qp *self = &link->qps[qp];

    verbs_publish_status(link, qp);
    store(&link->control->qp_status[qp].number, self->qp->qp_num, self->number_epoch);
    for (int i = 0; i < link->qp_count; i++)
        link->qps[i].doorbell_due = true;
}

void verbs_apply_peer_status(struct verbs_link *link, const struct verbs_qp_status status[])
{
    for (int i = 0; i < link->qp_count; i++) {
        struct verbs_qp *qp = &link->qps[i];
        union status_word word;

        if (load(&status[i].number, qp->peer_number_epoch, &word)) {
            qp->peer_number = word.value;
            qp->peer_number_epoch = word.epoch;
        }
        if (!load(&status[i].delivered, qp->peer_epoch, &word))
            continue;
        qp->peer_epoch = word.epoch;
        if ((int32_t)(word.value - qp->peer_delivered) > 0 || (word.epoch & 1) ||
            (int32_t)(word.value - qp->delivered) >= 0)
            qp->peer_delivered = word.value;
    }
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
    close(link->socket);
    link->socket = -1;
}
