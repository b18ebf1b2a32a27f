#include "exec/gpu/compile/compile_plan.h"

#include <sys/param.h>

#include "exec/gpu/fifo_sizes.h"
#include "transfer/transfer.h"

#define MAX_PIECE (1U << 24) /* elements, of an instruction that has no FIFO to limit it */

struct compilation {
    struct weft_plan_compiler *compiler;
    const struct weft_kept_plan *kept;
    const struct weft_slicing *slicing;
    const struct weft_route *routes;
    const struct weft_fused_step *fused;
    const struct weft_task *task;
    const struct weft_fifos *fifos;
    struct weft_builder *builder;
    bool fifo_is_busy[WEFT_PROGRAM_MAX_FIFOS]; /* in the current phase */
    size_t scratch_end;                        /* of what the current chain really uses */
};

/** An instruction that has yet to be given its phase. */
struct draft {
    struct weft_instruction instruction;
    struct weft_program_operand operands[WEFT_PROGRAM_MAX_OPERANDS];
    struct weft_access accesses[WEFT_PROGRAM_MAX_OPERANDS];
    size_t naccesses;
};

/* From a step to an instruction */

static enum weft_opcode opcode_of(const struct compilation *self, size_t index)
{
    const struct weft_step *step = &self->kept->steps.items[index].step;

    if (self->fused[index].sums_ll)
        return WEFT_OPCODE_SUM_LL;
    if (step->kind == WEFT_STEP_REDUCE)
        return step->to.partial ? WEFT_OPCODE_REDUCE_TO_PARTIAL : WEFT_OPCODE_REDUCE;
    if (step->kind == WEFT_STEP_COPY || !self->routes[index].is_ll)
        return WEFT_OPCODE_COPY;
    return step->kind == WEFT_STEP_SEND ? WEFT_OPCODE_SEND_LL : WEFT_OPCODE_RECV_LL;
}

/* It has no operands yet. */
static struct weft_instruction instruction_of(const struct compilation *self, size_t index)
{
    const struct weft_kept_step *kept = &self->kept->steps.items[index];
    const struct weft_step *step = &kept->step;
    const struct weft_call *call = &self->task->call;
    size_t size = step->kind == WEFT_STEP_REDUCE
                      ? weft_type_size(call->type)
                      : weft_element_size(self->kept, weft_transfer_place(self->kept, kept));

