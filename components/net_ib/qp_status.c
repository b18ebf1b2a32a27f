#include "net_ib/qp_status.h"

#include <sys/socket.h>
#include <unistd.h>

/* The check exposes a word that was read while it changed. */
union status_word {
    uint64_t word;
    struct {
        uint32_t delivered;
        uint16_t epoch, check;
    };
};

static uint16_t check_of(union status_word status)
{
    return (uint16_t)(((uint64_t)status.epoch << 32 | status.delivered) * 0x9e3779b97f4a7c15U >>
                      48) ^
           0x5a5aU;
}

void verbs_publish_status(struct verbs_link *link, int qp)
{
    union status_word status = { .delivered = link->qps[qp].delivered,
                                 .epoch = link->qps[qp].epoch };
    status.check = check_of(status);
    atomic_store_explicit(&link->control->qp_status[qp], status.word, memory_order_release);
}

void verbs_announce_status(struct verbs_link *link, int qp)
{
    verbs_publish_status(link, qp);
    for (int i = 0; i < link->qp_count; i++)
        link->qps[i].doorbell_due = true;
}

/* Copies that came over different QPs may be out of order. */
void verbs_apply_peer_status(struct verbs_link *link, const uint64_t qp_status[])
{
    for (int i = 0; i < link->qp_count; i++) {
        struct verbs_qp *qp = &link->qps[i];
        union status_word status = { .word = qp_status[i] };

        if (status.check != check_of(status) ||
            (int16_t)(uint16_t)(status.epoch - qp->peer_epoch) < 0)
            continue;
        qp->peer_epoch = status.epoch;
        if ((int32_t)(status.delivered - qp->peer_delivered) > 0 || (status.epoch & 1) ||
            (int32_t)(status.delivered - qp->delivered) >= 0)
            qp->peer_delivered = status.delivered;
    }
}

/* The final QP status tells the sender of chunks whose acknowledgement it may never get. */
void verbs_send_final_status(struct verbs_link *link)
{
    if (link->socket < 0)
        return;
    if (!link->sends && link->sequence)
        send(link->socket, (const void *)link->control->qp_status,
             (size_t)link->qp_count * sizeof(uint64_t), MSG_NOSIGNAL);
    shutdown(link->socket, SHUT_RDWR); /* a forked child may hold the descriptor too */
    close(link->socket);
    link->socket = -1;
}
