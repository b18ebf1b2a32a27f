/*
 * Sends GPU memory by each way that the machine offers. Only kernels write and read it, as in a
 * job: a copy engine could see bytes that a kernel does not yet.
 */
#include <unistd.h>
#include <weft/accel.h>

#include "conformance/gpu_nic.h"
#include "conformance/net.h"
#include "gpu/client.h"

#define ALLOCATION_BYTES ((size_t)4 << 20)
#define UNTOUCHED 0xee

enum way {
    PEER_MEMORY,
    DMABUF,
    HOST_STAGING,
};

struct end {
    unsigned char *gpu, *staging;
    int dmabuf;
    struct message message;
};

struct bench {
    const struct net *net;
    enum way way;
    struct weft_instance *accel;
    weft_comm *alone; /* whose send to itself is the kernel */
    unsigned char *mirror;
    struct end ends[2]; /* the receiver, and the sender */
};

static void copy_by_kernel(const struct bench *bench, void *to, const void *from, size_t bytes)
{
    REQUIRE_OK(weft_group_start());
    REQUIRE_OK(weft_send(from, bytes, WEFT_UINT8, 0, bench->alone, NULL));
    REQUIRE_OK(weft_recv(to, bytes, WEFT_UINT8, 0, bench->alone, NULL));
    REQUIRE_OK(weft_group_end());
    REQUIRE(client_synchronize(NULL));
}

static bool export(const struct bench *bench, const void *data, size_t bytes, int *fd,
                   uint64_t *offset)
{
    const struct weft_accel_ops *ops = bench->accel->ops;
    return ops->memory->export_dmabuf &&
           ops->memory->export_dmabuf(bench->accel->context, data, bytes, fd, offset);
}

static void open_gpu(struct bench *bench)
{
    struct weft_accel_properties properties = { .size = sizeof(properties) };
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_unique_id id;
    int count;

    ((const struct weft_accel_ops *)bench->accel->ops)
        ->properties(bench->accel->context, &properties);
    REQUIRE(client_open(bench->accel->component->name, &count) && client_bind(properties.device));
    REQUIRE(client_alloc(CLIENT_PINNED, ALLOCATION_BYTES, (void **)&bench->mirror));
    for (struct end *end = bench->ends; end < bench->ends + 2; end++)
        REQUIRE(client_alloc(CLIENT_DEVICE, ALLOCATION_BYTES, (void **)&end->gpu) &&
                client_alloc(CLIENT_PINNED, ALLOCATION_BYTES, (void **)&end->staging));
    config.device = properties.device;
    config.settings = "{\"net\": {\"select\": \"shm\"}}";
    REQUIRE_OK(weft_get_unique_id(&id));
    REQUIRE_OK(weft_comm_init_rank_config(&bench->alone, 1, id, 0, &config));
}

static void close_gpu(const struct bench *bench)
{
    CHECK_STATUS(weft_comm_destroy(bench->alone), WEFT_OK);
    for (const struct end *end = bench->ends; end < bench->ends + 2; end++)
        CHECK(client_free(CLIENT_DEVICE, end->gpu) && client_free(CLIENT_PINNED, end->staging));
    CHECK(client_free(CLIENT_PINNED, bench->mirror));
    weft_instance_close(bench->accel);
}

static bool is_offered(const struct bench *bench, int device)
{
    struct weft_net_properties properties = { .size = sizeof(properties) };
    uint64_t offset;
    int fd;

    REQUIRE_OK(bench->net->ops->properties(bench->net->context, device, &properties));
    if (bench->way != DMABUF)
        return bench->way == HOST_STAGING || properties.memory & WEFT_MEMORY_DEVICE;
    return properties.memory & WEFT_MEMORY_DMABUF &&
           export(bench, bench->ends->gpu, ALLOCATION_BYTES, &fd, &offset) && close(fd) == 0;
}

/* No two pages are alike, so bytes from the wrong offset show. */
static unsigned char byte_at(size_t at, size_t round)
{
    return (unsigned char)((at + (at >> 12) * 31 + (at >> 20) * 7 + round) % 233);
}

