#include "exec/gpu/compile/bundle.h"

#include <sys/param.h>

/*
 * The bits of the call's number in reverse, so that successive calls lie far apart. Ranks are known
 * to give a call the same number only if it has a signature.
 */
static uint32_t rotation_of(const struct weft_fifos *fifos, const struct weft_call *call)
{
    uint32_t rotation = 0;

    for (uint32_t bit = 1; call->signature && 2 * bit <= (uint32_t)fifos->blocks; bit *= 2)
        rotation = 2 * rotation + !!(call->sequence & bit);
    return rotation;
}

void weft_rotate_fifos(const struct weft_fifos *fifos, const struct weft_call *call, uint32_t first,
                       struct weft_program_chain *chain)
{
    uint32_t blocks = (uint32_t)fifos->blocks;

    chain->rotation = rotation_of(fifos, call);
    chain->wraps_at = blocks - MIN(blocks, first + chain->rotation);
    chain->wraps_by = blocks;
}

static const struct weft_program_chain *chains_of(const struct weft_kept_program *program)
{
    return (const struct weft_program_chain *)program->code;
}

static const char *code_of(const struct weft_kept_program *program,
                           const struct weft_program_chain *chain)
{
    return (const char *)program->code + chain->code_at;
}

/* What a program needs */

static uint32_t chain_blocks_of(const struct weft_kept_program *program)
{
    return program->program.nchains > 1 ? program->program.chain_blocks : (uint32_t)program->blocks;
}

static bool has_local_fifos(const struct weft_kept_program *program)
{
    const struct weft_program_chain *chains = chains_of(program);

    for (const struct weft_program_chain *chain = chains; chain < chains + program->program.nchains;
         chain++)
        for (uint32_t i = 0; i < chain->nfifos; i++)
            if (!((const struct weft_program_fifo *)code_of(program, chain))[i].nslots)
                return true;
    return false;
}

static uint64_t local_fifos_of(const struct weft_fifos *fifos, const struct weft_bundled_call *call)
{
    uint32_t rotation = rotation_of(fifos, &call->task->call);
    uint64_t taken = 0;

    for (uint32_t block = 0; block < (uint32_t)call->program->blocks; block++)
        taken |= 1ULL << (rotation + block) % (uint32_t)fifos->blocks;
    return has_local_fifos(call->program) ? taken : 0;
}

/* Add what @p call takes of the net's pool to @p use. False if the pool is too small. */
static bool take_from_pool(const struct weft_fifos *fifos, const struct weft_bundled_call *call,
                           struct weft_pool_use use[2])
{
    const struct weft_kept_program *program = call->program;

    for (const struct weft_net_operand *each = program->net;
         each < program->net + program->net_count; each++) {
        const struct weft_net_pool *pool = &fifos->pools[WEFT_TRAFFIC_COLLECTIVE][each->sends];
        struct weft_pool_use before = call->pool_before[each->sends], *after = &use[each->sends];
        size_t slots =
            (size_t)each->fifo.nslots * each->instruction.blocks / program->program.width;

        after->ends = MAX(after->ends,
                          before.ends + each->fifo.index - pool->first + each->instruction.blocks);
        after->bytes = MAX(after->bytes, before.bytes + each->fifo.slots - (uintptr_t)pool->memory +
                                             slots * each->fifo.stride);
        if (after->ends > pool->count || after->bytes > pool->bytes)
            return false;
    }
    return true;
}

/* The proxy can take a link's messages call by call only if no stream has another link's too. */
static bool has_plain_streams(const struct weft_kept_program *program)
{
    for (size_t i = 1; i < program->net_count; i++)
        if (program->net[i].stream == program->net[i - 1].stream &&
            program->net[i].peer != program->net[i - 1].peer)
            return false;
    return !program->net_count || program->net_order.waves == 1;
}

static size_t instructions_in(const struct weft_program_chain *chain)
{
    return (chain->operands_at - chain->instructions_at) / sizeof(struct weft_instruction);
}

/* A program of few blocks is given much scratch for each, but in a bundle each has an even share.
 */
