#include "exec/gpu/compile/compile_plan.h"

#include <sys/param.h>

#include "transfer/transfer.h"

#define LEAST_SLICE_BYTES 1024
#define LEAST_NET_SLICE_BYTES (32 << 10)
#define MOST_LOCAL_PIECE (1U << 24)

struct compilation {
    struct weft_plan_compiler *compiler;
    const struct weft_kept_plan *kept;
    const struct weft_step_route *routes;
    const struct weft_task *task;
    struct weft_builder *builder;
    bool fifo_is_busy[WEFT_PROGRAM_MAX_FIFOS]; /* in the phase in hand */
    size_t scratch_end;
};

struct draft {
    struct weft_instruction instruction;
    struct weft_program_operand operands[WEFT_PROGRAM_MAX_OPERANDS];
    struct weft_access accesses[WEFT_PROGRAM_MAX_OPERANDS];
    size_t naccesses;
};

/*
 * A short call gets short slices, so that all blocks have some. Slices must be alike on all ranks,
 * so each asks what rank 0 has to do. The ranks of an all-to-allv know nothing in common.
 */
static weft_status write_plan(struct weft_fusion *fusion, const struct weft_task *task,
                              const struct weft_fifos *fifos)
{
    const struct weft_call *call = &task->call;
    struct weft_kept_plan *kept = &fusion->kept;
    struct weft_layout layout = task->comm->layout;
    size_t least = layout.nhosts > 1 ? LEAST_NET_SLICE_BYTES : LEAST_SLICE_BYTES;
    size_t bytes = layout.nhosts > 1 ? MIN(fifos->message_bytes, fifos->net->data_bytes)
                                     : fifos->message_bytes;
    weft_status status = WEFT_OK;

    if (!weft_collective_is_uneven(call->collective)) {
        layout.rank = 0;
        status = weft_plan_write(kept, &layout, task->choice, call, fifos->scratch_bytes, bytes);
        size_t size = weft_collective_reduces(call->collective) ? weft_partial_size(call->type)
                                                                : weft_type_size(call->type);
        if (MIN(kept->plan.slice, bytes) * size < bytes && kept->plan.slice * size >= least)
            bytes = kept->plan.slice * size;
        bytes = weft_even_slice(kept->longest * size, fifos->blocks, least, bytes);
    }
    if (status == WEFT_OK)
        status = weft_plan_write(kept, &task->comm->layout, task->choice, call,
                                 fifos->scratch_bytes, bytes);
    if (status == WEFT_OK)
        fusion->blocks =
            (int)MIN((size_t)fifos->blocks, (kept->longest - 1) / kept->plan.slice + 1);
    return status;
}

static struct weft_instruction instruction_of(const struct compilation *self, size_t index)
{
    const struct weft_kept_step *kept = &self->kept->steps.items[index];
    const struct weft_step *step = &kept->step;
    const struct weft_call *call = &self->task->call;
    const struct weft_place *place = weft_transfer_place(self->kept, kept);
    bool reduces = step->kind == WEFT_STEP_REDUCE;

    return (struct weft_instruction){
        .count = step->count,
        .slice = MIN(self->kept->plan.slice, self->kept->longest),
        .piece = weft_step_is_transfer(step) ? self->routes[index].piece : MOST_LOCAL_PIECE,
        .tag = (uint32_t)weft_step_tag(call, step, 0),
        .opcode = !reduces         ? WEFT_OPCODE_COPY
                  : place->partial ? WEFT_OPCODE_REDUCE_TO_PARTIAL
                                   : WEFT_OPCODE_REDUCE,
        .size =
            (uint8_t)(reduces ? weft_type_size(call->type) : weft_element_size(self->kept, place)),
        .type = (uint8_t)call->type,
        .blocks = (uint8_t)self->compiler->fusion.blocks,
    };
}

static struct weft_program_operand *add_memory(struct compilation *self, struct draft *draft,
                                               const struct weft_place *place, bool writes)
{
    struct weft_program_operand *operand = &draft->operands[draft->instruction.noperands++];
    struct weft_range range =
        weft_range_of(self->kept, &self->task->call, place, draft->instruction.count);

    *operand = (struct weft_program_operand){ .offset = place->offset,
                                              .place = (uint8_t)place->buffer,
                                              .fifo = WEFT_NO_FIFO };
    draft->accesses[draft->naccesses++] = (struct weft_access){ range, writes };
    self->scratch_end = range.is_scratch ? MAX(self->scratch_end, range.end) : self->scratch_end;
    return operand;
}

static void add_message(struct compilation *self, struct draft *draft, size_t index)
{
    const struct weft_kept_step *kept = &self->kept->steps.items[index];
    const struct weft_step_route *route = &self->routes[index];
    struct weft_program_operand *operand;

    if (kept->step.kind == WEFT_STEP_SEND && route->in_place) {
        operand = add_memory(self, draft, weft_transfer_place(self->kept, kept), false);
        operand->offset += route->shift;
    } else {
        operand = &draft->operands[draft->instruction.noperands++];
        *operand = (struct weft_program_operand){ .place = WEFT_IN_SLOT };
    }
    operand->peer = kept->step.peer;
    operand->fifo = weft_builder_fifo(self->builder, route->fifo);
    operand->header_goes_first = route->header_goes_first;
}

