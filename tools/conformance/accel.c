/* What an accel component must do when it copies and reduces. */
#include <math.h>
#include <stdio.h>
#include <sys/param.h>

#include "conformance/accel_bench.h"
#include "conformance/accel_memory.h"
#include "conformance/common.h"
#include "conformance/job.h"
#include "conformance/names.h"

#define MIB ((size_t)1 << 20)
#define MARGIN ((size_t)256)
#define GUARD 0x5c
#define MOST_OPERANDS 70
#define PERIOD 509 /* of the data: a prime, so that no misplaced piece lines up */

static bool is_guard(const char *bytes, size_t count)
{
    return *bytes == GUARD && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static void check_copy(const struct bench *self, size_t half, size_t bytes, size_t skews,
                       bool streaming)
{
    const char *from = self->memory + skews / 64 % 64;
    char *to = self->memory + half + MARGIN + skews % 64;

    memset(to - MARGIN, GUARD, bytes + 2 * MARGIN);
    bench_copy(self, to, from, bytes, streaming);
    bool is_right = memcmp(to, from, bytes) == 0;
    if (!CHECKF(is_right && is_guard(to - MARGIN, MARGIN) && is_guard(to + bytes, MARGIN),
                "a%s copy of %zu bytes, from %zu to %zu bytes off alignment, %s",
                streaming ? " streaming" : "", bytes, skews / 64 % 64, skews % 64,
                is_right ? "writes outside its range" : "is wrong"))
        test_stop();
}

static void copies_are_exact_at_any_length_and_alignment(const struct subject *subject)
{
    size_t most = (subject->thorough ? 300 : 20) * MIB;
    size_t half = most + 4 * MARGIN;
    struct bench self = bench_begin(subject, NULL, 2 * half);
    size_t turn = 0;

    most = self.ops->gpu ? BENCH_PROGRAM_BYTES : most;
    for (size_t i = 0; i < most + MARGIN; i++)
        self.memory[i] = (char)(i % 251 + 1);
    for (size_t bytes = self.ops->gpu != NULL; bytes <= most;
         bytes += 1 + (bytes > 130 ? bytes / 2 : 0))
        for (int streaming = 0; streaming < 2; streaming++) {
            check_copy(&self, half, bytes, 0, streaming);
            check_copy(&self, half, bytes, ++turn * 67, streaming);
        }
    for (size_t bytes = 256; bytes <= most; bytes *= 4)
        check_copy(&self, half, bytes, 0, bytes > MIB);
    for (size_t skews = 0; skews < (size_t)64 * 64; skews += self.properties.host_memory ? 1 : 61)
        check_copy(&self, half, 700, skews, skews / 3 % 2);
    bench_end(&self);
}

/** One reduction. A partial first operand holds the fold of two more inputs. */
struct shape {
    weft_datatype type;
    weft_red_op op;
    size_t count;
    int noperands;
    unsigned turn; /* picks the alignments, the divisor, and where it is in place */
    bool from_partial, to_partial;
};

/* Every fourth element is at an edge: NaN, infinity, the largest, subnormal, 0 or all ones. */
static uint64_t element(weft_datatype type, int operand, size_t index)
{
    static const double edges[] = { NAN,    INFINITY, -INFINITY, 0,       440,      57000,
                                    -65000, 3e38,     0x1p-9,    0x1p-16, -0x1p-23, 0x1p-130 };
    unsigned width = 8 * (unsigned)weft_type_size(type);
    uint64_t bits = (index % PERIOD * 131 + (size_t)operand + 1) * 0x9e3779b97f4a7c15U;

    bits = (bits ^ bits >> 29) * 0xd6e8feb86659fd93U;
    bool is_edge = index % PERIOD % 4 == 3 && bits >> 20 & 1;
    if (number_is_float(type))
        return number_encode(type, is_edge ? edges[(bits >> 32) % LENGTH(edges)]
                                           : (double)(bits >> 11) * 0x1p-49 - 8);
    const uint64_t extremes[] = { 0, UINT64_MAX, 1ULL << 63, UINT64_MAX >> 1 };
    return (is_edge ? extremes[bits >> 32 & 3] : bits) >> (64 - width);
}

static uint64_t scalar_of(const struct bench *self, weft_datatype type, int operand)
{
    return element(type, self->ops->gpu ? 0 : operand, 4);
}

/* The largest of 0 and -0 may be either. */
static bool is_as_good(const struct shape *shape, uint64_t got, uint64_t wanted)
{
    return got == wanted ||
           (number_is_float(shape->type) && (shape->op == WEFT_MAX || shape->op == WEFT_MIN) &&
            number_decode(shape->type, got) == number_decode(shape->type, wanted));
}

static void repeat(char *data, size_t size, size_t count)
{
    for (size_t done = MIN(count, PERIOD) * size; done < count * size; done *= 2)
        memcpy(data + done, data, MIN(done, count * size - done));
}

static size_t row_bytes(const struct shape *shape)
{
    return roundup(shape->count * weft_partial_size(shape->type) + 3 * MARGIN, MARGIN);
}

static char *row_at(const struct bench *self, const struct shape *shape, int row, size_t size)
{
    size_t turn = shape->turn;
    size_t skew = turn % 3 == 0   ? 0
                  : turn % 3 == 1 ? (turn + (size_t)row) % 8 * size
                                  : (turn + 5 * (size_t)row) % 61;
    char *data = self->memory + (size_t)row * row_bytes(shape) + MARGIN + skew;

    memset(data - MARGIN, GUARD, shape->count * size + 2 * MARGIN);
    return data;
}

static struct weft_operand input_at(const struct bench *self, const struct shape *shape, int number)
{
    size_t size = weft_type_size(shape->type);
    char *data = row_at(self, shape, number, size);

    for (size_t at = 0; at < MIN(shape->count, PERIOD); at++)
        memcpy(data + at * size, &(uint64_t){ element(shape->type, number, at) }, size);
    repeat(data, size, shape->count);
    return (struct weft_operand){ data, scalar_of(self, shape->type, number), false };
}

static void report(const struct shape *shape, bool in_place, const char *fault)
{
    CHECKF(false, "the %s of %d operands of %zu %s%s%s%s%s: %s", op_word(shape->op),
           shape->noperands, shape->count, type_word(shape->type),
           shape->from_partial ? ", from a partial result" : "",
           shape->to_partial ? ", by way of a partial result" : "", in_place ? ", in place" : "",
           shape->turn % 3 ? ", unaligned" : "", fault);
    test_stop();
}

static char *run_step(const struct bench *self, const struct shape *shape,
                      struct weft_reduction reduction, int row)
{
    size_t size = reduction.partial ? weft_partial_size(shape->type) : weft_type_size(shape->type);
    const struct weft_operand *reused =
        &reduction.operands[shape->turn / 4 % (unsigned)reduction.noperands];
    bool in_place =
        shape->turn % 4 == 3 &&
        size == (reused->partial ? weft_partial_size(shape->type) : weft_type_size(shape->type));
    char *to = reduction.to = in_place ? (char *)reused->data : row_at(self, shape, row, size);

    bench_reduce(self, &reduction);
    if (!is_guard(to - MARGIN, MARGIN) || !is_guard(to + shape->count * size, MARGIN))
        report(shape, in_place, "it writes outside its destination");
    return to;
}

static void compare(const struct bench *self, const struct shape *shape, const char *result,
                    int ninputs, int nranks)
{
    size_t size = weft_type_size(shape->type);
    uint64_t wanted[PERIOD];
    char text[128];

    for (size_t at = 0; at < shape->count; at++) {
        struct number_fold fold = { .type = shape->type, .op = shape->op, .nranks = nranks };
        uint64_t got = 0;
        for (int i = 0; at < PERIOD && i < ninputs; i++)
            number_fold_add(&fold, element(shape->type, i, at), scalar_of(self, shape->type, i));
        if (at < PERIOD)
            wanted[at] = number_fold_result(&fold);
        memcpy(&got, result + at * size, size);
        if (is_as_good(shape, got, wanted[at % PERIOD]))
            continue;
        snprintf(text, sizeof(text), "element %zu is %#llx, not %#llx", at, (unsigned long long)got,
                 (unsigned long long)wanted[at % PERIOD]);
        report(shape, shape->turn % 4 == 3, text);
    }
}

/*
 * A partial result's form is the component's own affair, so it is checked by reducing it further.
 */
static void check_reduction(const struct bench *self, const struct shape *shape)
{
    struct weft_operand inputs[MOST_OPERANDS + 2];
    int ninputs = shape->noperands + shape->from_partial + shape->to_partial;
    int nranks = shape->turn % 5 ? ninputs : 1000 + (int)shape->turn % 7;
    struct weft_reduction step = { shape->type, shape->op,    nranks, 2,
                                   inputs,      shape->count, NULL,   true };

    for (int i = 0; i < ninputs; i++)
        inputs[i] = input_at(self, shape, i);
    if (shape->from_partial)
        inputs[1] = (struct weft_operand){ run_step(self, shape, step, ninputs), 0, true };
    step.operands = inputs + shape->from_partial;
    step.noperands = shape->noperands;
    step.partial = shape->to_partial;
    const char *result = run_step(self, shape, step, ninputs + 1);
    if (shape->to_partial) {
        inputs[ninputs - 2] = (struct weft_operand){ result, 0, true };
        step.operands = &inputs[ninputs - 2];
        step.noperands = 2;
        step.partial = false;
        result = run_step(self, shape, step, ninputs + 2);
    }
    compare(self, shape, result, ninputs, nranks);

    size_t size = weft_type_size(shape->type);
    for (size_t at = 0; shape->turn % 4 != 3 && at < MIN(shape->count, PERIOD); at++)
        if (memcmp((const char *)inputs[ninputs - 1].data + at * size,
                   &(uint64_t){ element(shape->type, ninputs - 1, at) }, size) != 0 &&
            !inputs[ninputs - 1].partial)
            report(shape, false, "it changes an operand");
}

static void for_each_arithmetic(const struct subject *subject, size_t bytes,
                                void (*check)(const struct bench *self, struct shape *shape))
{
    struct bench self = bench_begin(subject, NULL, bytes);
    struct shape shape = { 0 };

    for (shape.type = 0; shape.type < WEFT_NUM_TYPES; shape.type++)
        for (shape.op = 0; shape.op <= WEFT_LXOR; shape.op++)
            if (shape.op <= WEFT_PRE_MUL_SUM || !number_is_float(shape.type))
                check(&self, &shape);
    bench_end(&self);
}

static void check_small(const struct bench *self, struct shape *shape)
{
    static const size_t counts[] = { 1, 3, 17, 64, 129, PERIOD, BENCH_PROGRAM_COUNT };
    static const int operand_counts[] = {
        2, 1, 3, 4, 5, 8, 9, WEFT_MAX_GPU_OPERANDS, MOST_OPERANDS
    };

    for (size_t i = 0; i < (self->properties.host_memory ? 28 : 8); i++) {
        shape->turn++;
        shape->count = counts[(i + shape->turn / 28) % LENGTH(counts)];
        shape->noperands =
            self->ops->gpu
                ? 2
                : operand_counts[i % (LENGTH(operand_counts) - !self->properties.host_memory)];
        shape->count = shape->noperands > 9 ? MIN(shape->count, 129) : shape->count;
        shape->from_partial = shape->turn / 7 % 2;
        shape->to_partial = shape->turn / 11 % 2;
        check_reduction(self, shape);
    }
}

static void reductions_give_the_reference_bits(const struct subject *subject)
{
    for_each_arithmetic(subject, MIB, check_small);
}

/* Each type, and each operator, has a turn at several MiB. */
static void check_large(const struct bench *self, struct shape *shape)
{
    if (self->ops->gpu)
        test_skip(NOT_APPLICABLE);
    bool is_its_turn = shape->op == (weft_red_op)(shape->type % (WEFT_PRE_MUL_SUM + 1));
    shape->turn++;
    shape->count =
        (is_its_turn ? 4 * MIB : 70000) / weft_partial_size(shape->type) + 1 + shape->turn % 7;
    shape->noperands = 2;
    shape->from_partial = !is_its_turn;
    check_reduction(self, shape);
}

static void large_reductions_are_right_to_their_end(const struct subject *subject)
{
    for_each_arithmetic(subject, 18 * MIB, check_large);
}

static void try_every_collective(struct member *self)
{
    for (struct trial trial = { 0 }; trial.kind < TRIAL_KINDS; trial.kind++)
        for (size_t bytes = 200; bytes <= self->job->most_bytes; bytes *= 101) {
            trial.type = (weft_datatype)(self->turn * 5 % WEFT_NUM_TYPES);
            trial.op = trial_shapes[trial.kind].reduces ? (weft_red_op)(self->turn % WEFT_NUM_OPS)
                                                        : WEFT_SUM;
            trial.count = member_count_for(self, &trial, bytes);
            member_try(self, trial, self->turn % 2);
        }
    for (struct trial trial = { .count = 257 }; trial.type < WEFT_NUM_TYPES; trial.type++)
        for (trial.op = 0; trial.op <= NUMBER_MUL_SUM; trial.op++)
            member_try(self, trial, 0);
}

static void jobs_are_right_with_it(const struct subject *subject)
{
    struct trial_job job = { 3,
                             .settings = "\"wait\": {\"timeout\": 20}",
                             .most_bytes = 2 * MIB,
                             .label = subject->name,
                             .run = try_every_collective,
                             .keeps_accel = true };
    struct bench self = bench_begin(subject, NULL, 1);
    bool on_host = self.properties.host_memory;

    bench_end(&self);
    setenv("WEFT_ACCEL", subject->name, 1);
    if (!on_host && !(job.gpu = gpu_for_jobs()))
        test_skip("only a GPU of CUDA or HIP can be given buffers and streams here");
    for (job.hosts = 1; job.hosts <= 2; job.hosts++) {
        job.as_processes = on_host && job.hosts == 1;
        trial_job_run(&job);
    }
}

static void the_descriptor_is_whole(const struct subject *subject)
{
    check_descriptor("accel", subject);
}

static const struct conformance_case cases[] = {
    PLAIN_CASE(the_descriptor_is_whole),
    PLAIN_CASE(copies_are_exact_at_any_length_and_alignment),
    PLAIN_CASE(reductions_give_the_reference_bits),
    PLAIN_CASE(large_reductions_are_right_to_their_end),
    PLAIN_CASE(jobs_are_right_with_it),
    { 0 },
};

const struct conformance_case *const accel_suite[] = { cases, accel_memory_cases, NULL };