    return (struct weft_instruction){
        .count = step->count,
        .slice = self->kept->passes
                     ? self->kept->slice
                     : MIN(weft_slice_of(self->kept, step->count), self->kept->longest),
        .piece = weft_step_is_transfer(step) ? self->routes[index].piece : MAX_PIECE,
        .tag = (uint32_t)weft_step_tag(call, step, 0),
        .only_adds = weft_step_only_adds(step, call),
        .opcode = (uint8_t)opcode_of(self, index),
        .size = (uint8_t)size,
        .type = (uint8_t)call->type,
        .first_block = (int8_t)((uint32_t)step->chain * self->slicing->blocks),
        .blocks = (uint8_t)self->slicing->blocks,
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
    if (place->buffer == WEFT_BUFFER_WORKSPACE) {
        operand->place = WEFT_AT_ADDRESS;
        operand->offset += (uintptr_t)weft_fifos_workspace(self->fifos);
    }
    if (place->buffer == WEFT_BUFFER_SCRATCH)
        self->scratch_end = MAX(self->scratch_end, range.end);
    draft->accesses[draft->naccesses++] = (struct weft_access){ range, writes };
    return operand;
}

static struct weft_program_operand *add_message(struct compilation *self, struct draft *draft,
                                                size_t transfer)
{
    const struct weft_kept_step *kept = &self->kept->steps.items[transfer];
    const struct weft_place *place = weft_transfer_place(self->kept, kept);
    const struct weft_fused_step *fused = &self->fused[transfer];
    struct weft_program_operand *operand;

    if (fused->in_place) {
        operand = add_memory(self, draft, place, false);
        operand->offset += fused->shift;
    } else {
        operand = &draft->operands[draft->instruction.noperands++];
        *operand = (struct weft_program_operand){
            .offset = weft_slice_bytes(self->kept, place, kept->step.count), .place = WEFT_IN_SLOT
        };
    }
    operand->peer = kept->step.peer;
    operand->fifo = weft_builder_fifo(self->builder, self->routes[transfer].fifo);
    operand->slot_fifo = operand->fifo;
    operand->header_goes_first = fused->header_goes_first;
    return operand;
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
    /* The kernel expects the LL lines first. With two sources, that changes no sum. */
    if (self->fused[index].sums_ll && draft->operands[0].fifo == WEFT_NO_FIFO) {
        struct weft_program_operand in_memory = draft->operands[0];
        draft->operands[0] = draft->operands[1];
        draft->operands[1] = in_memory;
    }
}

/* The first send's slot that can serve all sends to the net, so that the data is stored once. */
static size_t send_with_common_slot(const struct compilation *self, size_t first)
{
    size_t send = first;

    while (send != WEFT_NO_STEP &&
           (!self->routes[send].owns_net_fifo || self->fused[send].in_place))
        send = self->fused[send].next_send;
    return send;
}

/* Those whose slots are written come first, and end the instruction's destinations. */
static void add_sends(struct compilation *self, struct draft *draft, size_t first)
{
    size_t common = send_with_common_slot(self, first);
    uint8_t common_fifo = WEFT_NO_FIFO;

    for (size_t send = first; send != WEFT_NO_STEP; send = self->fused[send].next_send) {
        if (send == common)
            common_fifo = add_message(self, draft, send)->fifo;
        else if (!self->fused[send].in_place &&
                 (common == WEFT_NO_STEP || !self->routes[send].is_net))
            add_message(self, draft, send);
    }
    draft->instruction.nto = (uint8_t)(draft->instruction.noperands - draft->instruction.nfrom);
    for (size_t send = first; send != WEFT_NO_STEP; send = self->fused[send].next_send) {
        if (self->fused[send].in_place)
            add_message(self, draft, send);
        else if (send != common && common != WEFT_NO_STEP && self->routes[send].is_net)
            add_message(self, draft, send)->slot_fifo = common_fifo;
    }
}

static void draft_step(struct compilation *self, struct draft *draft, size_t index)
{
    const struct weft_step *step = &self->kept->steps.items[index].step;
    bool sends = step->kind == WEFT_STEP_SEND;
    size_t first_send = sends ? index : self->fused[index].next_send;

    draft->instruction = instruction_of(self, index);
    draft->naccesses = 0;
    add_sources(self, draft, index);
    if (!sends && !self->fused[index].skips_store)
        add_memory(self, draft, &step->to, true);
    add_sends(self, draft, first_send);
}

/* From stages to phases */

/* The queues of a phase run side by side, so they can share no FIFO, and no memory that changes. */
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
    if (!WEFT_RESERVE(compiler->accesses, draft->naccesses)) {
        self->builder->out_of_memory = true;
        return;
    }
    for (size_t i = 0; i < draft->naccesses; i++)
        compiler->accesses.items[compiler->accesses.count++] = draft->accesses[i];
}

static void add_steps(struct compilation *self, size_t first, size_t end,
                      enum weft_step_timing timing)
{
    struct draft draft;

    for (size_t index = first; index < end; index++) {
        if (self->fused[index].timing != timing)
            continue;
        draft_step(self, &draft, index);
        if (!fits_phase(self, &draft) || !weft_builder_has_room(self->builder, 1))
            begin_phase(self);
        weft_builder_begin_queue(self->builder);
        add_draft(self, &draft);
    }
}

/*
 * A stage's transfers all go in one phase, since each may be what another rank waits for. Each FIFO
 * is a queue. Sends come first, so that they leave first.
 */
