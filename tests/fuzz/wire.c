/* What a peer that has the secret may send: to a control thread, to a rendezvous, or on a link. */
#include <sys/param.h>

#include "common/framing/framing.c" /* NOLINT(bugprone-suspicious-include) */
#include "fuzz/fuzz.h"
#include "wireup/dispatch.h"
#include "wireup/id.h"

/* Under a sanitizer, allocating the real limit would take all the time. */
#include "wireup/wire.h"
#undef WEFT_MAX_FRAME_BYTES
#define WEFT_MAX_FRAME_BYTES (1U << 16)
#include "wireup/wire.c" /* NOLINT(bugprone-suspicious-include) */

/* The decoder is private to its file. */
#define weft_rendezvous_open open_rendezvous
#include "wireup/rendezvous.c" /* NOLINT(bugprone-suspicious-include) */

static const uint8_t *stream;
static size_t left;

static void *echo(void *owner, const struct weft_frame *question, size_t *bytes)
{
    *bytes = strlen(question->data);
    return strdup(question->data);
}

/* With no table, it dials nobody. The hub has no thread, and a second user keeps it. */
static void feed_control(const uint8_t *data, size_t size)
{
    struct weft_hub hub = { .users = 2, .doorbell = -1, .lock = PTHREAD_MUTEX_INITIALIZER };
    struct weft_health health = { .cancelled = false };
    struct weft_control_setup setup = { .nranks = 4, .health = &health, .answer = echo };
    struct weft_mailbox *mailbox = malloc(sizeof(*mailbox));
    struct weft_session *session = weft_hub_session(&hub, 0);
    struct weft_control *control;

    if (!mailbox || !session || weft_hub_add_mailbox(&hub, mailbox) != WEFT_OK ||
        !weft_session_accept(session, fuzz_socket(data, size)))
        abort();
    hub.slots.items->key = mailbox->key = UINT64_C(1) << 32; /* which the fuzzer can guess */
    if (weft_control_open(&setup, mailbox, NULL, NULL, &control) != WEFT_OK)
        abort();
    pthread_mutex_lock(&hub.lock);
    weft_dispatch_session(&hub, session);
    pthread_mutex_unlock(&hub.lock);
    weft_control_close(control);
    for (size_t i = 0; i < hub.sessions.count; i++)
        weft_session_free(hub.sessions.items[i]);
    free((void *)hub.sessions.items);
    free(hub.slots.items);
}

static void feed_rendezvous(const uint8_t *data, size_t size)
{
    static struct rendezvous self;
    struct client client = { .wire.fd = fuzz_socket(data, size), .rank = -1 };

    memset(&self, 0, sizeof(self));
    serve(&self, &client);
    weft_wire_close(&client.wire);
    free(self.flags);
    free(self.table);
    free(self.asked_at);
}

static weft_status read_some(struct framed_link *link, void *to, size_t bytes, size_t *moved)
{
    *moved = MIN(MIN(bytes, left), 1 + left % 23);
    memcpy(to, stream, *moved);
    stream += *moved;
    left -= *moved;
    return WEFT_OK;
}

static void feed_link(const uint8_t *data, size_t size)
{
    static const struct weft_services services = { .fail = weft_fail };
    static const struct pipe_ops pipe = { .read = read_some };
    static struct framed_link link;
    char small[3];
    char large[100];
    void *request;
    bool done = true;

    stream = data;
    left = size;
    memset(&link, 0, sizeof(link));
    framed_link_init(&link, &services, &pipe, false);
    while (done &&
           framed_recv(&link, 2, (void *[]){ small, large },
                       (size_t[]){ sizeof(small), sizeof(large) }, (int[]){ 0, 1 }, NULL,
                       &request) == WEFT_OK &&
           request)
        framed_test(request, &done, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const targets[])(const uint8_t *, size_t) = { feed_control, feed_rendezvous,
                                                                feed_link };
    weft_unique_id id = { "" };

    weft_log_configure(0, "");
    memcpy(&id, data, MIN(size, sizeof(id)));
    weft_id_read(&id, &(struct weft_id){ 0 });
    if (size)
        targets[*data % 3](data + 1, size - 1);
    return 0;
}
