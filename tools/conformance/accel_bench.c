#include "conformance/accel_bench.h"

#include <sched.h>

#include "reference/numbers.h"

#define REPORT_BYTES 65536

static weft_status gather_alone(struct weft_team *team, const void *mine, void *all, size_t bytes)
{
    (void)team;
    memmove(all, mine, bytes);
    return WEFT_OK;
}

static weft_status pause_alone(struct weft_team *team)
{
    (void)team;
    return WEFT_OK;
}

struct bench bench_begin(const struct subject *subject, struct weft_team *team, size_t bytes)
{
    static const int first[1];
    static _Thread_local struct weft_layout layout;
    static _Thread_local struct weft_team alone;
    struct bench self = { .properties.size = sizeof(self.properties) };

    REQUIRE_OK(weft_instance_open("accel", subject->name, NULL, &self.instance));
    self.ops = self.instance->ops;
    self.context = self.instance->context;
    self.ops->properties(self.context, &self.properties);
    if (!CHECKF(self.properties.arch && *self.properties.arch, "properties() gives no arch") ||
        !CHECKF(self.properties.host_memory == !self.ops->gpu,
                "host_memory must be set just where there is no current_device()"))
        test_stop();
    layout = team ? *team->layout
                  : (struct weft_layout){ sizeof(layout), 0, 1, 1, 1, first, first, .arch = "" };
    layout.arch = self.properties.arch;
    layout.host_memory = self.properties.host_memory;
    alone = (struct weft_team){ sizeof(alone), &layout, gather_alone, pause_alone };
    team = team ? team : &alone;
    team->layout = &layout;
    number_fp8_is_fnuz = self.properties.fp8_is_fnuz;
    REQUIRE_OK(self.ops->memory->meet_peers(self.context, team));
    self.ops->properties(self.context, &self.properties);
    if (layout.host_memory) {
        REQUIRE_OK(self.ops->memory->alloc(self.context, bytes, (void **)&self.memory));
        return self;
    }
    REQUIRE_OK(
        self.ops->memory->reserve(self.context, WEFT_SPACE_PINNED, bytes, (void **)&self.memory));
    REQUIRE_OK(
        self.ops->memory->reserve(self.context, WEFT_SPACE_PINNED, REPORT_BYTES, &self.reports));
    return self;
}

void bench_end(const struct bench *self)
{
    if (self->properties.host_memory) {
        CHECK_STATUS(self->ops->memory->free(self->context, self->memory), WEFT_OK);
    } else {
        while (self->ops->gpu->query(self->context) == WEFT_IN_PROGRESS)
            sched_yield();
        CHECK_STATUS(self->ops->gpu->health(self->context), WEFT_OK);
        self->ops->memory->release(self->context, WEFT_SPACE_PINNED, self->memory);
        self->ops->memory->release(self->context, WEFT_SPACE_PINNED, self->reports);
    }
    weft_instance_close(self->instance);
}

/* A program of one instruction, on two blocks. */
static void run_instruction(const struct bench *self, struct weft_program_launch *launch,
                            struct weft_instruction instruction, const void *const *pointers)
{
    struct chain_code {
        struct weft_program_phase phase;
        struct weft_program_queue queue;
        _Alignas(16) struct weft_instruction instruction;
        struct weft_program_operand operands[3];
    };
    struct code {
        struct weft_program_chain chain;
        struct chain_code of_chain;
    } all = {
        .chain = { .code_at = offsetof(struct code, of_chain),
                   .code_bytes = sizeof(struct chain_code),
                   .queues_at = offsetof(struct chain_code, queue),
                   .instructions_at = offsetof(struct chain_code, instruction),
                   .operands_at = offsetof(struct chain_code, operands),
                   .nphases = 1,
                   .waves = 1,
                   .slices_per_wave = WEFT_ALL_SLICES },
        .of_chain = { .phase = { .nqueues = 1 },
                      .queue = { .end = 1,
                                 .end_share = WEFT_ALL_SHARES,
                                 .threads = WEFT_BLOCK_THREADS },
                      .instruction = instruction },
    };
    struct chain_code *code = &all.of_chain;

    /* A partial result may be wider than the type, so it cannot move with the slices. */
    code->instruction.piece = instruction.opcode == WEFT_OPCODE_COPY ? 2560 : BENCH_PROGRAM_COUNT;
    code->instruction.slice = code->instruction.piece;
    code->instruction.blocks = 2;
    for (size_t i = 0; i < instruction.noperands; i++)
        code->operands[i] = (struct weft_program_operand){ .offset = (uintptr_t)pointers[i],
                                                           .place = WEFT_AT_ADDRESS,
                                                           .fifo = WEFT_NO_FIFO };
    launch->program =
        (struct weft_program){ .bytes = sizeof(all), .nchains = 1, .chain_blocks = 2, .width = 1 };
    launch->failed = self->reports;
    launch->reports = (struct weft_kernel_report *)(launch->failed + 4);
    memcpy(launch->code, &all, sizeof(all));
    REQUIRE_OK(self->ops->gpu->begin(self->context, NULL));
    REQUIRE_OK(self->ops->gpu->run_program(self->context, launch, 2, NULL));
    REQUIRE_OK(self->ops->gpu->end(self->context, NULL));
    while (self->ops->gpu->query(self->context) == WEFT_IN_PROGRESS)
        sched_yield();
}

void bench_copy(const struct bench *self, void *to, const void *from, size_t bytes, bool streaming)
{
    struct weft_program_launch launch = { .nranks = 1 };

    if (!self->ops->gpu) {
        self->ops->cpu->copy(self->context, to, from, bytes, streaming);
        return;
    }
    run_instruction(self, &launch,
                    (struct weft_instruction){ .count = bytes,
                                               .opcode = WEFT_OPCODE_COPY,
                                               .nfrom = 1,
                                               .nto = 1,
                                               .noperands = 2,
                                               .size = 1 },
                    (const void *[]){ from, to });
}

void bench_reduce(const struct bench *self, const struct weft_reduction *reduction)
{
    const struct weft_operand *operands = reduction->operands;
    struct weft_program_launch launch = { .scalar = operands[reduction->noperands - 1].scalar,
                                          .nranks = (uint32_t)reduction->nranks,
                                          .type = (uint8_t)reduction->type,
                                          .op = (uint8_t)reduction->op };

    if (!self->ops->gpu) {
        self->ops->cpu->reduce(self->context, reduction);
        return;
    }
    run_instruction(self, &launch,
                    (struct weft_instruction){ .count = reduction->count,
                                               .partials = operands[0].partial,
                                               .opcode = reduction->partial
                                                             ? WEFT_OPCODE_REDUCE_TO_PARTIAL
                                                             : WEFT_OPCODE_REDUCE,
                                               .nfrom = 2,
                                               .nto = 1,
                                               .noperands = 3,
                                               .size = (uint8_t)weft_type_size(reduction->type) },
                    (const void *[]){ operands[0].data, operands[1].data, reduction->to });
}