static void add_sources(struct compilation *self, struct draft *draft, size_t index)
{
    const struct weft_kept_step *kept = &self->kept->steps.items[index];
    const struct weft_place *sources = weft_step_sources(self->kept, kept);

    draft->instruction.nfrom =
        (uint8_t)(kept->step.kind == WEFT_STEP_REDUCE ? kept->step.nfrom : 1);
    if (kept->step.kind == WEFT_STEP_RECV) {
        add_message(self, draft, index);
        return;
    }
    for (size_t i = 0; i < draft->instruction.nfrom; i++) {
        size_t receive = self->compiler->fusion.fed_by.items[kept->first_from + i];
        draft->instruction.partials |= (uint32_t)sources[i].partial << i;
        if (receive == WEFT_NO_STEP)
            add_memory(self, draft, &sources[i], false);
        else
            add_message(self, draft, receive);
    }
}

static void draft_step(struct compilation *self, struct draft *draft, size_t index)
{
    const struct weft_step *step = &self->kept->steps.items[index].step;
    const struct weft_step_route *route = &self->routes[index];
    bool sends = step->kind == WEFT_STEP_SEND;

    draft->instruction = instruction_of(self, index);
    draft->naccesses = 0;
    if (route->is_ll)
        draft->instruction.opcode = sends ? WEFT_OPCODE_SEND_LL : WEFT_OPCODE_RECV_LL;
    add_sources(self, draft, index);
    if (route->sums_ll) {
        struct weft_program_operand first = draft->operands[0];
        bool is_second = first.fifo == WEFT_NO_FIFO; /* the lines go first, which changes no sum */
        draft->operands[0] = draft->operands[is_second];
        draft->operands[is_second] = first;
        draft->instruction.opcode = WEFT_OPCODE_SUM_LL;
    }
    if (!sends && !route->skips_store)
        add_memory(self, draft, &step->to, true);
    for (int in_place = 0; in_place < 2; in_place++) {
        draft->instruction.nto = (uint8_t)(draft->instruction.noperands - draft->instruction.nfrom);
        for (size_t send = sends ? index : route->next_send; send != WEFT_NO_STEP;
             send = self->routes[send].next_send)
            if (self->routes[send].in_place == in_place)
                add_message(self, draft, send);
    }
}

static bool fits_phase(const struct compilation *self, const struct draft *draft)
{
    const struct weft_access *others = self->compiler->accesses.items;

    for (size_t i = 0; i < draft->instruction.noperands; i++)
        if (draft->operands[i].fifo != WEFT_NO_FIFO && self->fifo_is_busy[draft->operands[i].fifo])
            return false;
    for (const struct weft_access *own = draft->accesses; own < draft->accesses + draft->naccesses;
         own++)
        for (size_t i = 0; i < self->compiler->accesses.count; i++)
            if ((own->writes || others[i].writes) &&
                weft_ranges_overlap(own->range, others[i].range))
                return false;
    return true;
}

static void begin_phase(struct compilation *self)
{
    weft_builder_begin_phase(self->builder);
    self->compiler->accesses.count = 0;
    memset(self->fifo_is_busy, 0, sizeof(self->fifo_is_busy));
}

static void add_draft(struct compilation *self, const struct draft *draft)
{
    struct weft_plan_compiler *compiler = self->compiler;

    weft_builder_add(self->builder, draft->instruction, draft->operands);
    for (size_t i = 0; i < draft->instruction.noperands; i++)
        if (draft->operands[i].fifo != WEFT_NO_FIFO)
            self->fifo_is_busy[draft->operands[i].fifo] = true;
    self->builder->out_of_memory |= !WEFT_RESERVE(compiler->accesses, draft->naccesses);
    for (size_t i = 0; i < draft->naccesses && !self->builder->out_of_memory; i++)
        compiler->accesses.items[compiler->accesses.count++] = draft->accesses[i];
}

static void add_local_step(struct compilation *self, size_t index)
{
    struct draft draft;

    draft_step(self, &draft, index);
    if (!fits_phase(self, &draft) || !weft_builder_has_room(self->builder, 1))
        begin_phase(self);
    weft_builder_begin_queue(self->builder);
    add_draft(self, &draft);
}

/* All go in one phase, since each may be what another rank waits for. Each FIFO is a queue. Sends
 * come first, so that they leave first. */