static void add_transfers(struct compilation *self, const struct weft_ordered_step *transfers,
                          size_t total)
{
    struct weft_ordered_step *order = self->compiler->order.items;
    struct draft draft;
    size_t count = 0;
    bool fits = true;

    for (size_t i = 0; i < total; i++) {
        size_t index = transfers[i].index;
        if (self->fused[index].timing != WEFT_WITH_TRANSFERS)
            continue;
        bool receives = self->kept->steps.items[index].step.kind == WEFT_STEP_RECV;
        order[count++] = (struct weft_ordered_step){
            .index = i, .key = (uint64_t)receives << 32 | self->routes[index].fifo.index
        };
        draft_step(self, &draft, index);
        fits = fits && fits_phase(self, &draft);
    }
    if (!fits || !weft_builder_has_room(self->builder, count))
        begin_phase(self);
    weft_sort_steps(order, count);
    for (size_t i = 0; i < count; i++) {
        if (!i || order[i].key != order[i - 1].key)
            weft_builder_begin_queue(self->builder);
        draft_step(self, &draft, transfers[order[i].index].index);
        add_draft(self, &draft);
    }
}

static size_t count_transfers(const struct compilation *self, size_t first, size_t end)
{
    size_t count = 0;

    for (size_t i = first; i < end; i++)
        if (weft_step_is_transfer(&self->kept->steps.items[i].step))
            count++;
    return count;
}

/*
 * Add the chain whose steps begin at @p first, and whose @p transfers are in order. With
 * @p in_one_phase, its stages run side by side, and false is returned if they cannot.
 */
static bool add_stages(struct compilation *self, size_t first,
                       const struct weft_ordered_step *transfers, bool in_one_phase)
{
    size_t chain_end = weft_chain_end(self->kept, first);

    weft_builder_clear_chain(self->builder);
    self->scratch_end = 0;
    begin_phase(self);
    for (size_t last_stage = first, end; first < chain_end; last_stage = first, first = end) {
        end = weft_stage_end(self->kept, first);
        size_t ntransfers = count_transfers(self, first, end);

        if (!in_one_phase)
            begin_phase(self);
        add_steps(self, last_stage, first, WEFT_IN_NEXT_STAGE);
        add_steps(self, first, end, WEFT_BEFORE_TRANSFERS);
        add_transfers(self, transfers, ntransfers);
        transfers += ntransfers;
        if (in_one_phase && self->builder->phases.count > 1)
            return false;
    }
    return true;
}

static uint32_t waves_for(const struct compilation *self, size_t count)
{
    size_t slices = count ? (count - 1) / self->kept->slice + 1 : 1;

    return (uint32_t)howmany(slices,
                             (size_t)self->slicing->blocks * self->slicing->slices_per_wave);
}

/* Shared memory has room for one short slice. */
static bool scratch_fits_shared_memory(const struct compilation *self)
{
    return self->scratch_end <= WEFT_PROGRAM_SHARED_SCRATCH_BYTES &&
           (self->kept->longest - 1) / self->kept->slice < self->slicing->blocks &&
           self->builder->nfifos <= WEFT_PROGRAM_FIFOS_BESIDE_SCRATCH;
}

static void add_chain(struct compilation *self, size_t first,
                      const struct weft_ordered_step *transfers)
{
    struct weft_builder *builder = self->builder;

    /* A barrier's stages share no data, but their order is the whole point. */
    if (self->task->call.collective == WEFT_BARRIER || !add_stages(self, first, transfers, true))
        add_stages(self, first, transfers, false);
    if (self->scratch_end && !scratch_fits_shared_memory(self)) {
        builder->program.scratch_bytes = (uint32_t)self->slicing->scratch_bytes;
        builder->program.scratch_slices = (uint8_t)self->slicing->slices_per_wave;
    }

    /* With nothing to wait for between waves, one long wave keeps the FIFOs full. */
    if (!self->scratch_end && weft_builder_chain_can_stream(builder))
        weft_builder_end_chain(builder, 1, WEFT_ALL_SLICES);
    else
        weft_builder_end_chain(builder, waves_for(self, self->kept->longest),
                               self->slicing->slices_per_wave);
}

/* The proxy's part */

