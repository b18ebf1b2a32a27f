#include "exec/gpu/compile/builder.h"

#include <sys/param.h>

#define OPERAND_INDEX_MASK ((1U << 29) - 1)
#define CODE_ALIGNMENT 16UL
#define LONG_WORK_BYTES (512 << 10)
#define FEW_QUEUES 2 /* they lose little to a warp less */
#define MANY_PIECES 8
#define SHORT_PIECE_THREADS 256 /* a longer piece takes much longer than its fence */
#define THREADS_MASK ((1U << 30) - 1)
#define LAST(array) ((array).items[(array).count - 1])
#define BYTES_OF(array) ((array).count * sizeof(*(array).items))

void weft_builder_reset(struct weft_builder *builder, uint32_t chain_blocks, uint32_t width)
{
    builder->program = (struct weft_program){ .chain_blocks = (uint8_t)chain_blocks,
                                              .width = (uint8_t)width,
                                              .only_copies = true };
    builder->blocks = 1;
    builder->code.count = builder->net.count = 0;
    builder->out_of_memory = false;
    weft_builder_clear_chain(builder);
}

void weft_builder_clear_chain(struct weft_builder *builder)
{
    builder->nfifos = 0;
    builder->phases.count = builder->queues.count = 0;
    builder->instructions.count = builder->operands.count = 0;
    weft_builder_begin_phase(builder);
}

void weft_builder_free(struct weft_builder *builder)
{
    free(builder->code.items);
    free(builder->phases.items);
    free(builder->queues.items);
    free(builder->instructions.items);
    free(builder->operands.items);
    free(builder->net.items);
}

uint8_t weft_builder_fifo(struct weft_builder *builder, struct weft_program_fifo fifo)
{
    uint32_t number = 0;

    while (number < builder->nfifos && builder->fifos[number].index != fifo.index)
        number++;
    if (number == builder->nfifos)
        builder->fifos[builder->nfifos++] = fifo;
    return (uint8_t)number;
}

void weft_builder_begin_phase(struct weft_builder *builder)
{
    builder->needs_phase = builder->needs_queue = true;
}

void weft_builder_begin_queue(struct weft_builder *builder)
{
    builder->needs_queue = true;
}

bool weft_builder_has_room(const struct weft_builder *builder, size_t queues)
{
    return builder->needs_phase ||
           LAST(builder->phases).nqueues + queues <= WEFT_PROGRAM_MAX_QUEUES;
}

/* How many threads one piece can keep busy; 0 if the instruction only tells a peer an address. */
static uint32_t threads_for(const struct weft_instruction *instruction)
{
    static const uint32_t bytes_per_thread[] = { [WEFT_OPCODE_COPY] = 128,
                                                 [WEFT_OPCODE_REDUCE] = 16,
                                                 [WEFT_OPCODE_REDUCE_TO_PARTIAL] = 16,
                                                 [WEFT_OPCODE_SEND_LL] = 32,
                                                 [WEFT_OPCODE_RECV_LL] = 32,
                                                 [WEFT_OPCODE_SUM_LL] = 32 };
    uint64_t count = MIN(MIN(instruction->count, instruction->slice), instruction->piece);

    if (!instruction->nto)
        return 0;
    return (uint32_t)howmany(count * instruction->size, bytes_per_thread[instruction->opcode]);
}

