/*
 * The poster is the block that puts the boxes, a piece at a time, while the others fill them. All
 * its threads call these together. Each that gives a bool gives false if it has failed.
 */
#ifndef WEFT_MOE_KERNELS_POSTER_H
#define WEFT_MOE_KERNELS_POSTER_H

#include "boxes.h"
#include "source.h"

/* Posting a put crosses the bus several times, so threads post those for different peers at once.
 */
struct poster {
    uint64_t epoch;
    uint8_t signature;
    uint32_t queued, posted; /* puts of this call */
};

WEFT_INLINE bool await_all_blocks(uint64_t epoch, uint32_t step)
{
    return await_step((struct range){ 0, BLOCK->launch.call.shape.blocks }, MOE_PROGRESS, epoch,
                      step);
}

WEFT_INLINE void post_queued(struct poster *poster)
{
    arguments *launch = &BLOCK->launch;

    if (poster->posted == poster->queued)
        return;
    weft_rejoin_block();
    EACH_IN_BLOCK(i, poster->queued - poster->posted) {
        uint32_t at = (poster->posted + i) % MOE_MOST_PUTS;
        BLOCK->tickets[at] = weft_channel_post(
            &launch->crossing.channel, BLOCK->puts[at],
            (struct weft_channel_wait){ .watchdog = launch->watchdog, .report = launch->report });
    }
    weft_rejoin_block();
    poster->posted = poster->queued;
}

/** Wait until the puts with the numbers in @p puts are done. */
WEFT_INLINE bool await_puts(const struct poster *poster, struct range puts)
{
    const struct weft_descriptor_ring *ring = BLOCK->launch.crossing.channel.ring;

    WEFT_NOT_UNROLLED
    for (uint32_t first = puts.first; first < puts.end; first += WEFT_THREADS) {
        uint32_t at = smaller(first + weft_thread_index(), puts.end - 1) % MOE_MOST_PUTS;
        bool waits = first + weft_thread_index() < puts.end;
        uint64_t ticket = BLOCK->tickets[at];

        if (!await_counts(waits ? &ring->done[ticket % WEFT_CHANNEL_DEPTH] : NULL, ticket,
                          &BLOCK->puts[at].peer, poster->epoch))
            return false;
    }
    return true;
}

WEFT_INLINE void copy_to_stage(char *stage, char *from, uint32_t bytes)
{
    if (IS_FIRST_THREAD) {
        BLOCK->piece.pointers[0] = from;
        BLOCK->piece.pointers[1] = stage;
    }
    weft_rejoin_block();
    weft_copy(BLOCK->piece.pointers, 1, bytes,
              (struct weft_warp_group){ weft_warp_index(), WEFT_WARPS });
    weft_rejoin_block();
}

/** Queue the puts of a piece with @p entries. The first piece has the header too. */
WEFT_INLINE bool put_piece(struct poster *poster, uint32_t index, uint32_t piece,
                           struct range entries)
{
    arguments *launch = &BLOCK->launch;
    const struct moe_call *call = &launch->call;
    const struct moe_crossing *crossing = &launch->crossing;
    const struct moe_link *link = &call->shape.links[index];
    uint64_t done = piece ? moe_box_bytes(&call->shape, call->format, entries.first) : 0;
    uint64_t end = moe_box_bytes(&call->shape, call->format, entries.end);

    WEFT_NOT_UNROLLED
    for (;; post_queued(poster)) { /* which keeps a peer's puts in order */
        char *from = (char *)moe_box(call, index) + done;
        char *stage = crossing->staging + poster->queued % MOE_STAGES * MOE_STAGE_BYTES;
        uint64_t bytes = link->is_reached ? end - done : weft_min(end - done, MOE_STAGE_BYTES);

        if (poster->queued >= crossing->puts_in_flight) {
            uint32_t oldest = poster->queued - crossing->puts_in_flight;
            if (oldest >= poster->posted)
                post_queued(poster);
            if (!await_puts(poster, (struct range){ oldest, oldest + 1 }))
                return false;
        }
        if (!link->is_reached)
            copy_to_stage(stage, from, (uint32_t)bytes);
        if (IS_FIRST_THREAD)
            BLOCK->puts[poster->queued % MOE_MOST_PUTS] = (struct weft_descriptor){
                .kind = WEFT_DESCRIPTOR_PUT,
                .data = link->is_reached ? from : stage,
                .bytes = bytes,
                .on_device = link->is_reached,
                .peer = link->rank,
                .window = crossing->window,
                .signal = done + bytes == end ? (int32_t)signal_of(launch, poster->epoch, piece)
                                              : WEFT_NO_SIGNAL,
                .offset = moe_box_offset(call, link->box) + done,
            };
        poster->queued++;
        done += bytes;
        if (done == end)
            return true;
    }
}

