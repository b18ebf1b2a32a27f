#include "testbed/sweeps.h"

#include "base/hash.h"

static void check_mode_is_in_force(struct testbed *testbed)
{
    const struct mode *mode = testbed->argument;
    struct testbed_step step = { .count = 1, .calls = { { .type = WEFT_FLOAT32, .count = 1024 } } };

    snprintf(step.algorithm, sizeof(step.algorithm), "%s",
             testbed->nranks < 3 ? "" : mode->all_reduce);
    testbed_send(testbed, &step);
}

static void try_shapes(struct testbed *testbed, struct testbed_call call)
{
    static const struct {
        size_t count;
        uint8_t skew;
        bool in_place;
    } shapes[] = { { 0, 0, false }, { 1, 1, true },    { 7, 0, false },
                   { 37, 3, true }, { 301, 1, false }, { 555, 0, true } };
    const struct mode *mode = testbed->argument;
    struct testbed_step step = { .null_stream = !testbed->layout.gpu };

    for (; step.count < (mode->shapes ? mode->shapes : (int)LENGTH(shapes)); step.count++) {
        size_t shape = (testbed->steps + 5 * step.count) % LENGTH(shapes);
        shape = mode->shapes && !shape ? 4 : shape;
        call.count = shapes[shape].count;
        call.skew = shapes[shape].skew;
        call.in_place = shapes[shape].in_place;
        call.device_scalar = shape % 2;
        call.seed = (uint64_t)call.type * 61 + (uint64_t)call.op * 7 + shape;
        call.root = trial_shapes[call.kind].has_root ? (int)(call.seed % testbed->nranks) : 0;
        call.memory = mode->memory;
        step.calls[step.count] = call;
    }
    testbed_send(testbed, &step);
}

void sweep_matrix(struct testbed *testbed)
{
    struct testbed_call call = { 0 };

    check_mode_is_in_force(testbed);
    for (call.kind = 0; call.kind < TRIAL_KINDS; call.kind++) {
        weft_red_op last_op = trial_shapes[call.kind].reduces ? NUMBER_MUL_SUM : WEFT_SUM;
        for (call.type = 0; call.type < WEFT_NUM_TYPES; call.type++)
            for (call.op = 0; call.op <= last_op; call.op++)
                try_shapes(testbed, call);
    }
}

void sweep_call_modes(struct testbed *testbed)
{
    enum {
        GROUPED = 1,
        STREAMS = 2,
        GRAPH = 4,
        CALL_MODES = 8
    };
    static const size_t counts[] = { 12888, 4314, 125 };
    int memories = testbed->layout.gpu ? TESTBED_MANAGED + 1 : TESTBED_SHARED + 1;

    for (int call_mode = 0; call_mode < (testbed->layout.gpu ? CALL_MODES : GRAPH); call_mode++) {
        for (int memory = 0; memory < memories; memory++) {
            struct testbed_step step = { .grouped = call_mode & GROUPED,
                                         .graph = call_mode & GRAPH,
                                         .null_stream =
                                             !(call_mode & GRAPH) && memory == TESTBED_PLAIN };
            for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
                size_t turn = testbed->steps + kind;
                step.calls[step.count++] = (struct testbed_call){
                    kind,
                    turn % WEFT_NUM_TYPES,
                    trial_shapes[kind].reduces ? turn % (NUMBER_MUL_SUM + 1) : WEFT_SUM,
                    trial_shapes[kind].has_root ? (int)(turn % testbed->nranks) : 0,
                    counts[turn % LENGTH(counts)],
                    turn,
                    .stream = call_mode & STREAMS ? kind % TESTBED_STREAMS : 0,
                    .in_place = turn / 3 % 2,
                    .device_scalar = true,
                    .memory = memory,
                };
            }
            testbed_send(testbed, &step);
        }
    }
}

void sweep_long_calls(struct testbed *testbed)
{
    static const weft_datatype types[] = { WEFT_BFLOAT16, WEFT_FLOAT32, WEFT_INT8 };

    for (enum trial_kind kind = 0; kind < TRIAL_KINDS; kind++) {
        struct testbed_step step = { .count = 1 };
        *step.calls = (struct testbed_call){ kind,
                                             types[kind % LENGTH(types)],
                                             WEFT_SUM,
                                             0,
                                             (1 << 20) + 4099,
                                             kind,
                                             .in_place = kind % 2,
                                             .memory = TESTBED_EACH_OWN };
        testbed_send(testbed, &step);
    }
}

static size_t pick(uint64_t *state, size_t choices)
{
    *state = weft_hash_mix(*state, 0x5bd1e995);
    return (*state >> 16) % choices;
}

static uint64_t first_state(const struct testbed *testbed)
{
    const char *seed = getenv("SEED");
    return weft_hash_mix((seed ? strtoull(seed, NULL, 10) : 1) + testbed->nranks,
                         weft_hash_text(((const struct mode *)testbed->argument)->name));
}

static struct testbed_call random_call(const struct testbed *testbed, uint64_t *state,
                                       enum trial_kind kinds)
{
    const struct mode *mode = testbed->argument;
    struct testbed_call call = { .kind = pick(state, kinds), .memory = mode->memory };

    call.type = pick(state, WEFT_NUM_TYPES);
    call.op = trial_shapes[call.kind].reduces ? pick(state, NUMBER_MUL_SUM + 1) : WEFT_SUM;
    call.root = trial_shapes[call.kind].has_root ? (int)pick(state, testbed->nranks) : 0;
    call.count = pick(state, (size_t)2 << pick(state, mode->largest));
    call.in_place = pick(state, 2);
    call.device_scalar = pick(state, 2);
    call.seed = *state;
    return call;
}

void sweep_sequences(struct testbed *testbed)
{
    uint64_t state = first_state(testbed);

    for (int turn = 0; turn < ((const struct mode *)testbed->argument)->steps; turn++) {
        struct testbed_step step = { .count = 1 + (int)pick(&state, 5), .ranks_differ = true };
        step.grouped = pick(&state, 3) == 0;
        step.graph = testbed->layout.gpu && pick(&state, 4) == 0;
        step.null_stream = !step.graph;
        for (int i = 0; i < step.count; i++)
            step.calls[i] = random_call(testbed, &state, TRIAL_KINDS);
        testbed_send(testbed, &step);
    }
}

void sweep_stress(struct testbed *testbed)
{
    uint64_t state = first_state(testbed);

    for (int turn = 0; turn < ((const struct mode *)testbed->argument)->steps; turn++) {
        struct testbed_step step = { .count = TESTBED_MAX_CALLS };
        for (int i = 0; i < step.count; i++)
            step.calls[i] = random_call(testbed, &state, i % 16 ? TRIAL_ALL_TO_ALLV : TRIAL_KINDS);
        testbed_send(testbed, &step);
    }
}