void weft_builder_add(struct weft_builder *builder, struct weft_instruction instruction,
                      const struct weft_program_operand *operands)
{
    if (!WEFT_RESERVE(builder->phases, 1) || !WEFT_RESERVE(builder->queues, 1) ||
        !WEFT_RESERVE(builder->instructions, 1) ||
        !WEFT_RESERVE(builder->operands, instruction.noperands)) {
        builder->out_of_memory = true;
        return;
    }
    if (builder->needs_phase)
        builder->phases.items[builder->phases.count++] =
            (struct weft_program_phase){ .first_queue = (uint32_t)builder->queues.count };
    struct weft_program_phase *phase = &LAST(builder->phases);
    if (builder->needs_queue) {
        builder->queues.items[builder->queues.count++] =
            (struct weft_program_queue){ .first = (uint32_t)builder->instructions.count };
        phase->nqueues++;
    }
    builder->needs_phase = builder->needs_queue = false;

    builder->program.only_copies &= instruction.opcode == WEFT_OPCODE_COPY ||
                                    instruction.opcode == WEFT_OPCODE_SEND_LL ||
                                    instruction.opcode == WEFT_OPCODE_RECV_LL;
    instruction.first_operand = builder->operands.count & OPERAND_INDEX_MASK;
    for (size_t i = 0; i < instruction.noperands; i++) {
        instruction.awaits_data |= i < instruction.nfrom && operands[i].fifo != WEFT_NO_FIFO;
        instruction.has_early_header |= operands[i].header_goes_first;
    }
    builder->instructions.items[builder->instructions.count++] = instruction;
    memcpy(builder->operands.items + builder->operands.count, operands,
           instruction.noperands * sizeof(*operands));
    builder->operands.count += instruction.noperands;

    struct weft_program_queue *queue = &LAST(builder->queues);
    queue->end = (uint32_t)builder->instructions.count;
    queue->threads = MAX((uint32_t)queue->threads, threads_for(&instruction)) & THREADS_MASK;

    uint64_t slices = roundup(weft_slices_of(&instruction), (uint64_t)builder->program.width);
    int chain_end = (builder->program.nchains + 1) * builder->program.chain_blocks;
    int end = instruction.first_block + (int)MIN(instruction.blocks, slices);
    builder->blocks = MAX(builder->blocks, MIN(end, chain_end));
}

void weft_builder_add_net(struct weft_builder *builder, const struct weft_fifos *fifos,
                          struct weft_net_operand operand)
{
    uint32_t last_end = operand.fifo.index + operand.instruction.blocks - 1U;

    builder->program.news_words =
        (uint16_t)MAX(builder->program.news_words, fifos->ends[last_end].count_at / 8U + 1);
    if (WEFT_RESERVE(builder->net, 1))
        builder->net.items[builder->net.count++] = operand;
    else
        builder->out_of_memory = true;
}

/* The bytes that a block loads and stores for the queue. */
static double work_of(const struct weft_builder *builder, const struct weft_program_queue *queue)
{
    double bytes = 0;

    for (uint32_t i = queue->first; i < queue->end; i++) {
        const struct weft_instruction *each = &builder->instructions.items[i];
        uint64_t count = MAX(each->count / each->blocks, MIN(each->count, each->slice));
        int accesses = weft_opcode_is_ll(each->opcode) ? 2 : each->nfrom + each->nto;
        if (each->nto)
            bytes += (double)count * each->size * accesses;
    }
    return bytes;
}

/* A warp takes its queues in order, and a peer may be waiting for those that only signal. */
static uint32_t move_signals_to_front(struct weft_program_queue *queues, uint32_t count)
{
    uint32_t signals = 0;

    for (uint32_t i = 0; i < count; i++) {
        struct weft_program_queue queue = queues[i];
        if (queue.threads)
            continue;
        memmove(queues + signals + 1, queues + signals, (i - signals) * sizeof(queue));
        queues[signals++] = queue;
    }
    return signals;
}

/* The most that a block has of the queue in one wave. */
static uint64_t pieces_of(const struct weft_builder *builder,
                          const struct weft_program_queue *queue, uint32_t slices_per_wave)
{
    uint64_t pieces = 0;

    for (uint32_t i = queue->first; i < queue->end; i++) {
        const struct weft_instruction *each = &builder->instructions.items[i];
        uint64_t slices = MIN(howmany(weft_slices_of(each), each->blocks), slices_per_wave);
        pieces += slices * (each->count ? howmany(MIN(each->count, each->slice), each->piece) : 1);
    }
    return pieces;
}

/*
 * A piece's poll, loads and fence each take a round trip, during which its warps can do nothing
 * else. So warps that one piece would leave idle take the next. In a long row of short pieces, that
 * is even worth giving each piece fewer.
 */
static void form_groups(struct weft_program_queue *queue, uint64_t pieces)
{
    uint32_t threads = (uint32_t)(queue->end_share - queue->first_share) * WEFT_BLOCK_THREADS;
    uint32_t needed = queue->threads;
    uint64_t groups = needed ? (threads / WEFT_ALL_SHARES + 1) / needed : 1;

    if (needed && needed <= SHORT_PIECE_THREADS && pieces >= MANY_PIECES)
        groups = WEFT_FIFO_MAX_SLOTS;
    groups = MIN(groups, pieces);
    queue->group_bits = groups >= 4 ? 2 : groups >= 2;
}