/* A box that goes back has the pieces in which it came. Its header may be overwritten once it has.
 */
WEFT_INLINE const struct moe_pieces *pieces_of(const struct poster *poster, uint32_t link)
{
    arguments *launch = &BLOCK->launch;

    return poster->signature >= MOE_COMBINE_CALL
               ? &launch->handle.relayed_pieces[link - launch->call.shape.other_islands]
               : &moe_box(&launch->call, link)->pieces;
}

WEFT_INLINE void write_headers(const struct poster *poster, struct moe_links links)
{
    arguments *launch = &BLOCK->launch;

    EACH_IN_BLOCK(i, links.end - links.first) {
        struct moe_box_header *box = moe_box(&launch->call, links.first + i);
        uint64_t *put = &launch->call.shape.links[links.first + i].pieces_put[launch->call.buffer];
        uint32_t pieces = poster->signature == MOE_EMPTY_CALL ? 1
                          : poster->signature < MOE_COMBINE_CALL
                              ? launch->crossing.pieces
                              : pieces_of(poster, links.first + i)->count;

        box->flag = moe_flag(poster->epoch, poster->signature);
        box->pieces.count = pieces;
        box->pieces_put_before = *put;
        *put += pieces - 1;
    }
    weft_rejoin_block();
}

/** Put the boxes of @p links, which the blocks fill in @p round. */
WEFT_INLINE bool put_round(struct poster *poster, struct moe_links links, uint32_t round)
{
    bool is_empty = poster->signature == MOE_EMPTY_CALL;
    bool has_more = true;

    WEFT_NOT_UNROLLED
    for (uint32_t piece = 0; has_more; piece++) {
        if (!is_empty && !await_all_blocks(poster->epoch, has_filled(round, piece)))
            return false;
        if (!piece)
            write_headers(poster, links);
        has_more = false;
        WEFT_NOT_UNROLLED
        for (uint32_t link = links.first; link < links.end; link++) {
            const struct moe_pieces *pieces = pieces_of(poster, link);
            uint32_t count = is_empty ? 1 : pieces->count;

            has_more |= piece + 1 < count;
            if (piece < count &&
                !put_piece(poster, link, piece,
                           is_empty ? (struct range){ 0, 0 } : entries_of_piece(pieces, piece)))
                return false;
        }
        post_queued(poster);
    }
    return true;
}

/* The first piece tells the relay where all end, so the poster works that out from the ids. */
WEFT_INLINE bool find_pieces(uint64_t epoch)
{
    arguments *launch = &BLOCK->launch;
    const struct moe_shape *shape = &launch->call.shape;
    struct work own = own_work(launch, true);

    begin_scatter(launch);
    if (!await_all_blocks(epoch, HAS_BEGUN))
        return false;
    WEFT_NOT_UNROLLED
    for (uint32_t piece = 0; piece < launch->crossing.pieces; piece++) {
        count_for_targets(launch, &own, tokens_of_piece(launch, piece));
        EACH_IN_BLOCK(link, shape->other_islands)
            moe_box(&launch->call, link)->pieces.ends[piece] =
                BLOCK->next_slots[shape->members + link];
    }
    return meet();
}

/** Put the boxes of @p epoch, and wait until they have gone. */
OUT_OF_LINE bool put_boxes(uint64_t epoch, uint8_t signature)
{
    const struct moe_shape *shape = &BLOCK->launch.call.shape;
    struct moe_links all = moe_links_of(shape, moe_is_combine(epoch));
    uint32_t links_of_round = signature >= MOE_COMBINE_CALL ? shape->blocks : all.end - all.first;
    struct poster poster = { .epoch = epoch, .signature = signature };

    if (signature != MOE_EMPTY_CALL && signature < MOE_COMBINE_CALL && !find_pieces(epoch))
        return false;
    WEFT_NOT_UNROLLED
    for (uint32_t round = 0; all.first < all.end; round++, all.first += links_of_round)
        if (!put_round(
                &poster,
                (struct moe_links){ all.first, smaller(all.first + links_of_round, all.end) },
                round))
            return false;
    uint32_t in_flight = smaller(poster.queued, BLOCK->launch.crossing.puts_in_flight);
    return await_puts(&poster, (struct range){ poster.queued - in_flight, poster.queued });
}

#endif
