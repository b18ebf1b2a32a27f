#include "exec/gpu/compile/compile_p2p.h"

#include <sys/param.h>

#include "exec/gpu/compile/buffers.h"
#include "exec/gpu/compile/slicing.h"
#include "exec/gpu/fifo_sizes.h"
#include "exec/host/batch.h"

#define MAX_NET_BLOCKS 16
#define MAX_NET_FIFOS 16U /* in each direction */

/* For a group that only sends or only receives within the host. */
#define BYTES_PER_WAITING_BLOCK (64 << 10)
#define FEWEST_WAITING_BLOCKS 2U
#define MOST_FOLDED_QUEUES 16U
#define SLOW_LINK_MBITS 600000 /* above PCIe 5's 16 lanes, and below any NVLink */
#define SLOW_LINK_BLOCKS 8U

struct compilation {
    struct weft_comm *comm;
    const struct weft_fifos *fifos;
    struct weft_builder *builder;
};

static struct weft_instruction instruction_for(const struct weft_call *call, int blocks,
                                               size_t least, size_t most)
{
    size_t size = MAX(weft_type_size(call->type), 1);
    size_t slice =
        weft_even_slice(call->count * size, (uint32_t)blocks, least, WEFT_AMPLE_SLICE_BYTES, most) /
        size;

    return (struct weft_instruction){ .count = call->count,
                                      .slice = slice,
                                      .piece = (uint32_t)slice,
                                      .tag = (uint32_t)weft_p2p_tag(call),
                                      .opcode = WEFT_OPCODE_COPY,
                                      .nfrom = 1,
                                      .nto = 1,
                                      .noperands = 2,
                                      .size = (uint8_t)size,
                                      .type = (uint8_t)call->type,
                                      .blocks = (uint8_t)blocks };
}

static struct weft_instruction local_instruction(const struct weft_fifos *fifos,
                                                 const struct weft_call *call)
{
    return instruction_for(call, fifos->blocks, WEFT_MIN_SLICE_BYTES,
                           fifos->local[WEFT_TRAFFIC_P2P].data_bytes);
}

/* The two ends agree on the slices alone; each deals them out to its blocks as it likes. */
static struct weft_instruction net_instruction(const struct weft_fifos *fifos,
                                               const struct weft_call *call)
{
    return instruction_for(call, MAX_NET_BLOCKS, WEFT_MIN_MESSAGE_BYTES, fifos->net_slice_bytes);
}

static struct weft_program_operand at_address(const void *address)
{
    return (struct weft_program_operand){ .offset = (uintptr_t)address,
                                          .place = WEFT_AT_ADDRESS,
                                          .fifo = WEFT_NO_FIFO };
}

static void add_copies_to_self(const struct compilation *self, const struct weft_task *tasks,
                               size_t count)
{
    for (size_t sends = 0, recvs = 0;;) {
        const struct weft_task *send =
            weft_next_to_self(self->comm, tasks, count, WEFT_CLASS_SEND, &sends);
        const struct weft_task *recv =
            weft_next_to_self(self->comm, tasks, count, WEFT_CLASS_RECV, &recvs);
        if (!send || !recv)
            return;
        if (send->call.count && send->call.send != recv->call.recv)
            weft_builder_add(self->builder, local_instruction(self->fifos, &send->call),
                             (struct weft_program_operand[]){ at_address(send->call.send),
                                                              at_address(recv->call.recv) });
    }
}