/* Each queue gets a share of the block's warps, by its part of the phase's work. */
static void share_warps(struct weft_builder *builder, struct weft_program_phase *phase,
                        uint32_t slices_per_wave)
{
    struct weft_program_queue *queues = builder->queues.items + phase->first_queue;
    uint32_t signals = move_signals_to_front(queues, phase->nqueues);
    double work_up_to[WEFT_PROGRAM_MAX_QUEUES];
    double total = 0;

    for (uint32_t i = 0; i < phase->nqueues; i++) {
        total += work_of(builder, &queues[i]);
        work_up_to[i] = total;
    }

    /* With no data to move, the signals are better spread over all warps. */
    bool has_few_queues = total > 0 && phase->nqueues - signals <= FEW_QUEUES;
    phase->spares_warp = signals && (has_few_queues || total > LONG_WORK_BYTES);
    for (uint32_t i = 0; i < phase->nqueues && total > 0; i++) {
        queues[i].first_share = i ? queues[i - 1].end_share : 0;
        queues[i].end_share = (uint16_t)(work_up_to[i] / total * WEFT_ALL_SHARES);
        form_groups(&queues[i], pieces_of(builder, &queues[i], slices_per_wave));
    }
}

/* Returns where in the chain's code the array begins. The next will be aligned. */
static uint32_t append(struct weft_builder *builder, const struct weft_program_chain *chain,
                       const void *array, size_t bytes)
{
    size_t at = builder->code.count;
    size_t padded = roundup(bytes, CODE_ALIGNMENT);

    if (!WEFT_RESERVE(builder->code, padded)) {
        builder->out_of_memory = true;
    } else if (bytes) {
        memcpy(builder->code.items + at, array, bytes);
        memset(builder->code.items + at + bytes, 0, padded - bytes);
        builder->code.count += padded;
    }
    return (uint32_t)at - chain->code_at;
}

void weft_builder_end_chain(struct weft_builder *builder, uint32_t waves, uint32_t slices_per_wave)
{
    struct weft_program_chain *chain = &builder->chains[builder->program.nchains++];

    for (size_t i = 0; i < builder->phases.count; i++)
        share_warps(builder, &builder->phases.items[i], slices_per_wave);
    *chain = (struct weft_program_chain){ .code_at = (uint32_t)builder->code.count,
                                          .nfifos = builder->nfifos,
                                          .nphases = (uint32_t)builder->phases.count,
                                          .waves = builder->phases.count ? waves : 0,
                                          .slices_per_wave = slices_per_wave };
    append(builder, chain, builder->fifos, builder->nfifos * sizeof(*builder->fifos));
    chain->phases_at = append(builder, chain, builder->phases.items, BYTES_OF(builder->phases));
    chain->queues_at = append(builder, chain, builder->queues.items, BYTES_OF(builder->queues));
    chain->instructions_at =
        append(builder, chain, builder->instructions.items, BYTES_OF(builder->instructions));
    chain->operands_at =
        append(builder, chain, builder->operands.items, BYTES_OF(builder->operands));
    chain->code_bytes = (uint32_t)builder->code.count - chain->code_at;
    weft_builder_clear_chain(builder);
}

char *weft_builder_copy_chain(struct weft_builder *builder, struct weft_program_chain chain,
                              const char *code)
{
    chain.code_at = (uint32_t)builder->code.count;
    builder->chains[builder->program.nchains++] = chain;
    append(builder, &chain, code, chain.code_bytes);
    return builder->out_of_memory || !chain.code_bytes ? NULL : builder->code.items + chain.code_at;
}

weft_status weft_builder_finish(struct weft_builder *builder)
{
    struct weft_program *program = &builder->program;
    size_t list_bytes = roundup(program->nchains * sizeof(*builder->chains), CODE_ALIGNMENT);
    size_t bytes = list_bytes + builder->code.count;

    if (builder->out_of_memory || bytes > UINT32_MAX)
        return weft_fail_memory();
    for (size_t i = 0; i < program->nchains; i++)
        builder->chains[i].code_at += (uint32_t)list_bytes;
    program->bytes = builder->code.count ? (uint32_t)bytes : 0;
    return WEFT_OK;
}

void weft_builder_write(const struct weft_builder *builder, uint32_t *code)
{
    if (!builder->program.bytes)
        return;
    memcpy(code, builder->chains, builder->program.nchains * sizeof(*builder->chains));
    memcpy((char *)code + builder->chains->code_at, builder->code.items, builder->code.count);
}
