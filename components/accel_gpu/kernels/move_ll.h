/* Moves a short piece, whose flags lie beside its data. Nothing here waits for long. */
#ifndef WEFT_GPU_KERNELS_MOVE_LL_H
#define WEFT_GPU_KERNELS_MOVE_LL_H

#include "accel_gpu/kernels/piece.h"

WEFT_INLINE struct outcome send_ll(launch_arguments *launch, struct warp *self,
                                   const struct piece *piece)
{
    const struct weft_program_operand *operands =
        STATE->operands + piece->instruction.first_operand;
    struct fifo_end *end = &STATE->ends[operands[1].fifo];
    uint64_t step = end->fifo.step + self->cursor.messages;
    bool is_first = weft_lane_index() == 0;

    if (!weft_ballot(is_first && slot_is_free(end, step)))
        return (struct outcome){ NOT_YET, 1 };
    if (is_first && self->group.index == 0) {
        post_header(end, step, piece->instruction.tag ^ launch->signature, NULL);
        count_message(end, self, false);
    }
    weft_send_lines(ll_lines_of(&end->fifo, step), address_of(piece, operands[0]),
                    piece->count * piece->instruction.size, weft_flag_of(step + 1), self->group);
    return (struct outcome){ READY, 0 };
}

WEFT_INLINE void add_lines(enum weft_family family, uint64_t sums[WEFT_LINES_AT_ONCE],
                           const weft_line *lines)
{
    WEFT_FOR(half, WEFT_LINES_AT_ONCE / 2) {
        weft_line own = { sums[2 * half], sums[2 * half + 1] };
        weft_vector theirs = { (uint32_t)lines[2 * half][0], (uint32_t)lines[2 * half][1],
                               (uint32_t)lines[2 * half + 1][0], (uint32_t)lines[2 * half + 1][1] };
        own = (weft_line)weft_add_vectors(family, (weft_vector)own, theirs);
        sums[2 * half] = own[0];
        sums[2 * half + 1] = own[1];
    }
}

/*
 * The sum may replace @p addend, so it is made only once, when all of the warp's LL lines have
 * come.
 */
WEFT_INLINE bool try_sum(const struct piece *piece, const struct weft_program_operand *operands,
                         const weft_line *from, uint64_t step, struct weft_warp_group group,
                         weft_line header, uint32_t tag)
{
    uint32_t flag = weft_flag_of(step + 1);
    uint32_t bytes = piece->count * piece->instruction.size;
    uint32_t own = group.index * WEFT_LINE_TILE_BYTES;
    uint32_t stride = group.warps * WEFT_LINE_TILE_BYTES;
    const char *addend = address_of(piece, operands[1]);
    char *to = address_of(piece, operands[2]);
    bool is_whole = true;

    WEFT_NOT_UNROLLED
    for (uint32_t tile = own + stride; tile < bytes; tile += stride)
        WEFT_EACH_LINE(k, at, tile + 8 * weft_lane_index(), bytes)
            is_whole &= weft_line_has(weft_load_line(from + at / 8), flag);
    WEFT_NOT_UNROLLED
    for (uint32_t tile = own; tile < bytes; tile += stride) {
        uint32_t first = tile + 8 * weft_lane_index();
        weft_line lines[WEFT_LINES_AT_ONCE] = { { 0 } };
        uint64_t sums[WEFT_LINES_AT_ONCE] = { 0 };

        weft_load_pairs(sums, addend, first, bytes);
        WEFT_EACH_LINE(k, at, first, bytes)
            lines[k] = weft_load_line(from + at / 8);
        WEFT_EACH_LINE(k, at, first, bytes)
            is_whole &= weft_line_has(lines[k], flag);
        if (weft_ballot(!is_whole || judge_header(header, step, tag) != READY))
            return false;
        if (piece->instruction.type == WEFT_FLOAT32)
            add_lines(WEFT_FAMILY_FLOAT_32, sums, lines);
        else if (piece->instruction.type == WEFT_BFLOAT16)
            add_lines(WEFT_FAMILY_BFLOAT, sums, lines);
        else
            add_lines(WEFT_FAMILY_HALF, sums, lines);
        WEFT_EACH_LINE(k, at, first, bytes)
            weft_store_pair(to + at, weft_line_of(sums[k], 0), bytes - at);
    }
    return true;
}

/* The header is loaded beside the LL lines, so that it adds nothing to the wait. */
WEFT_INLINE struct outcome receive_ll(launch_arguments *launch, struct warp *self,
                                      const struct piece *piece, enum arithmetic arithmetic)
{
    const struct weft_program_operand *operands =
        STATE->operands + piece->instruction.first_operand;
    struct fifo_end *end = &STATE->ends[operands[0].fifo];
    uint64_t step = end->fifo.step + self->cursor.messages;
    char *to = address_of(piece, operands[1]);

    for (uint32_t polls = polls_of(self);; weft_relax()) {
        weft_line header = weft_load_line(header_of(&end->fifo, step));
        const weft_line *lines = ll_lines_of(&end->fifo, step);
        uint32_t tag = piece->instruction.tag ^ launch->signature;
        bool is_whole =
            arithmetic != NO_ARITHMETIC && piece->instruction.opcode == WEFT_OPCODE_SUM_LL
                ? try_sum(piece, operands, lines, step, self->group, header, tag)
                : weft_try_lines(to, lines, piece->count * piece->instruction.size,
                                 weft_flag_of(step + 1), self->group, 1);
        enum readiness readiness = judge_header(header, step, tag);
        if (!weft_ballot(!is_whole || readiness != READY))
            break;
        if (!--polls)
            return (struct outcome){ weft_ballot(readiness == OTHER_TAG) ? OTHER_TAG : NOT_YET, 0 };
    }
    if (weft_lane_index() == 0) {
        if (arrive(end, step, self->group.warps))
            give_slot_back(end, step);
        count_message(end, self, false);
    }
    return (struct outcome){ READY, 0 };
}

#endif