/* Returns whether the data stays where it lies. */
static bool add_flow(const struct compilation *self, const struct weft_gpu_flow *flow,
                     struct weft_instruction instruction, struct weft_program_fifo fifo)
{
    const struct weft_call *call = &flow->task->call;
    struct weft_exposure exposure = weft_exposure_of(flow->task, self->fifos, flow->sends);
    struct weft_program_operand data = at_address(flow->sends ? call->send : call->recv);
    struct weft_program_operand slot = { .peer = call->peer,
                                         .place = WEFT_IN_SLOT,
                                         .fifo = weft_builder_fifo(self->builder, fifo) };
    bool is_ll = !flow->is_net && MIN(instruction.slice, call->count) * instruction.size <=
                                      self->fifos->local[WEFT_TRAFFIC_P2P].ll_bytes / 2;
    uint64_t shift;
    bool in_place =
        !is_ll && call->count &&
        weft_is_exposed(self->comm, self->fifos, &exposure, call->peer, flow->sends, &shift);

    if (is_ll)
        instruction.opcode = flow->sends ? WEFT_OPCODE_SEND_LL : WEFT_OPCODE_RECV_LL;
    if (in_place) {
        slot.place = WEFT_AT_ADDRESS;
        slot.offset = data.offset + shift;
    }
    if (in_place && flow->sends) {
        slot.header_goes_first = true;
        instruction.nto = 0;
    }
    slot.slot_fifo = slot.fifo;
    weft_builder_add(
        self->builder, instruction,
        (struct weft_program_operand[]){ flow->sends ? data : slot, flow->sends ? slot : data });
    return in_place;
}

/* Every rank serves its nearest peers first, so flows that must take turns always have partners. */
static int in_order(const void *left, const void *right)
{
    const struct weft_gpu_flow *a = left;
    const struct weft_gpu_flow *b = right;

    if (a->is_net != b->is_net || a->sends != b->sends)
        return (a->is_net - b->is_net) * 2 + b->sends - a->sends;
    if (a->stream != b->stream)
        return a->stream < b->stream ? -1 : 1;
    return a->distance != b->distance ? a->distance - b->distance : a->task < b->task ? -1 : 1;
}

/**
 * How the flows of one direction share a pool. A FIFO has an end in each block, and each peer has a
 * stream, which is some blocks of one FIFO. Few peers have a whole FIFO each. More have fewer
 * blocks each, and only peers beyond the whole pool wait for a turn.
 */
struct net_layout {
    uint32_t blocks, fifos, nslots;
    uint32_t streams_per_fifo;
};

/* Numbers the flows' streams by peer. */
static struct net_layout lay_out(const struct compilation *self, const struct weft_net_pool *pool,
                                 struct weft_gpu_flow *flows, size_t count)
{
    uint32_t slots = (uint32_t)(pool->bytes / self->fifos->net_slice_bytes);
    uint32_t ends = MIN(pool->count, slots);
    uint64_t slices = 0;
    uint32_t peers = 0;
    struct net_layout layout;

    for (size_t i = 0; i < count; i++) {
        struct weft_instruction instruction = net_instruction(self->fifos, &flows[i].task->call);
        slices += weft_slices_of(&instruction);
        if (!i || flows[i].distance != flows[i - 1].distance)
            peers++;
        flows[i].stream = peers - 1;
    }
    /* Two slots keep an end busy, so they are given up only to let more peers go at once. */
    ends = MIN(ends, MAX(slots / 2, peers));
    layout.blocks =
        (uint32_t)MIN(slices, MIN(ends, (uint32_t)MIN(self->fifos->blocks, MAX_NET_BLOCKS)));
    layout.blocks = MAX(layout.blocks, 1);
    layout.fifos = MIN(MIN(howmany(ends, layout.blocks), MAX_NET_FIFOS), MAX(peers, 1));
    if (layout.fifos * layout.blocks > MIN(pool->count, slots))
        layout.fifos--;
    layout.fifos = MAX(layout.fifos, 1);
    layout.streams_per_fifo = MAX(1, MIN(howmany(peers, layout.fifos), layout.blocks));
    for (layout.nslots = WEFT_FIFO_MAX_SLOTS; layout.fifos * layout.blocks * layout.nslots > slots;)
        layout.nslots /= 2;
    return layout;
}