static void prepare(struct bench *bench, const struct link_pair *pair, bool sends, size_t offset,
                    size_t bytes)
{
    const struct weft_net_ops *ops = bench->net->ops;
    struct end *end = &bench->ends[sends];
    struct message *message = &end->message;
    void *link = sends ? pair->send : pair->recv;
    void *data = (bench->way == HOST_STAGING ? end->staging : end->gpu) + offset;
    uint64_t dmabuf_offset = 0;

    *message = (struct message){
        pair,         sends, .count = 1, .data = { data }, .bytes = { bytes }, .posted = !link,
        .done = !link
    };
    if (!link)
        return;
    for (size_t at = 0; at < ALLOCATION_BYTES; at++)
        bench->mirror[at] = sends ? byte_at(at, bytes) : UNTOUCHED;
    copy_by_kernel(bench, end->gpu, bench->mirror, ALLOCATION_BYTES);
    if (bench->way == HOST_STAGING)
        copy_by_kernel(bench, data, end->gpu + offset, bytes);
    if (bench->way == DMABUF) {
        REQUIRE(export(bench, data, bytes, &end->dmabuf, &dmabuf_offset));
        REQUIRE_OK(
            ops->register_dmabuf(link, data, bytes, dmabuf_offset, end->dmabuf, message->regions));
    } else if (ops->register_memory) {
        REQUIRE_OK(ops->register_memory(
            link, data, bytes, bench->way == PEER_MEMORY ? WEFT_MEMORY_DEVICE : WEFT_MEMORY_HOST,
            message->regions));
    }
}

static void check_arrival(struct bench *bench, size_t from, size_t to)
{
    struct message *message = &bench->ends[0].message;
    const struct weft_net_ops *ops = bench->net->ops;
    size_t bytes = message->bytes[0];
    size_t wrong = 0;

    CHECK(message->moved[0] == bytes);
    if (bench->way == HOST_STAGING) {
        copy_by_kernel(bench, bench->ends[0].gpu + to, message->data[0], bytes);
    } else if (ops->flush) {
        REQUIRE_OK(ops->flush(message->pair->recv, 1, message->data, message->bytes,
                              message->regions, &message->request));
        message->done = !message->request;
        messages_finish(message, 1);
    }
    copy_by_kernel(bench, bench->mirror, bench->ends[0].gpu, ALLOCATION_BYTES);
    for (size_t at = 0; at < ALLOCATION_BYTES; at++)
        wrong +=
            bench->mirror[at] != (at - to < bytes ? byte_at(from + at - to, bytes) : UNTOUCHED);
    CHECKF(!wrong, "%zu bytes are wrong after %zu went from offset %zu to offset %zu", wrong, bytes,
           from, to);
}

static void transfer(struct bench *bench, const struct link_pair *pair, size_t from, size_t to,
                     size_t bytes)
{
    prepare(bench, pair, false, to, bytes);
    prepare(bench, pair, true, from, bytes);
    struct message both[2] = { bench->ends[0].message, bench->ends[1].message };
    messages_finish(both, 2);
    bench->ends[0].message = both[0];
    if (pair->recv)
        check_arrival(bench, from, to);
    for (int sends = 0; sends < 2; sends++) {
        void *link = sends ? pair->send : pair->recv;
        if (link && bench->net->ops->register_memory)
            CHECK_STATUS(bench->net->ops->deregister_memory(link, both[sends].regions[0]), WEFT_OK);
        if (link && bench->way == DMABUF)
            close(bench->ends[sends].dmabuf);
    }
}

static void send_gpu_memory(const struct net *net, enum way way)
{
    static const struct {
        size_t from, to, bytes;
    } rows[] = { { 0, 0, ALLOCATION_BYTES },
                 { (2 << 20) + 65536, 1 << 20, 262144 },
                 { 70001, (2 << 20) - 4097, 300001 },
                 { ALLOCATION_BYTES - 1, 12345, 1 } };
    struct bench bench = { net, way, .accel = gpu_open_accel() };
    struct gpu_nic nic;

    net_require_everywhere(net, bench.accel);
    int device = gpu_nic_find(&nic) ? gpu_nic_device(&nic, net->ops, net->context) : 0;
    open_gpu(&bench);
    net_require_everywhere(net, is_offered(&bench, device));
    struct link_pair pair = pair_between(net, 1, device, 0, device);
    for (size_t i = 0; i < LENGTH(rows); i++)
        transfer(&bench, &pair, rows[i].from, rows[i].to, rows[i].bytes);
    pair_close(&pair);
    close_gpu(&bench);
}

static void sends_gpu_memory_by_peer_memory(const struct net *net)
{
    send_gpu_memory(net, PEER_MEMORY);
}

static void sends_gpu_memory_by_dma_buf(const struct net *net)
{
    send_gpu_memory(net, DMABUF);
}

static void sends_gpu_memory_by_host_staging(const struct net *net)
{
    send_gpu_memory(net, HOST_STAGING);
}

const struct conformance_case net_gpu_cases[] = {
    NET_CASE(sends_gpu_memory_by_peer_memory, NET_GPU | NET_REGISTERS),
    NET_CASE(sends_gpu_memory_by_dma_buf, NET_GPU | NET_REGISTERS),
    NET_CASE(sends_gpu_memory_by_host_staging, NET_GPU),
    { 0 },
};