/* Both ends of a link order its messages by stage, and then as the plan has added them. */
static int in_proxy_order(const void *left, const void *right, void *argument)
{
    const struct compilation *self = argument;
    const struct weft_ordered_step *a = left;
    const struct weft_ordered_step *b = right;
    const struct weft_kept_step *of_a = &self->kept->steps.items[a->index];
    const struct weft_kept_step *of_b = &self->kept->steps.items[b->index];

    if (self->routes[a->index].stream != self->routes[b->index].stream)
        return self->routes[a->index].stream < self->routes[b->index].stream ? -1 : 1;
    if (of_a->step.stage != of_b->step.stage)
        return of_a->step.stage < of_b->step.stage ? -1 : 1;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return of_a->number < of_b->number ? -1 : 1;
}

static void add_net_operands(struct compilation *self)
{
    const struct weft_routed_pass *pass = &self->compiler->pass;
    struct weft_ordered_step *order = self->compiler->order.items;
    size_t count = 0;

    for (size_t i = 0; i < pass->transfers.count; i++)
        if (self->routes[pass->transfers.items[i].index].is_net)
            order[count++] = pass->transfers.items[i];
    qsort_r(order, count, sizeof(*order), in_proxy_order, self);
    for (size_t i = 0; i < count; i++) {
        size_t index = order[i].index;
        const struct weft_step *step = &self->kept->steps.items[index].step;
        const struct weft_place *place =
            weft_transfer_place(self->kept, &self->kept->steps.items[index]);
        bool sends = step->kind == WEFT_STEP_SEND;
        weft_builder_add_net(self->builder, self->fifos,
                             (struct weft_net_operand){
                                 .instruction = instruction_of(self, index),
                                 .fifo = self->routes[index].fifo,
                                 .peer = step->peer,
                                 .sends = sends,
                                 .on_device = self->fifos->net_memory[sends],
                                 .stream = self->routes[index].stream,
                                 .place = self->fused[index].in_place
                                              ? (enum weft_operand_place)place->buffer
                                              : WEFT_IN_SLOT,
                                 .offset = place->offset,
                             });
    }
}

weft_status weft_compile_plan(struct weft_plan_compiler *compiler, const struct weft_task *task,
                              const struct weft_fifos *fifos,
                              const struct weft_exposure exposures[2], size_t number,
                              struct weft_builder *builder)
{
    struct weft_routed_pass *pass = &compiler->pass;

    weft_status status = weft_route_pass(pass, task, fifos, number);
    if (status == WEFT_OK)
        status = weft_fuse(&compiler->fusion, pass, task, fifos, exposures);
    if (status == WEFT_OK && !WEFT_RESERVE(compiler->order, pass->transfers.count + 1))
        status = weft_fail_memory();
    if (status != WEFT_OK)
        return status;

    struct compilation self = { .compiler = compiler,
                                .kept = &pass->kept,
                                .slicing = &pass->slicing,
                                .routes = pass->routes.items,
                                .fused = compiler->fusion.steps.items,
                                .task = task,
                                .fifos = fifos,
                                .builder = builder };
    const struct weft_ordered_step *transfers = pass->transfers.items;

    weft_builder_reset(builder, pass->slicing.blocks, pass->slicing.width);
    for (size_t first = 0, end; first < pass->kept.steps.count; first = end) {
        end = weft_chain_end(&pass->kept, first);
        while (builder->program.nchains < pass->kept.steps.items[first].step.chain)
            weft_builder_end_chain(builder, 0, 0); /* this rank has no part in it */
        add_chain(&self, first, transfers);
        transfers += count_transfers(&self, first, end);
    }
    builder->net_order =
        (struct weft_net_order){ .waves = waves_for(&self, pass->kept.longest),
                                 .slices_per_wave = pass->slicing.slices_per_wave };
    add_net_operands(&self);
    return weft_builder_finish(builder);
}

void weft_plan_compiler_free(struct weft_plan_compiler *compiler)
{
    weft_routed_pass_free(&compiler->pass);
    weft_fusion_free(&compiler->fusion);
    free(compiler->accesses.items);
    free(compiler->order.items);
}