static void add_transfers(struct compilation *self, const struct weft_ordered_step *transfers,
                          size_t total)
{
    struct weft_ordered_step *order = self->compiler->order.items;
    struct draft draft;
    size_t count = 0;
    bool fits = true;

    for (size_t i = 0; i < total; i++) {
        const struct weft_step_route *route = &self->routes[transfers[i].index];
        if (route->is_fused || route->is_local || route->is_deferred)
            continue;
        bool receives = self->kept->steps.items[transfers[i].index].step.kind == WEFT_STEP_RECV;
        order[count++] = (struct weft_ordered_step){ i, (uint64_t)receives << 32 | route->fifo };
        draft_step(self, &draft, transfers[i].index);
        fits = fits && fits_phase(self, &draft);
    }
    if (!fits || !weft_builder_has_room(self->builder, count))
        begin_phase(self);
    qsort(order, count, sizeof(*order), weft_by_key);
    for (size_t i = 0; i < count; i++) {
        if (!i || order[i].key != order[i - 1].key)
            weft_builder_begin_queue(self->builder);
        draft_step(self, &draft, transfers[order[i].index].index);
        add_draft(self, &draft);
    }
}

/*
 * With @p merges, a stage begins no phase of its own, and it stops once there has to be a second.
 */
static void add_stages(struct compilation *self, bool merges)
{
    const struct weft_ordered_step *transfers = self->compiler->fusion.transfers.items;

    weft_builder_reset(self->builder);
    begin_phase(self);
    for (size_t before = 0, first = 0, end;
         first < self->kept->steps.count && !(merges && self->builder->phases.count > 1);
         before = first, first = end) {
        size_t ntransfers = 0;
        end = weft_stage_end(self->kept, first);
        if (!merges)
            begin_phase(self);
        for (size_t i = before; i < first; i++)
            if (self->routes[i].is_deferred)
                add_local_step(self, i);
        for (size_t i = first; i < end; i++) {
            ntransfers += weft_step_is_transfer(&self->kept->steps.items[i].step);
            if (self->routes[i].is_local && !self->routes[i].is_fused)
                add_local_step(self, i);
        }
        add_transfers(self, transfers, ntransfers);
        transfers += ntransfers;
    }
}

static void add_net_operands(const struct compilation *self, bool sends)
{
    const struct weft_fusion *fusion = &self->compiler->fusion;

    for (size_t i = 0; i < fusion->transfers.count; i++) {
        size_t index = fusion->transfers.items[i].index;
        const struct weft_step *step = &self->kept->steps.items[index].step;
        const struct weft_step_route *route = &self->routes[index];
        if (route->is_net && sends == (step->kind == WEFT_STEP_SEND))
            weft_builder_add_net(
                self->builder,
                (struct weft_net_operand){
                    instruction_of(self, index), step->peer, sends, route->fifo, sends,
                    route->in_place ? (enum weft_operand_place)step->to.buffer : WEFT_IN_SLOT,
                    step->to.offset });
    }
}

weft_status weft_compile_plan(struct weft_plan_compiler *compiler, const struct weft_task *task,
                              const struct weft_fifos *fifos,
                              const struct weft_exposure exposures[2], struct weft_builder *builder)
{
    struct weft_fusion *fusion = &compiler->fusion;

    weft_status status = write_plan(fusion, task, fifos);
    if (status == WEFT_OK)
        status = weft_fuse(fusion, task, fifos, exposures);
    if (status == WEFT_OK && !WEFT_RESERVE(compiler->order, fusion->transfers.count + 1))
        status = weft_fail_memory();
    if (status != WEFT_OK)
        return status;

    struct compilation self = { compiler, &fusion->kept, fusion->routes.items,
                                task,     builder,       .scratch_end = 0 };
    size_t slices = (fusion->kept.longest - 1) / fusion->kept.plan.slice + 1;
    /* Stages that share no memory and no FIFO can run side by side. A barrier's order is all it
     * has. */
    bool merges = task->comm->layout.nhosts == 1 && task->call.collective != WEFT_BARRIER;
    add_stages(&self, merges);
    if (merges && builder->phases.count > 1)
        add_stages(&self, false);
    add_net_operands(&self, false);
    add_net_operands(&self, true);
    builder->program.slices_per_wave = WEFT_SLICES_PER_WAVE;
    builder->program.waves =
        (uint32_t)howmany(slices, (size_t)fusion->blocks * WEFT_SLICES_PER_WAVE);
    if (slices > (size_t)fusion->blocks || self.scratch_end > WEFT_PROGRAM_SHARED_SCRATCH_BYTES)
        builder->program.scratch_bytes = (uint32_t)fifos->scratch_bytes;
    /* With nothing to wait for between waves, one long wave keeps the FIFOs full. */
    if (builder->phases.count == 1 && !self.scratch_end && !builder->net.count &&
        builder->instructions.count == builder->queues.count) {
        builder->program.slices_per_wave = UINT32_MAX;
        builder->program.waves = 1;
        builder->program.scratch_bytes = 0;
    }
    return weft_builder_finish(builder);
}

void weft_plan_compiler_free(struct weft_plan_compiler *compiler)
{
    weft_fusion_free(&compiler->fusion);
    free(compiler->accesses.items);
    free(compiler->order.items);
}
