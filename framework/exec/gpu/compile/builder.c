#include "exec/gpu/compile/builder.h"

#include <sys/param.h>

#define MOST_NET_FIFOS 16U /* of a program, in each direction */
#define MOST_OPERANDS ((1U << 30) - 1)
#define LONG_WORK_BYTES (512 << 10)
#define LAST(array) ((array).items[(array).count - 1])
#define BYTES_OF(array) ((array).count * sizeof(*(array).items))

void weft_builder_reset(struct weft_builder *builder)
{
    builder->program = (struct weft_program){ .waves = 1 };
    builder->blocks = 1;
    builder->phases.count = builder->queues.count = builder->instructions.count = 0;
    builder->operands.count = builder->net.count = 0;
    builder->needs_phase = builder->needs_queue = true;
    builder->out_of_memory = false;
}

void weft_builder_free(struct weft_builder *builder)
{
    free(builder->phases.items);
    free(builder->queues.items);
    free(builder->instructions.items);
    free(builder->operands.items);
    free(builder->net.items);
}

uint8_t weft_builder_fifo(struct weft_builder *builder, uint32_t index)
{
    uint32_t number = 0;

    while (number < builder->program.nfifos && builder->fifos[number] != index)
        number++;
    builder->program.nfifos += number == builder->program.nfifos;
    builder->fifos[number] = index;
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

    instruction.first_operand = builder->operands.count & MOST_OPERANDS;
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
    queue->threads = MAX(queue->threads, threads_for(&instruction));
    builder->blocks =
        MAX(builder->blocks,
            instruction.first_block + (int)MIN(instruction.blocks, weft_slices_of(&instruction)));
}

void weft_builder_add_net(struct weft_builder *builder, struct weft_net_operand operand)
{
    if (WEFT_RESERVE(builder->net, 1))
        builder->net.items[builder->net.count++] = operand;
    else
        builder->out_of_memory = true;
}

/* What a block loads and stores for the queue. */
static double work_of(const struct weft_builder *builder, const struct weft_program_queue *queue)
{
    double bytes = 0;

    for (uint32_t i = queue->first; i < queue->end; i++) {
        const struct weft_instruction *each = &builder->instructions.items[i];
        uint64_t count = MAX(each->count / each->blocks, MIN(each->count, each->slice));
        int passes = each->opcode >= WEFT_OPCODE_SEND_LL ? 2 : each->nfrom + each->nto;
        bytes += each->nto ? (double)count * each->size * passes : 0;
    }
    return bytes;
}

static void share_threads(struct weft_builder *builder, struct weft_program_phase *phase)
{
    struct weft_program_queue *queues = builder->queues.items + phase->first_queue;
    double ends[WEFT_PROGRAM_MAX_QUEUES];
    double total = 0;

    /* A warp takes its queues in order, and a peer may be waiting for those that only signal. */
    for (uint32_t i = 0, first = 0; i < phase->nqueues; i++) {
        struct weft_program_queue queue = queues[i];
        if (queue.threads)
            continue;
        memmove(queues + first + 1, queues + first, (i - first) * sizeof(queue));
        queues[first++] = queue;
    }
    for (uint32_t i = 0; i < phase->nqueues; i++)
        ends[i] = total += work_of(builder, &queues[i]);
    for (uint32_t i = 0; i < phase->nqueues && total > LONG_WORK_BYTES; i++)
        phase->spares_warp |= !queues[i].threads;
    for (uint32_t i = 0; i < phase->nqueues && total > 0; i++) {
        queues[i].first_share = i ? queues[i - 1].end_share : 0;
        queues[i].end_share = (uint16_t)(ends[i] / total * WEFT_ALL_SHARES);
    }
}

weft_status weft_builder_finish(struct weft_builder *builder)
{
    struct weft_program *program = &builder->program;
    size_t phases_at = program->nfifos * sizeof(uint32_t);
    size_t queues_at = phases_at + BYTES_OF(builder->phases);
    size_t instructions_at = roundup(queues_at + BYTES_OF(builder->queues), 16UL);
    size_t operands_at = instructions_at + BYTES_OF(builder->instructions);
    size_t bytes = operands_at + BYTES_OF(builder->operands);

    if (builder->out_of_memory || bytes > UINT32_MAX)
        return weft_fail_memory();
    for (size_t i = 0; i < builder->phases.count; i++)
        share_threads(builder, &builder->phases.items[i]);
    program->nphases = (uint32_t)builder->phases.count;
    program->phases_at = (uint32_t)phases_at;
    program->queues_at = (uint32_t)queues_at;
    program->instructions_at = (uint32_t)instructions_at;
    program->operands_at = (uint32_t)operands_at;
    program->bytes = (uint32_t)bytes;
    return WEFT_OK;
}

void weft_builder_write(const struct weft_builder *builder, uint32_t *code)
{
    const struct weft_program *program = &builder->program;
    char *bytes = (char *)code;

    if (!program->nphases)
        return;
    memcpy(code, builder->fifos, program->phases_at);
    memcpy(bytes + program->phases_at, builder->phases.items, BYTES_OF(builder->phases));
    memcpy(bytes + program->queues_at, builder->queues.items, BYTES_OF(builder->queues));
    memcpy(bytes + program->instructions_at, builder->instructions.items,
           BYTES_OF(builder->instructions));
    memcpy(bytes + program->operands_at, builder->operands.items, BYTES_OF(builder->operands));
}

size_t weft_even_slice(size_t bytes, int blocks, size_t least, size_t most)
{
    size_t each = MAX(howmany(bytes, (size_t)blocks), least);

    /* Longer slices cost less to handle, but the two ends overlap only if there are several. */
    most = MIN(most, MAX(roundup(each / 4, 4096UL), 128UL << 10));
    size_t slice = howmany(each, howmany(each, most));

    return MIN(most, roundup(slice, slice > 16384 ? 4096UL : 256UL));
}

uint32_t weft_net_fifos_for(const struct weft_fifos *fifos, enum weft_traffic traffic, int blocks)
{
    uint32_t spare = WEFT_PROGRAM_MAX_FIFOS / 2 - (uint32_t)(fifos->local_ranks - 1);

    return MAX(1,
               MIN(MIN(fifos->pools[traffic][0].count / (uint32_t)blocks, MOST_NET_FIFOS), spare));
}
