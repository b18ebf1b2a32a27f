/* What an accel component must do. A GPU works on pinned memory here, so that the host can check
 * it. */
#include <sched.h>
#include <weft/accel.h>
#include <weft/instance.h>

#include "conformance/suite.h"
#include "reference/numbers.h"

#define COUNT 4099
#define ROW (8 * (size_t)COUNT + 72) /* a multiple of 16 */
#define OPERANDS 3

struct bench {
    struct weft_instance *instance;
    const struct weft_accel_ops *ops;
    void *context;
    struct weft_accel_properties properties;
    char *rows; /* the operands, a partial result, a result, and what a program needs */
};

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

static struct bench begin(const struct subject *subject)
{
    static const int first[1];
    static struct weft_layout layout = { sizeof(layout), 0, 1, 1, 1, first, first, .arch = "" };
    static struct weft_team team = { sizeof(team), &layout, gather_alone, pause_alone };
    struct bench self = { .properties.size = sizeof(self.properties) };

    REQUIRE_OK(weft_instance_open("accel", subject->name, NULL, &self.instance));
    self.ops = self.instance->ops;
    self.context = self.instance->context;
    self.ops->properties(self.context, &self.properties);
    REQUIRE(self.properties.arch && *self.properties.arch);
    layout.arch = self.properties.arch;
    layout.host_memory = self.properties.host_memory;
    number_fp8_is_fnuz = self.properties.fp8_is_fnuz;
    REQUIRE_OK(self.ops->meet_peers(self.context, &team));
    REQUIRE_OK(layout.host_memory
                   ? self.ops->alloc(self.context, (OPERANDS + 3) * ROW, (void **)&self.rows)
                   : self.ops->reserve(self.context, WEFT_SPACE_PINNED, (OPERANDS + 3) * ROW,
                                       (void **)&self.rows));
    if (layout.host_memory || self.ops->run_program)
        return self;
    REQUIRE_OK(self.ops->begin(self.context, NULL));
    REQUIRE_OK(self.ops->launch_worker(self.context, NULL, 1));
    REQUIRE_OK(self.ops->end(self.context, NULL));
    while (!self.ops->worker_job(self.context))
        sched_yield();
    return self;
}

static void end(const struct bench *self)
{
    if (self->properties.host_memory) {
        CHECK_STATUS(self->ops->free(self->context, self->rows), WEFT_OK);
    } else {
        if (!self->ops->run_program)
            self->ops->dismiss_worker(self->context);
        while (self->ops->query(self->context) == WEFT_IN_PROGRESS)
            sched_yield();
        CHECK_STATUS(self->ops->health(self->context), WEFT_OK);
        self->ops->release(self->context, WEFT_SPACE_PINNED, self->rows);
    }
    weft_instance_close(self->instance);
}

/* A program of one instruction, on two blocks. */
static void run_instruction(const struct bench *self, struct weft_program_launch *launch,
                            struct weft_instruction instruction, const void *const *pointers)
{
    struct code {
        struct weft_program_phase phase;
        struct weft_program_queue queue;
        _Alignas(16) struct weft_instruction instruction;
        struct weft_program_operand operands[OPERANDS + 1];
    } code = {
        { .nqueues = 1 }, { 0, 1, 0, WEFT_ALL_SHARES, WEFT_BLOCK_THREADS }, instruction, { { 0 } }
    };

    /* A partial result may be wider than the type, so it cannot move with the slices. */
    code.instruction.piece = instruction.opcode == WEFT_OPCODE_COPY ? 2560 : COUNT;
    code.instruction.slice = code.instruction.piece;
    code.instruction.blocks = 2;
    for (size_t i = 0; i < instruction.noperands; i++)
        code.operands[i] = (struct weft_program_operand){ .offset = (uintptr_t)pointers[i],
                                                          .place = WEFT_AT_ADDRESS,
                                                          .fifo = WEFT_NO_FIFO };
    launch->program = (struct weft_program){ .bytes = sizeof(code),
                                             .queues_at = offsetof(struct code, queue),
                                             .instructions_at = offsetof(struct code, instruction),
                                             .operands_at = offsetof(struct code, operands),
                                             .nphases = 1,
                                             .waves = 1,
                                             .lanes = UINT32_MAX };
    launch->failed = (uint32_t *)(self->rows + (OPERANDS + 2) * ROW);
    launch->reports = (struct weft_program_report *)(launch->failed + 4);
    memcpy(launch->code, &code, sizeof(code));
    REQUIRE_OK(self->ops->begin(self->context, NULL));
    REQUIRE_OK(self->ops->run_program(self->context, launch, 2, NULL));
    REQUIRE_OK(self->ops->end(self->context, NULL));
    while (self->ops->query(self->context) == WEFT_IN_PROGRESS)
        sched_yield();
}

