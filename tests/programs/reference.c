#include "programs/reference.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "programs/dice.h"

#define GUARD_BYTES 64

static size_t message_bytes(const struct call *call, size_t count)
{
    return count * weft_type_size(call->trial.type);
}

/* Either may be empty. In place, the second is both. */
static void measure(const struct program *program, const struct call *call, size_t bytes[2])
{
    bytes[0] = bytes[1] = 0;
    if (call->kind == CALL_COLLECTIVE) {
        size_t input = trial_send_bytes(&call->trial);
        bytes[0] = call->trial.in_place ? 0 : input;
        bytes[1] = MAX(trial_recv_bytes(&call->trial), call->trial.in_place ? input : 0);
    } else if (call->kind == CALL_SEND || call->kind == CALL_PUT) {
        bytes[0] = message_bytes(call, call->trial.count);
    } else if (call->kind == CALL_RECV || call->kind == CALL_STRAY) {
        bytes[1] = message_bytes(call, MAX(call->trial.count, call->room));
    } else if (call->kind == CALL_WAIT) {
        bytes[1] = program->volleys[call->volley].bytes;
    }
}

static size_t offset_of_output(const struct call *call, const size_t bytes[2])
{
    return roundup(GUARD_BYTES + call->skew + bytes[0], GUARD_BYTES) + GUARD_BYTES + call->skew;
}

size_t block_bytes(const struct program *program, const struct call *call)
{
    size_t bytes[2];

    measure(program, call, bytes);
    return roundup(offset_of_output(call, bytes) + bytes[1] + GUARD_BYTES, GUARD_BYTES);
}

struct trial trial_in_block(const struct program *program, const struct call *call, char *block,
                            int round)
{
    struct trial trial = call->trial;
    size_t bytes[2];

    measure(program, call, bytes);
    trial_place(&trial, block + GUARD_BYTES + call->skew, block + offset_of_output(call, bytes));
    /* An uneven call's counts follow from the seed's remainder by 4, and a graph keeps them. */
    if (call->kind != CALL_PUT)
        trial.seed += 4 * (uint64_t)round;
    return trial;
}

static void write_pattern(char *to, size_t bytes, uint64_t seed)
{
    uint64_t word = scramble(seed);
    size_t at = 0;

    for (; at + sizeof(word) <= bytes; at += sizeof(word), word += 0x9e3779b97f4a7c15U)
        memcpy(to + at, &word, sizeof(word));
    memcpy(to + at, &word, bytes - at);
}

static uint64_t seed_from(const struct trial *trial, int sender)
{
    return trial->seed + ((uint64_t)sender << 32);
}

static void write_input(const struct call *call, const struct trial *trial)
{
    size_t bytes = message_bytes(call, trial->count);

    if (call->kind == CALL_SEND)
        write_pattern(trial->send, bytes, seed_from(trial, call->member));
    if (call->kind == CALL_PUT)
        write_pattern(trial->send, bytes, trial->seed);
}

void fill_block(const struct program *program, const struct call *call, char *block, int round)
{
    struct trial trial = trial_in_block(program, call, block, round);

    memset(block, POISON, block_bytes(program, call));
    if (call->kind == CALL_COLLECTIVE)
        trial_fill(&trial);
    else
        write_input(call, &trial);
}

size_t fan_in_count(const struct call *receive, int member)
{
    size_t count = receive->trial.count;

    return receive->room ? count - count * (size_t)(member % 4) / 3 : count;
}

static const char *check_receipt(const struct call *call, struct receipt receipt)
{
    bool is_sender = receipt.source >= 0 && receipt.source < MOST_RANKS &&
                     (call->peer == WEFT_ANY_PEER ? call->senders >> receipt.source & 1
                                                  : receipt.source == call->peer);

    if (!is_sender)
        return "it names a source that has not sent the message";
    if (receipt.count !=
        (call->fan_in == NONE ? call->trial.count : fan_in_count(call, receipt.source)))
        return "it reports another count than was sent";
    return NULL;
}

static void write_output(const struct program *program, const struct call *call,
                         const struct trial *trial, struct receipt receipt)
{
    if (call->kind == CALL_RECV)
        write_pattern(trial->recv, message_bytes(call, receipt.count),
                      seed_from(trial, receipt.source));
    if (call->kind != CALL_WAIT)
        return;
    const struct volley *volley = &program->volleys[call->volley];
    for (const struct put *put = volley->puts; put < volley->puts + volley->count; put++)
        write_pattern(trial->recv + put->offset, put->bytes, put->seed);
}

static bool is_poison(const char *from, const char *to)
{
    while (from < to && (unsigned char)*from == POISON)
        from++;
    return from == to;
}

static const char *check_collective(const struct program *program, const struct call *call,
                                    char *block, int round)
{
    struct trial trial = trial_in_block(program, call, block, round);
    const char *input = block + GUARD_BYTES + call->skew;
    size_t bytes[2];

    measure(program, call, bytes);
    const char *output = block + offset_of_output(call, bytes);
    if (!is_poison(block, input) || !is_poison(input + bytes[0], output) ||
        !is_poison(output + bytes[1], block + block_bytes(program, call)))
        return "it has written outside its buffers";
    return trial_count_wrong(&trial) ? "its result is wrong" : NULL;
}

const char *check_block(const struct program *program, const struct call *call, char *block,
                        int round, struct receipt receipt)
{
    if (call->kind == CALL_COLLECTIVE)
        return check_collective(program, call, block, round);
    const char *fault = call->kind == CALL_RECV ? check_receipt(call, receipt) : NULL;
    if (fault)
        return fault;

    size_t bytes = block_bytes(program, call);
    char *expected = malloc(bytes);
    if (!expected)
        abort();
    struct trial trial = trial_in_block(program, call, expected, round);
    fill_block(program, call, expected, round);
    write_output(program, call, &trial, receipt);
    bool is_right = memcmp(block, expected, bytes) == 0;
    free(expected);
    return is_right ? NULL : "its data is wrong";
}