static bool fits_share_of_scratch(const struct weft_fifos *fifos, const char *code,
                                  const struct weft_program_chain *chain)
{
    const struct weft_instruction *instructions = (const void *)(code + chain->instructions_at);
    const struct weft_program_operand *operands = (const void *)(code + chain->operands_at);

    for (const struct weft_instruction *each = instructions;
         each < instructions + instructions_in(chain); each++) {
        size_t bytes = MIN(each->count, each->slice) * weft_partial_size(each->type);
        for (size_t i = each->first_operand; i < (size_t)each->first_operand + each->noperands; i++)
            if (operands[i].place == WEFT_IN_SCRATCH &&
                operands[i].offset + bytes > fifos->scratch_bytes)
                return false;
    }
    return true;
}

static bool can_share_launch(const struct weft_fifos *fifos,
                             const struct weft_kept_program *program)
{
    if (!program->program.bytes || program->next_pass || !has_plain_streams(program))
        return false;
    for (size_t i = 0; i < program->program.nchains; i++)
        if (!fits_share_of_scratch(fifos, code_of(program, &chains_of(program)[i]),
                                   &chains_of(program)[i]))
            return false;
    return true;
}

/* A launch has one of each of these. */
static bool are_alike(const struct weft_bundled_call *a, const struct weft_bundled_call *b)
{
    const struct weft_call *first = &a->task->call, *second = &b->task->call;

    return a->program->program.width == b->program->program.width && first->type == second->type &&
           first->op == second->op && first->scalar == second->scalar &&
           first->scalar_at == second->scalar_at && first->max_blocks == second->max_blocks;
}

/* Returns whether it still fits the blocks, their FIFOs and the pool. */
static bool count_in(struct weft_bundle *bundle, const struct weft_fifos *fifos,
                     struct weft_bundled_call *call)
{
    uint64_t local_fifos = local_fifos_of(fifos, call);
    uint32_t chains = bundle->chains + call->program->program.nchains;
    uint32_t chain_blocks = MAX(bundle->chain_blocks, chain_blocks_of(call->program));
    struct weft_pool_use pool[2] = { bundle->pool[0], bundle->pool[1] };

    memcpy(call->pool_before, pool, sizeof(pool));
    if (chains > WEFT_PLAN_MAX_CHAINS || local_fifos & bundle->local_fifos ||
        chains * chain_blocks > (uint32_t)weft_call_max_blocks(&call->task->call, fifos->blocks) ||
        !take_from_pool(fifos, call, pool))
        return false;
    bundle->chains = chains;
    bundle->chain_blocks = chain_blocks;
    bundle->local_fifos |= local_fifos;
    memcpy(bundle->pool, pool, sizeof(pool));
    return true;
}

/* The first call is looked at only once there is a second, so that a call alone pays nothing. */
bool weft_bundle_add(struct weft_bundle *bundle, const struct weft_fifos *fifos,
                     const struct weft_task *task, struct weft_kept_program *program)
{
    struct weft_bundled_call call = { .task = task, .program = program };
    struct weft_bundled_call *first = bundle->calls;

    if (bundle->count == 1 &&
        !(can_share_launch(fifos, first->program) && count_in(bundle, fifos, first)))
        return false;
    if (bundle->count && !(can_share_launch(fifos, program) && are_alike(first, &call) &&
                           count_in(bundle, fifos, &call)))
        return false;
    bundle->calls[bundle->count++] = call;
    return true;
}

/* Moving a program into the bundle */

struct relocation {
    const struct weft_bundle *bundle;
    const struct weft_bundled_call *call;
    const struct weft_fifos *fifos;
    struct weft_builder *builder;
};

static void move_fifo(const struct relocation *self, struct weft_program_fifo *fifo)
{
    bool sends = fifo->index >= self->fifos->pools[WEFT_TRAFFIC_COLLECTIVE][true].first;

    if (!fifo->nslots)
        return;
    fifo->index = (uint16_t)(fifo->index + self->call->pool_before[sends].ends);
    fifo->slots += self->call->pool_before[sends].bytes;
}

/* The launch has the first call's signature and buffers. */
static uint32_t tag_in_bundle(const struct relocation *self, uint32_t tag)
{
    return tag ^ self->call->task->call.signature ^ self->bundle->calls->task->call.signature;
}

static uint32_t calls_before(const struct relocation *self)
{
    return self->call->task->call.sequence - self->bundle->calls->task->call.sequence;
}

