/*
 * A net plugin for ranks of one process, over the emulated NICs. As on verbs, a send waits until
 * the receiver's clear-to-send has crossed the wire, and then needs no CPU. All memory that is sent
 * from or received into must be the GPU's, or pinned.
 */
#include "cluster/plugin/plugin.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "common/nccl/net_abi.h"
#include "gpu/timing.h"

#define LINK_SLOTS (2 * NCCL_NET_MAX_REQUESTS)
#define CLEAR_TO_SEND_US 4 /* a wire, and PCIe at both ends */
#define MAX_MESSAGE_BYTES (256 << 20)
#define MAX_PENDING 64
#define SHORT_BYTES 64

struct nic {
    _Alignas(128) pthread_mutex_t lock;
    struct traffic traffic; /* its count of messages is the next one's number */
};

struct request {
    _Alignas(64) bool is_busy;
    _Atomic uint64_t *done; /* with `number` and `bytes`, known once the message is sent */
    uint64_t number;
    size_t bytes;
    _Atomic bool is_sent;

    /* Of a receive. */
    void *to;
    bool to_cpu;
    double cleared_at;
    bool is_copied; /* by the CPU, from `copy` */
    char copy[SHORT_BYTES];
};

/** Both ends hold the same one. Message n uses slot n % LINK_SLOTS. */
struct link {
    int sender, receiver;
    _Atomic int ends;
    _Alignas(64) uint64_t sent;
    _Alignas(64) _Atomic uint64_t received;
    struct request sends[LINK_SLOTS], receives[LINK_SLOTS];
};

struct listener {
    int nic;
    struct link *_Atomic pending[MAX_PENDING];
};

static struct nic_pinned *pinned;
static struct seat (*seat_of_thread)(void);
static struct nic nics[MAX_NICS];
static int nic_mbits;
static bool copies_short_messages;
static char cpu_region, gpu_region;

void plugin_open(struct nic_pinned *given_pinned, int mbits, struct seat (*given_seat)(void))
{
    pinned = given_pinned;
    nic_mbits = mbits;
    seat_of_thread = given_seat;
    for (int i = 0; i < MAX_NICS; i++)
        pthread_mutex_init(&nics[i].lock, NULL);
}

void plugin_copy_short_messages(void)
{
    copies_short_messages = true;
}

struct traffic plugin_traffic(int nic)
{
    pthread_mutex_lock(&nics[nic].lock);
    struct traffic traffic = nics[nic].traffic;
    pthread_mutex_unlock(&nics[nic].lock);
    return traffic;
}

/* Setting up */

static weft_status init(void **context, uint64_t id, struct nccl_net_config *config,
                        nccl_logger *logger, nccl_profiler *profiler)
{
    (void)id, (void)config, (void)logger, (void)profiler;
    if (!pinned)
        return WEFT_INVALID_USAGE;
    *context = &nics[seat_of_thread().nic];
    return WEFT_OK;
}

static int nic_of(const struct nic *context)
{
    return (int)(context - nics);
}

static weft_status count_devices(int *count)
{
    *count = 1;
    return WEFT_OK;
}

static weft_status describe(int device, struct nccl_properties_v12 *properties)
{
    static const char *const names[MAX_NICS / 2] = { "rail0", "rail1", "rail2", "rail3",
                                                     "rail4", "rail5", "rail6", "rail7" };
    int rail = seat_of_thread().rail;

    *properties = (struct nccl_properties_v12){
        .name = names[rail],
        .guid = (uint64_t)rail + 1,
        .memory = NCCL_MEMORY_HOST | NCCL_MEMORY_DEVICE,
        .shares_regions = 1,
        .speed = nic_mbits,
        .port = 1,
        .max_links = 65536,
        .max_recvs = 1,
        .members = { .count = 1, .devices = { device } },
        .max_bytes = MAX_MESSAGE_BYTES,
        .max_collective_bytes = MAX_MESSAGE_BYTES,
        .max_batch = 1,
        .rail = (int16_t)rail,
        .plane = NCCL_NET_UNSET,
    };
    return WEFT_OK;
}

static weft_status listen_on(void *context, int device, void *handle, void **made)
{
    struct listener *listener = *made = calloc(1, sizeof(*listener));

    (void)device;
    if (!listener)
        return WEFT_SYSTEM_ERROR;
    listener->nic = nic_of(context);
    memcpy(handle, made, sizeof(*made));
    return WEFT_OK;
}

static weft_status connect_to(void *context, int device, void *handle, void **made, void **offload)
{
    struct link *link = aligned_alloc(_Alignof(struct link), sizeof(*link));
    void *address;

    (void)device, (void)offload;
    if (!link)
        return WEFT_SYSTEM_ERROR;
    memcpy(&address, handle, sizeof(address));
    struct listener *listener = address;
    *link = (struct link){ .sender = nic_of(context), .receiver = listener->nic, .ends = 2 };
    *made = link;
    for (int i = 0; i < MAX_PENDING; i++) {
        struct link *none = NULL;
        if (atomic_compare_exchange_strong(&listener->pending[i], &none, link))
            return WEFT_OK;
    }
    free(link);
    *made = NULL;
    return WEFT_OK;
}

static weft_status accept_from(void *opaque, void **link, void **offload)
{
    struct listener *listener = opaque;

    (void)offload;
    *link = NULL;
    for (int i = 0; i < MAX_PENDING && !*link; i++)
        if (listener->pending[i])
            *link = atomic_exchange(&listener->pending[i], NULL);
    return WEFT_OK;
}

