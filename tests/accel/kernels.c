/* Each instruction set against the scalar reference, on arbitrary bits: NaN and subnormals too. */
#include <math.h>

#include "base/hash.h"
#include "harness/harness.h"
#include "loader/runtime.h"
#include "reference/numbers.h"

#define COUNT 65599 /* every fp16 value, every pair of fp8 values, and a ragged end */
#define OPERANDS 3

static struct weft_module *open_host(const char *isa, struct weft_runtime **runtime)
{
    struct weft_module *accel;

    REQUIRE_OK(weft_runtime_load(
        test_format("{'accel': {'select': 'host', 'host': {'isa': '%s'}}}", isa), runtime));
    if (weft_runtime_open_accel(*runtime, WEFT_DEVICE_HOST, &accel) != WEFT_OK)
        test_skip("this CPU has no %s", isa);
    CHECK_HAS(accel->component.detail(accel->context), isa);
    return accel;
}

static uint64_t element(weft_datatype type, int operand, size_t index)
{
    static const double edges[] = { 0.0, -0.0, 1, -1, 1e-40, 1e38, INFINITY, -INFINITY, NAN };
    uint64_t bits = weft_hash_mix(weft_hash_mix(index, (uint64_t)operand), 7);
    size_t size = weft_type_size(type);

    if (size <= 2 && operand == 0)
        bits = index;
    else if (size == 1 && operand == 1)
        bits = index >> 8;
    else if (!number_is_float(type) && bits % 3 == 0)
        bits = (1ULL << bits / 3 % 64) * (bits >> 62 & 1) - (bits >> 63); /* 0 and the extremes */
    else if (number_is_float(type) && bits % 5 == 0)
        bits = number_encode(type, edges[bits / 5 % LENGTH(edges)]);
    return size == 8 ? bits : bits % (1ULL << 8 * size);
}

static size_t count_wrong(const struct weft_reduction *reduction, const struct weft_operand *inputs,
                          int ninputs)
{
    size_t size = weft_type_size(reduction->type);
    size_t wrong = 0;

    for (size_t index = 0; index < COUNT; index++) {
        struct number_fold fold = { reduction->type, reduction->op, reduction->nranks, 0, 0, 0 };
        for (int i = 0; i < ninputs; i++)
            number_fold_add(&fold, element(fold.type, i, index), inputs[i].scalar);
        uint64_t wanted = number_fold_result(&fold);
        wrong += memcmp((char *)reduction->to + index * size, &wanted, size) != 0;
    }
    return wrong;
}

static void check_operator(const struct weft_module *accel, struct weft_reduction reduction,
                           const struct weft_operand *inputs)
{
    static char result[COUNT * 8 + 1];
    static char partial[COUNT * 8 + 1];

    reduction.to = result + 1;
    reduction.operands = inputs;
    for (reduction.noperands = 1; reduction.noperands <= 2; reduction.noperands++) {
        accel->ops.accel.cpu->reduce(accel->context, &reduction);
        CHECKF(count_wrong(&reduction, inputs, reduction.noperands) == 0, "type %d op %d on %d",
               reduction.type, reduction.op, reduction.noperands);
    }

    /* By way of a partial result, which must lose nothing. */
    struct weft_operand rest[2] = { { partial + 1, 0, true }, inputs[2] };
    reduction.noperands = 2;
    reduction.to = partial + 1;
    reduction.partial = true;
    accel->ops.accel.cpu->reduce(accel->context, &reduction);
    reduction.operands = rest;
    reduction.to = result + 1;
    reduction.partial = false;
    accel->ops.accel.cpu->reduce(accel->context, &reduction);
    CHECKF(count_wrong(&reduction, inputs, OPERANDS) == 0, "type %d op %d in two steps",
           reduction.type, reduction.op);
}

/* Partial results just below, at and just above every point where rounding could change. */
static void check_rounding(const struct weft_module *accel, weft_datatype type)
{
    static uint32_t partials[3 << 16];
    static char result[2 * LENGTH(partials)];
    size_t size = weft_type_size(type);
    size_t wrong = 0;

    for (uint32_t i = 0; i < LENGTH(partials); i++)
        partials[i] = (i / 3 << 16) + i % 3 - 1;
    accel->ops.accel.cpu->reduce(
        accel->context,
        &(struct weft_reduction){ .type = type,
                                  .nranks = 1,
                                  .noperands = 1,
                                  .operands = &(struct weft_operand){ partials, 0, true },
                                  .count = LENGTH(partials),
                                  .to = result });
    for (size_t i = 0; i < LENGTH(partials); i++) {
        uint64_t wanted = number_encode(type, number_decode(WEFT_FLOAT32, partials[i]));
        wrong += memcmp(result + i * size, &wanted, size) != 0;
    }
    CHECKF(!wrong, "%zu values of type %d are rounded wrongly", wrong, type);
}