static enum weft_operand_place make_absolute(const struct relocation *self,
                                             enum weft_operand_place place, uint64_t *offset)
{
    const struct weft_call *call = &self->call->task->call;

    if (place != WEFT_IN_SEND && place != WEFT_IN_RECV)
        return place;
    *offset += (uintptr_t)(place == WEFT_IN_SEND ? call->send : call->recv);
    return WEFT_AT_ADDRESS;
}

static void add_chain(const struct relocation *self, uint32_t number)
{
    const struct weft_kept_program *program = self->call->program;
    const struct weft_program_chain *original = &chains_of(program)[number];
    uint32_t first_block = self->builder->program.nchains * self->bundle->chain_blocks;
    struct weft_program_chain chain = *original;

    chain.calls_before = calls_before(self);
    weft_rotate_fifos(self->fifos, &self->call->task->call, number * program->program.chain_blocks,
                      &chain);
    char *code = weft_builder_copy_chain(self->builder, chain, code_of(program, original));
    if (!code)
        return;
    for (uint32_t i = 0; i < chain.nfifos; i++)
        move_fifo(self, (struct weft_program_fifo *)code + i);

    for (size_t i = 0; i < instructions_in(&chain); i++) {
        struct weft_instruction *instruction =
            (struct weft_instruction *)(code + chain.instructions_at) + i;
        instruction->first_block = (int8_t)first_block;
        instruction->tag = tag_in_bundle(self, instruction->tag);
    }
    size_t count = (chain.code_bytes - chain.operands_at) / sizeof(struct weft_program_operand);
    for (size_t i = 0; i < count; i++) {
        struct weft_program_operand *operand =
            (struct weft_program_operand *)(code + chain.operands_at) + i;
        operand->place = (uint8_t)make_absolute(self, operand->place, &operand->offset);
    }
}

static void add_net_operand(const struct relocation *self, struct weft_net_operand operand)
{
    move_fifo(self, &operand.fifo);
    operand.instruction.tag = tag_in_bundle(self, operand.instruction.tag);
    operand.place = make_absolute(self, operand.place, &operand.offset);
    operand.calls_before = calls_before(self);
    operand.stream = (uint32_t)self->builder->net.count;
    weft_builder_add_net(self->builder, self->fifos, operand);
}

static uint32_t link_of(const struct weft_net_operand *operand)
{
    return 2 * (uint32_t)operand->peer + operand->sends;
}

/* Their streams are still the order in which they were added. */
static int by_link(const void *left, const void *right)
{
    const struct weft_net_operand *a = left;
    const struct weft_net_operand *b = right;

    if (link_of(a) != link_of(b))
        return link_of(a) < link_of(b) ? -1 : 1;
    return a->stream < b->stream ? -1 : 1;
}

weft_status weft_bundle_build(const struct weft_bundle *bundle, const struct weft_fifos *fifos,
                              struct weft_builder *builder)
{
    struct relocation self = { bundle, bundle->calls, fifos, builder };

    weft_builder_reset(builder, bundle->chain_blocks, bundle->calls->program->program.width);
    for (; self.call < bundle->calls + bundle->count; self.call++) {
        const struct weft_kept_program *program = self.call->program;
        builder->program.only_copies &= program->program.only_copies;
        if (program->program.scratch_bytes) {
            builder->program.scratch_bytes = (uint32_t)fifos->scratch_bytes;
            builder->program.scratch_slices = WEFT_SLICES_PER_WAVE;
        }
        for (uint32_t chain = 0; chain < program->program.nchains; chain++)
            add_chain(&self, chain);
        for (size_t i = 0; i < program->net_count; i++)
            add_net_operand(&self, program->net[i]);
    }
    if (builder->net.count)
        qsort(builder->net.items, builder->net.count, sizeof(*builder->net.items), by_link);
    for (size_t i = 0; i < builder->net.count; i++)
        builder->net.items[i].stream = link_of(&builder->net.items[i]);
    builder->blocks = (int)(bundle->chains * bundle->chain_blocks);
    builder->net_order = (struct weft_net_order){ .waves = 1, .slices_per_wave = WEFT_ALL_SLICES };
    return weft_builder_finish(builder);
}