static void add_net_flows(const struct compilation *self, struct weft_gpu_flow *flows, size_t count)
{
    const struct weft_net_pool *pool = &self->fifos->pools[WEFT_TRAFFIC_P2P][flows->sends];
    struct net_layout layout = lay_out(self, pool, flows, count);
    uint32_t blocks = layout.blocks / layout.streams_per_fifo; /* of a stream */
    size_t end_bytes = layout.nslots * self->fifos->net_slice_bytes;

    for (size_t i = 0; i < count; i++)
        flows[i].stream %= layout.fifos * layout.streams_per_fifo;
    qsort(flows, count, sizeof(*flows), in_order);
    for (const struct weft_gpu_flow *flow = flows; flow < flows + count; flow++) {
        uint32_t number = flow->stream / layout.streams_per_fifo;
        uint32_t first_block = flow->stream % layout.streams_per_fifo * blocks;
        struct weft_net_operand operand = {
            .instruction = net_instruction(self->fifos, &flow->task->call),
            .fifo = { .slots = (uintptr_t)pool->memory + number * layout.blocks * end_bytes,
                      .stride = (uint32_t)self->fifos->net_slice_bytes,
                      .index = (uint16_t)(pool->first + number * layout.blocks),
                      .nslots = (uint16_t)layout.nslots },
            .peer = flow->task->call.peer,
            .sends = flow->sends,
            .on_device = self->fifos->net_memory[flow->sends],
            .stream = 2 * flow->stream + flow->sends,
            .offset = (uintptr_t)(flow->sends ? flow->task->call.send : flow->task->call.recv),
        };
        operand.instruction.first_block = (int8_t)first_block;
        operand.instruction.blocks = (uint8_t)blocks;
        if (flow == flows || number != flow[-1].stream / layout.streams_per_fifo)
            weft_builder_begin_queue(self->builder);
        bool in_place = add_flow(self, flow, operand.instruction, operand.fifo);

        operand.place = in_place ? WEFT_AT_ADDRESS : WEFT_IN_SLOT;
        operand.fifo.index += (uint16_t)first_block;
        operand.fifo.slots += first_block * end_bytes;
        weft_builder_add_net(self->builder, self->fifos, operand);
    }
}

static weft_status list_flows(struct weft_p2p_compiler *compiler, const struct compilation *self,
                              const struct weft_task *tasks, size_t count)
{
    const struct weft_layout *layout = &self->comm->layout;

    compiler->flows.count = 0;
    for (const struct weft_task *task = tasks; task < tasks + count; task++) {
        int peer = task->call.peer;
        bool sends = weft_call_sends(&task->call);
        if (task->comm != self->comm || !weft_call_is_p2p(&task->call) || peer == layout->rank)
            continue;
        if (!WEFT_RESERVE(compiler->flows, 1))
            return weft_fail_memory();
        compiler->flows.items[compiler->flows.count++] = (struct weft_gpu_flow){
            .task = task,
            .is_net = self->fifos->peers[peer].path == WEFT_PATH_NET,
            .sends = sends,
            .distance = weft_distance(layout, peer, sends),
        };
    }
    if (compiler->flows.count)
        qsort(compiler->flows.items, compiler->flows.count, sizeof(struct weft_gpu_flow), in_order);
    return WEFT_OK;
}

static bool has_slow_link(const struct compilation *self, int peer)
{
    const struct weft_location *locations = self->comm->layout.location_of;
    int mbits = locations ? locations[self->comm->layout.rank].peer_mbits : 0;

    return self->fifos->peers[peer].path == WEFT_PATH_SHARED || (mbits && mbits < SLOW_LINK_MBITS);
}

/*
 * A group that goes only one way may be posted long before its partner, and each of its blocks
 * holds a whole multiprocessor meanwhile. Several such could keep out the very kernel that their
 * partners wait for. So it gets no more blocks than its data needs, and each block serves the FIFOs
 * of several. The peer need not know.
 */
