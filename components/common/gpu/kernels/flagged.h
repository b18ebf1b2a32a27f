/*
 * Short calls, with no barrier: each rank writes its data into the peers' boards, four bytes beside
 * each copy of the round's flag, and the peers poll the very lines that bring it.
 */
#ifndef WEFT_GPU_FLAGGED_H
#define WEFT_GPU_FLAGGED_H

#include "common/gpu/kernels/meeting.h"

#define LINES_AT_ONCE 4

/* The last 64 threads see to the headers, so that no thread waits for a header and then a line. */
#define LINE_THREADS (THREADS > 64 ? THREADS - 64 : THREADS)
#define FIRST_LINE (thread_index() < LINE_THREADS ? thread_index() : UINT32_MAX)

typedef uint64_t pair __attribute__((may_alias));

struct inputs {
    _Alignas(16) char bytes[GPU_FLAGGED_BYTES];
};

static IN_SHARED struct inputs shared_inputs;

/** This block's part of a call. Lines are numbered through all peers. */
struct parcel {
    uint64_t round, start;
    uint32_t bytes, lines_each, lines;
    uint32_t room; /* lines for each peer in a bank */
};

struct place {
    uint32_t peer, index, bytes; /* no bytes if there is no such line */
};

INLINE struct place place_of(call *c, struct parcel parcel, uint32_t number)
{
    if (number >= parcel.lines)
        return (struct place){ 0, 0, 0 };
    uint32_t index = number % parcel.lines_each;
    return (struct place){ peer_at(c, number / parcel.lines_each), index,
                           (uint32_t)smaller(parcel.bytes - 8 * index, 8) };
}

INLINE uint64_t load_pair(const char *from, uint32_t bytes)
{
    return (uintptr_t)from % 8 == 0 && bytes == 8 ? *(const pair *)from
                                                  : element_of(load_ragged(from, bytes), 8, 0);
}

INLINE line *line_at(call *c, struct parcel parcel, uint32_t owner, uint32_t source, uint32_t index)
{
    return (line *)board_of(c, owner)->banks[parcel.round % 2].lines + source * parcel.room + index;
}

INLINE void send_lines(call *c, struct parcel parcel)
{
    for (uint32_t first = FIRST_LINE; first < parcel.lines; first += LINES_AT_ONCE * LINE_THREADS) {
        struct place places[LINES_AT_ONCE];
        uint64_t data[LINES_AT_ONCE] = { 0 };

        UNROLLED
        for (uint32_t k = 0; k < LINES_AT_ONCE; k++) {
            struct place *place = &places[k];
            *place = place_of(c, parcel, first + k * LINE_THREADS);
            place->bytes = receives(c, place->peer) ? place->bytes : 0;
            if (place->bytes)
                data[k] =
                    load_pair(c->send + input_for(c, place->peer) + parcel.start + 8 * place->index,
                              place->bytes);
        }
        UNROLLED
        for (uint32_t k = 0; k < LINES_AT_ONCE; k++)
            if (places[k].bytes)
                store_line(line_at(c, parcel, places[k].peer, c->rank, places[k].index),
                           (line){ flag_of(parcel.round) | (uint32_t)data[k],
                                   flag_of(parcel.round) | data[k] >> 32 });
    }
}

INLINE void deliver(call *c, struct parcel parcel, struct place place, line got)
{
    char *to = c->shape & GPU_REDUCES
                   ? ((struct inputs *)&shared_inputs)->bytes + 8 * place.peer * parcel.room
                   : c->recv + output_from(c, place.peer) + parcel.start;

    to += 8 * place.index;
    if ((uintptr_t)to % 8 == 0 && place.bytes == 8)
        *(pair *)to = (uint32_t)got[0] | got[1] << 32;
    else
        store_ragged(to, (vec){ (uint32_t)got[0], (uint32_t)got[1] }, place.bytes);
}

INLINE void receive_lines(call *c, struct meeting *meeting, struct parcel parcel)
{
    for (uint32_t first = FIRST_LINE; first < parcel.lines; first += LINES_AT_ONCE * LINE_THREADS) {
        struct place places[LINES_AT_ONCE];
        line got[LINES_AT_ONCE] = { { 0 } };

        UNROLLED
        for (uint32_t k = 0; k < LINES_AT_ONCE; k++) {
            places[k] = place_of(c, parcel, first + k * LINE_THREADS);
            places[k].bytes = sends(c, places[k].peer) ? places[k].bytes : 0;
            if (places[k].bytes)
                got[k] = load_line(line_at(c, parcel, c->rank, places[k].peer, places[k].index));
        }
        UNROLLED
        for (uint32_t k = 0; k < LINES_AT_ONCE; k++) {
            struct patience patience = { 0, 0 };
            if (!places[k].bytes)
                continue;
            while (!has_flag(got[k][0], parcel.round) || !has_flag(got[k][1], parcel.round)) {
                if (gives_up_on(c, meeting, &patience, places[k].peer, parcel.round))
                    return;
                got[k] = load_line(line_at(c, parcel, c->rank, places[k].peer, places[k].index));
            }
            end_wait(c, &patience, places[k].peer);
            deliver(c, parcel, places[k], got[k]);
        }
    }
}

KERNEL weft_dda_flagged_1(struct gpu_dda_arguments arguments);
KERNEL weft_dda_flagged_1(struct gpu_dda_arguments arguments)
{
    call *c = &arguments;
    struct meeting *meeting = (struct meeting *)&shared_meeting;
    struct parcel parcel = { .round = open_meeting(c, meeting) + 1,
                             .start = block_index() * c->span };

    parcel.bytes = (uint32_t)smaller(c->span, c->block_bytes - parcel.start);
    parcel.lines_each = (parcel.bytes + 7) / 8;
    parcel.lines = parcel.lines_each * c->nranks;
    parcel.room = GPU_FLAGGED_BYTES / 16 / c->nranks * 2;
    if (sends(c, c->rank))
        send_lines(c, parcel);
    send_headers(c, parcel.round, clean_if_due(c, parcel.round));
    sync_block();

    await_headers(c, meeting, parcel.round, false);
    if (receives(c, c->rank))
        receive_lines(c, meeting, parcel);
    if (thread_index() == 0) {
        board_of(c, c->rank)->round = parcel.round;
        meeting->reduction.to = c->recv + parcel.start;
        meeting->reduction.count = parcel.bytes / c->size;
    }
    if (!(c->shape & GPU_REDUCES) || !receives(c, c->rank))
        return;
    EACH_OF(peer, c->nranks)
        meeting->reduction.operands[peer].data =
            ((struct inputs *)&shared_inputs)->bytes + 8 * peer * parcel.room;
    sync_block();
    if (!meeting->failed)
        reduce(&meeting->reduction, true, false);
}

#endif