static weft_status register_memory(void *link, void *data, size_t bytes, int memory, void **region)
{
    (void)link, (void)data, (void)bytes;
    *region = memory == NCCL_MEMORY_HOST ? &cpu_region : &gpu_region;
    return WEFT_OK;
}

static weft_status deregister_memory(void *link, void *region)
{
    (void)link, (void)region;
    return WEFT_OK;
}

static weft_status close_link(void *opaque)
{
    struct link *link = opaque;

    if (link && --link->ends == 0)
        free(link);
    return WEFT_OK;
}

static weft_status close_listener(void *listener)
{
    free(listener);
    return WEFT_OK;
}

static weft_status finalize(void *context)
{
    (void)context;
    return WEFT_OK;
}

/* Messages */

/* False if the NIC's queue is full. */
static bool post(const struct link *link, const void *from, const struct request *receive,
                 struct request *send)
{
    struct nic *nic = &nics[link->sender];
    struct nic_queue *queue = &pinned->queues[link->sender];

    pthread_mutex_lock(&nic->lock);
    uint64_t number = send->number = nic->traffic.messages;
    send->done = (_Atomic uint64_t *)&queue->done[number % NIC_SLOTS];
    bool has_room = *send->done + NIC_SLOTS > number;
    if (has_room) {
        const uint64_t values[] = { (uintptr_t)from, (uintptr_t)receive->to,
                                    receive->is_copied ? 0 : send->bytes,
                                    (uint64_t)link->receiver | (receive->to_cpu ? NIC_TO_CPU : 0) };
        uint64_t *words = (uint64_t *)&queue->posted[number % NIC_SLOTS];
        for (size_t i = 0; i < 4; i++)
            __atomic_store_n(&words[i], NIC_WORD(number, values[i]), __ATOMIC_RELEASE);
        nic->traffic.messages++;
        nic->traffic.bytes += send->bytes;
    }
    pthread_mutex_unlock(&nic->lock);
    return has_room;
}

static weft_status send_message(void *opaque, void *data, size_t bytes, int tag, void *region,
                                void *profile, void **request)
{
    struct link *link = opaque;
    struct request *send = &link->sends[link->sent % LINK_SLOTS];
    struct request *receive = &link->receives[link->sent % LINK_SLOTS];

    (void)tag, (void)profile;
    *request = NULL;
    if (send->is_busy || link->received == link->sent || now_us() < receive->cleared_at)
        return WEFT_OK;
    if (bytes > receive->bytes)
        return WEFT_INVALID_USAGE;
    send->bytes = bytes;
    receive->is_copied =
        copies_short_messages && region == &cpu_region && receive->to_cpu && bytes <= SHORT_BYTES;
    if (receive->is_copied && bytes)
        memcpy(receive->copy, data, bytes);
    if (!post(link, data, receive, send))
        return WEFT_OK;
    receive->done = send->done;
    receive->number = send->number;
    receive->bytes = bytes;
    atomic_store_explicit(&receive->is_sent, true, memory_order_release);
    atomic_store_explicit(&send->is_sent, true, memory_order_relaxed);
    send->is_busy = true;
    link->sent++;
    *request = send;
    return WEFT_OK;
}

static weft_status receive_message(void *opaque, int count, void **data, size_t *bytes, int *tags,
                                   void **regions, void **profiles, void **request)
{
    struct link *link = opaque;
    uint64_t number = link->received;
    struct request *receive = &link->receives[number % LINK_SLOTS];

    (void)tags, (void)profiles;
    *request = NULL;
    if (count != 1)
        return WEFT_INVALID_ARGUMENT;
    if (receive->is_busy)
        return WEFT_OK;
    *receive = (struct request){ .is_busy = true,
                                 .bytes = *bytes,
                                 .to = *data,
                                 .to_cpu = *regions == &cpu_region,
                                 .cleared_at = now_us() + CLEAR_TO_SEND_US };
    atomic_store_explicit(&link->received, number + 1, memory_order_release);
    *request = receive;
    return WEFT_OK;
}

/* The NIC's own fence has made the data visible. */
static weft_status flush(void *link, int count, void **data, int *bytes, void **regions,
                         void **request)
{
    (void)link, (void)count, (void)data, (void)bytes, (void)regions;
    *request = NULL;
    return WEFT_OK;
}

static weft_status test(void *opaque, int *done, int *bytes)
{
    struct request *request = opaque;

    *done = request->is_sent && *request->done > request->number;
    if (!*done)
        return WEFT_OK;
    if (request->is_copied && request->bytes)
        memcpy(request->to, request->copy, request->bytes);
    if (bytes)
        *bytes = (int)request->bytes;
    request->is_busy = false;
    return WEFT_OK;
}

double plugin_ping(void *on_gpu, double deadline_us)
{
    struct link link = { .sender = 0, .receiver = 1 };
    struct request receive = { .to = on_gpu };
    struct request send = { .bytes = PLUGIN_PING_BYTES };
    double start = now_us();

    need(post(&link, on_gpu, &receive, &send), "posting a message");
    while (*send.done <= send.number)
        need(now_us() < deadline_us, "waiting for a NIC");
    return now_us() - start;
}

WEFT_EXPORT const struct nccl_net_v12 ncclNetPlugin_v12 = {
    .name = "emulated",
    .init = init,
    .devices = count_devices,
    .properties = describe,
    .listen = listen_on,
    .connect = connect_to,
    .setup = { .accept = accept_from,
               .register_memory = register_memory,
               .deregister_memory = deregister_memory },
    .send = send_message,
    .recv = receive_message,
    .finish = { .flush = flush,
                .test = test,
                .close_send = close_link,
                .close_recv = close_link,
                .close_listen = close_listener },
    .finalize = finalize,
};