static uint32_t blocks_for_flows(const struct compilation *self, const struct weft_gpu_flow *flows,
                                 size_t count)
{
    uint32_t all = (uint32_t)self->fifos->blocks;
    uint64_t slices = 0;
    size_t bytes = 0;
    size_t peers = 0;
    bool is_slow = true;

    for (const struct weft_gpu_flow *flow = flows; flow < flows + count; flow++) {
        if (flow->is_net || flow->sends != flows->sends)
            return all;
        struct weft_instruction instruction = local_instruction(self->fifos, &flow->task->call);
        slices = MAX(slices, MIN(weft_slices_of(&instruction), all));
        bytes += instruction.count * instruction.size;
        peers += flow == flows || flow->distance != flow[-1].distance;
        is_slow = is_slow && has_slow_link(self, flow->task->call.peer);
    }
    size_t blocks = MAX(howmany(bytes, BYTES_PER_WAITING_BLOCK), FEWEST_WAITING_BLOCKS);
    if (is_slow)
        blocks = MIN(blocks, SLOW_LINK_BLOCKS * peers);
    blocks = MAX(blocks, howmany(slices, MAX(MOST_FOLDED_QUEUES / MAX(peers, 1), 1)));
    return (uint32_t)MIN(blocks, all);
}

/* The flows are those of one peer and direction. Each FIFO that a block serves is a queue. */
static void add_local_flows(const struct compilation *self, const struct weft_gpu_flow *flows,
                            size_t count)
{
    uint32_t index =
        weft_local_fifo(self->fifos, flows->task->call.peer, WEFT_TRAFFIC_P2P, flows->sends);

    for (int first = 0; first < self->fifos->blocks; first += self->builder->program.chain_blocks) {
        size_t before = self->builder->instructions.count;

        weft_builder_begin_queue(self->builder);
        for (const struct weft_gpu_flow *flow = flows; flow < flows + count; flow++) {
            struct weft_instruction instruction = local_instruction(self->fifos, &flow->task->call);
            instruction.first_block = (int8_t)-first;
            if ((uint64_t)first < weft_slices_of(&instruction))
                add_flow(
                    self, flow, instruction,
                    (struct weft_program_fifo){ .index = (uint16_t)(index + (uint32_t)first) });
        }
        if (self->builder->instructions.count == before)
            return;
    }
}

static bool go_together(const struct weft_gpu_flow *a, const struct weft_gpu_flow *b)
{
    return a->is_net == b->is_net && a->sends == b->sends &&
           (a->is_net || a->distance == b->distance);
}

weft_status weft_compile_p2p(struct weft_p2p_compiler *compiler, struct weft_comm *comm,
                             const struct weft_fifos *fifos, const struct weft_task *tasks,
                             size_t count, struct weft_builder *builder)
{
    struct compilation self = { comm, fifos, builder };

    weft_status status = list_flows(compiler, &self, tasks, count);
    if (status != WEFT_OK)
        return status;
    struct weft_gpu_flow *flows = compiler->flows.items;
    size_t nflows = compiler->flows.count;

    weft_builder_reset(builder, (uint32_t)fifos->blocks, 1);
    add_copies_to_self(&self, tasks, count);
    if (!builder->instructions.count)
        weft_builder_reset(builder, blocks_for_flows(&self, flows, nflows), 1);
    for (size_t i = 0, end; i < nflows; i = end) {
        for (end = i + 1; end < nflows && go_together(&flows[i], &flows[end]);)
            end++;
        if (flows[i].is_net)
            add_net_flows(&self, &flows[i], end - i);
        else
            add_local_flows(&self, &flows[i], end - i);
    }
    weft_builder_end_chain(builder, 1, WEFT_ALL_SLICES);
    builder->net_order = (struct weft_net_order){ .waves = 1, .slices_per_wave = WEFT_ALL_SLICES };
    return weft_builder_finish(builder);
}