static void check_streaming_copy(const struct weft_module *accel)
{
    static unsigned char from[5000];
    static unsigned char to[5100];

    for (size_t i = 0; i < sizeof(from); i++)
        from[i] = (unsigned char)(i % 251 + 1);
    for (size_t bytes = 0; bytes < sizeof(from); bytes += 1 + bytes / 3) {
        size_t skew = 1 + bytes % 67;
        memset(to, 0, sizeof(to));
        accel->ops.accel.cpu->copy(accel->context, to + skew, from, bytes, true);
        CHECK(memcmp(to + skew, from, bytes) == 0 && !to[skew - 1] && !to[skew + bytes]);
    }
}

static void gives_the_reference_bits(const void *isa)
{
    static char data[OPERANDS][COUNT * 8 + OPERANDS];
    struct weft_runtime *runtime;
    const struct weft_module *accel = open_host(isa, &runtime);

    for (weft_datatype type = 0; type < WEFT_NUM_TYPES; type++) {
        struct weft_operand inputs[OPERANDS];
        size_t size = weft_type_size(type);
        for (int i = 0; i < OPERANDS; i++) {
            inputs[i] =
                (struct weft_operand){ data[i] + i, number_encode(type, 3.3 - 2 * i), false };
            for (size_t index = 0; index < COUNT; index++)
                memcpy(data[i] + i + index * size, &(uint64_t){ element(type, i, index) }, size);
        }
        for (weft_red_op op = 0; op <= (number_is_float(type) ? WEFT_PRE_MUL_SUM : WEFT_LXOR); op++)
            check_operator(
                accel,
                (struct weft_reduction){
                    .type = type, .op = op, .nranks = size == 1 ? 300 : 3, .count = COUNT },
                inputs);
        static const int divisors[] = { 1, 2, 7, 8, 100, 255, 256, 257, 65537, INT32_MAX };
        for (size_t i = 0; i < LENGTH(divisors) && !number_is_float(type); i++)
            check_operator(
                accel,
                (struct weft_reduction){
                    .type = type, .op = WEFT_AVG, .nranks = divisors[i], .count = COUNT },
                inputs);
    }
    check_rounding(accel, WEFT_FLOAT8_E4M3);
    check_rounding(accel, WEFT_FLOAT8_E5M2);
    check_streaming_copy(accel);
    weft_runtime_free(runtime);
}

__attribute__((constructor)) static void add_instruction_sets(void)
{
    test_add("kernels", "portable_gives_the_reference_bits", gives_the_reference_bits, "portable");
#ifdef __aarch64__
    test_add("kernels", "neon_gives_the_reference_bits", gives_the_reference_bits, "neon");
#else
    test_add("kernels", "avx2_gives_the_reference_bits", gives_the_reference_bits, "avx2");
    test_add("kernels", "avx512_gives_the_reference_bits", gives_the_reference_bits, "avx512");
#endif
}

TEST(kernels, the_reference_knows_the_formats_own_landmarks)
{
    static const struct {
        weft_datatype type;
        double value;
        uint64_t bits;
    } rows[] = {
        { WEFT_FLOAT16, 1, 0x3c00 },          { WEFT_FLOAT16, 65504, 0x7bff },
        { WEFT_FLOAT16, 65520, 0x7c00 },      { WEFT_FLOAT16, 0x1p-24, 0x0001 },
        { WEFT_FLOAT16, 2049, 0x6800 },       { WEFT_FLOAT16, 2051, 0x6802 },
        { WEFT_BFLOAT16, -2, 0xc000 },        { WEFT_BFLOAT16, 257, 0x4380 },
        { WEFT_FLOAT8_E4M3, 448, 0x7e },      { WEFT_FLOAT8_E4M3, -1e9, 0xfe },
        { WEFT_FLOAT8_E4M3, 0x1p-9, 0x01 },   { WEFT_FLOAT8_E4M3, 1, 0x38 },
        { WEFT_FLOAT8_E5M2, INFINITY, 0x7b }, { WEFT_FLOAT8_E5M2, 1, 0x3c },
        { WEFT_FLOAT8_E5M2, 0x1p-16, 0x01 },  { WEFT_INT8, -1, 0xff },
    };

    for (size_t i = 0; i < LENGTH(rows); i++)
        CHECKF(number_encode(rows[i].type, rows[i].value) == rows[i].bits, "row %zu", i);
}