static void copy(const struct bench *self, void *to, const void *from, size_t bytes)
{
    struct weft_program_launch launch = { .nranks = 1 };

    if (!self->ops->run_program) {
        self->ops->copy(self->context, to, from, bytes, bytes % 2);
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

/* Of two operands. */
static void reduce(const struct bench *self, const struct weft_reduction *reduction)
{
    const struct weft_operand *operands = reduction->operands;
    struct weft_program_launch launch = { .scalar = operands[1].scalar,
                                          .nranks = (uint32_t)reduction->nranks,
                                          .type = (uint8_t)reduction->type,
                                          .op = (uint8_t)reduction->op };

    if (!self->ops->run_program) {
        self->ops->reduce(self->context, reduction);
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

static void copies_are_exact_at_any_length_and_alignment(const struct subject *subject)
{
    struct bench self = begin(subject);

    for (size_t i = 0; i < ROW; i++)
        self.rows[i] = (char)(i % 251 + 1);
    for (size_t bytes = 1; bytes < ROW - 64; bytes += 1 + bytes / 3) {
        char *to = memset(self.rows + ROW, 0, ROW);
        to += 1 + bytes % 37;
        copy(&self, to, self.rows + bytes % 17, bytes);
        CHECKF(memcmp(to, self.rows + bytes % 17, bytes) == 0 && !to[-1] && !to[bytes],
               "a copy of %zu bytes is wrong", bytes);
    }
    end(&self);
}

static uint64_t element(weft_datatype type, size_t operand, size_t index)
{
    uint64_t bits = (index * OPERANDS + operand + 1) * 0x9e3779b97f4a7c15U;
    return number_is_float(type) ? number_encode(type, (double)(bits >> 48) / 4096 - 8)
                                 : bits >> (64 - 8 * weft_type_size(type));
}

static void check_reduction(const struct bench *self, weft_datatype type, weft_red_op op,
                            size_t skew)
{
    struct weft_operand operands[OPERANDS];
    size_t size = weft_type_size(type);
    char *partial = self->rows + OPERANDS * ROW + skew;
    char *result = partial + ROW;
    size_t wrong = 0;

    for (size_t i = 0; i < OPERANDS; i++) {
        /* A program has one scalar, since it scales only its own rank's inputs. */
        operands[i] =
            (struct weft_operand){ self->rows + i * ROW + skew,
                                   element(type, self->ops->run_program ? 0 : i, COUNT), false };
        for (size_t at = 0; at < COUNT; at++)
            memcpy(self->rows + i * ROW + skew + at * size, &(uint64_t){ element(type, i, at) },
                   size);
    }
    struct weft_operand rest[] = { { partial, 0, true }, operands[2] };
    reduce(self, &(struct weft_reduction){ type, op, OPERANDS, 2, operands, COUNT, partial, true });
    reduce(self, &(struct weft_reduction){ type, op, OPERANDS, 2, rest, COUNT, result, false });
    for (size_t at = 0; at < COUNT; at++) {
        struct number_fold fold = { .type = type, .op = op, .nranks = OPERANDS };
        for (size_t i = 0; i < OPERANDS; i++)
            number_fold_add(&fold, element(type, i, at), operands[i].scalar);
        wrong += memcmp(result + at * size, &(uint64_t){ number_fold_result(&fold) }, size) != 0;
    }
    CHECKF(!wrong, "%zu results of type %d and operator %d are wrong, %zu bytes off alignment",
           wrong, type, op, skew);
}

static void reductions_give_the_reference_bits(const struct subject *subject)
{
    struct bench self = begin(subject);

    for (weft_datatype type = 0; type < WEFT_NUM_TYPES; type++)
        for (weft_red_op op = 0; op <= WEFT_PRE_MUL_SUM; op++)
            for (size_t skew = 0; skew < 2; skew++)
                check_reduction(&self, type, op, skew);
    end(&self);
}

static void an_impossible_allocation_is_an_error(const struct subject *subject)
{
    struct weft_instance *instance;
    void *pointer = NULL;

    REQUIRE_OK(weft_instance_open("accel", subject->name, NULL, &instance));
    const struct weft_accel_ops *ops = instance->ops;
    CHECK(ops->alloc(instance->context, (size_t)1 << 60, &pointer) != WEFT_OK);
    REQUIRE_OK(ops->alloc(instance->context, 100, &pointer));
    CHECK_STATUS(ops->free(instance->context, pointer), WEFT_OK);
    weft_instance_close(instance);
}

static const struct conformance_case cases[] = {
    PLAIN_CASE(copies_are_exact_at_any_length_and_alignment),
    PLAIN_CASE(reductions_give_the_reference_bits),
    PLAIN_CASE(an_impossible_allocation_is_an_error),
    { 0 },
};

const struct conformance_case *const accel_suite[] = { cases, NULL };
