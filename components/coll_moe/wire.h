/*
 * What travels between ranks, and where it lies. It is compiled for the CPU and for GPUs.
 *
 * An island is a set of ranks that load and store each other's buffers: a host, or else one rank.
 * A buffer has a region for each source rank, and a region has an entry for each token that has an
 * expert here: its row, and a note with its ids and weights. A dispatch stores entries into the
 * regions. A combine leaves each result where its entry was, and the source loads and sums them.
 *
 * For each other island, a source fills a box with the tokens that go there, and puts it to one
 * rank of that island, its relay. The relay then acts as the source, and puts the sums back. A GPU
 * puts a box in pieces, so that filling it, sending it and emptying it overlap.
 *
 * The calls on a buffer are numbered by epochs, and are in turn dispatches (odd) and combines
 * (even). Where the application repeats a kind, an empty call of the other goes between. In each,
 * every member of an island raises a flag at every other and awaits theirs, and each box crosses
 * once. So a region, or a box, has one user at a time: the source from seeing the owner's flag of a
 * combine until raising its own of the next dispatch, and the owner for the rest. A rank can be
 * only one epoch ahead of another, so two sets of flags are enough.
 */
#ifndef WEFT_MOE_WIRE_H
#define WEFT_MOE_WIRE_H

#include <weft/moe.h>

#define MOE_INLINE static inline __attribute__((always_inline, unused))

/** A division by a multiplication, since a GPU has no instruction for one. */
struct moe_divisor {
    uint32_t factor, shift;
};

/** @p value is at least 1. */
MOE_INLINE struct moe_divisor moe_divisor_of(uint32_t value)
{
    uint32_t shift = value > 1 ? 32 - (uint32_t)__builtin_clz(value - 1) : 0;

    return (struct moe_divisor){ (uint32_t)((((1ULL << shift) - value) << 32) / value + 1), shift };
}

MOE_INLINE uint32_t moe_divide(uint32_t number, struct moe_divisor by)
{
    return (uint32_t)((((uint64_t)number * by.factor >> 32) + number) >> by.shift);
}

/** A box's way between a source and its relay. Each end has one, and the box of the same index. */
struct moe_link {
    int32_t rank;        /* at the other end */
    uint32_t box;        /* its index there */
    uint32_t is_reached; /* on a GPU: the NICs can read the box where it lies */

    /* By buffer. The first two were counted for the exchanges that had these signals before. */
    uint64_t signals_before[WEFT_MOE_MAX_BUFFERS], piece_signals_before[WEFT_MOE_MAX_BUFFERS];
    uint64_t pieces_put[WEFT_MOE_MAX_BUFFERS]; /* from this end, but for each box's first */
};

/** What never changes of an exchange. Its pointers are in the communicator's kind of memory. */
struct moe_shape {
    uint32_t rank, nranks;
    uint32_t experts, experts_per_rank, first_expert, local_experts;
    uint32_t top_k, hidden, max_tokens, buffers;
    uint32_t type, value_bytes, scales;
    uint32_t blocks; /* of a kernel, that move rows; 1 on the CPU */
    bool fp8_is_fnuz;
    struct moe_divisor by_experts_per_rank;

    /* A source's targets are the members of its island, and then the other islands. */
    uint32_t members, member; /* how many, and which this rank is */
    uint32_t other_islands, relayed_sources;
    char *const *member_buffers; /* the first buffer of each */
    const int32_t *member_ranks;
    const uint32_t *target_of; /* by rank */
    struct moe_link *links;    /* to the relays, and then to the relayed sources */

    uint64_t counts_at, notes_at, rows_at, buffer_bytes;
    char *boxes; /* by link, and then by buffer */
    uint64_t box_bytes;
};

/** A call, with the defaults of its arguments filled in. */
struct moe_call {
    struct moe_shape shape;
    bool sends, receives, combines;
    bool is_in_place; /* its rows are the buffer's */
    uint8_t signature;
    uint32_t buffer, count, format, layout, capacity;
    uint32_t groups, rows; /* that its layout has room for */
    uint32_t stamp;        /* that its handle must have */
    struct moe_divisor by_alignment;
    int32_t *handle;
    char *own_buffer;
    union {
        struct weft_moe_dispatch dispatch;
        struct weft_moe_combine combine;
    };
};

/* Epochs, and the flags that carry them */

enum {
    MOE_EMPTY_CALL = 1,
    MOE_DISPATCH_CALL,                                          /* plus its format */
    MOE_COMBINE_CALL = MOE_DISPATCH_CALL + WEFT_MOE_TO_FP8 + 1, /* plus returns_weights */
};

MOE_INLINE bool moe_is_combine(uint64_t epoch)
{
    return epoch % 2 == 0;
}

MOE_INLINE uint64_t moe_flag(uint64_t epoch, uint8_t signature)
{
    return epoch << 8 | signature;
}

/*
 * A buffer begins with tables of a word for each block of each member. The first has only the own
 * blocks' epochs. In the second, a member says that it has loaded all of that epoch's results. The
 * last three are for boxes: how far each block has filled them, which piece it has seen come, and
 * the epoch of the block that puts them.
 */
enum {
    MOE_EPOCHS,
    MOE_RECEIPTS,
    MOE_FLAGS,
    MOE_PROGRESS = MOE_FLAGS + 2,
    MOE_ARRIVALS,
    MOE_POSTER_EPOCH,
    MOE_TABLES
};

MOE_INLINE uint64_t *moe_table(const struct moe_shape *shape, char *buffer, uint32_t table)
{
    return (uint64_t *)buffer + (uint64_t)table * shape->members * shape->blocks;
}

MOE_INLINE uint64_t *moe_flags(const struct moe_shape *shape, char *buffer, uint64_t epoch)
{
    return moe_table(shape, buffer, MOE_FLAGS + (uint32_t)(epoch % 2));
}

/** By source: how many entries its region has. */
MOE_INLINE uint32_t *moe_counts(const struct moe_shape *shape, char *buffer)
{
    return (uint32_t *)(buffer + shape->counts_at);
}

/* Entries */

MOE_INLINE uint64_t moe_round_up(uint64_t value, uint64_t grain)
{
    return (value + grain - 1) / grain * grain;
}

/* A note is words: top_k ids, top_k weights, the token's index on its rank, and any scales. */
#define MOE_NOTE_WEIGHTS(shape) ((shape)->top_k)
#define MOE_NOTE_TOKEN(shape) (2 * (shape)->top_k)
#define MOE_NOTE_SCALES(shape) (2 * (shape)->top_k + 1)

MOE_INLINE uint32_t moe_note_words(const struct moe_shape *shape, uint32_t format)
{
    return MOE_NOTE_SCALES(shape) + (format == WEFT_MOE_PLAIN ? 0 : shape->scales);
}

MOE_INLINE uint32_t moe_row_bytes(const struct moe_shape *shape, uint32_t format)
{
    return shape->hidden * (format == WEFT_MOE_PLAIN ? shape->value_bytes : 1);
}

/** Entries of a region, of a box, or of all regions together. */
struct moe_entries {
    char *rows, *notes;
    uint32_t row_pitch, note_pitch;
};

MOE_INLINE char *moe_row(struct moe_entries entries, uint32_t index)
{
    return entries.rows + (uint64_t)index * entries.row_pitch;
}

MOE_INLINE uint32_t *moe_note(struct moe_entries entries, uint32_t index)
{
    return (uint32_t *)(entries.notes + (uint64_t)index * entries.note_pitch);
}

#define MOE_SECTOR_BYTES 32U /* what a GPU loads and stores at least */

MOE_INLINE uint32_t moe_note_pitch(const struct moe_shape *shape, uint32_t format)
{
    return (4 * moe_note_words(shape, format) + MOE_SECTOR_BYTES - 1) & -MOE_SECTOR_BYTES;
}

/* The pitches do not depend on the format, or one source's region would reach into another's. */
MOE_INLINE struct moe_entries moe_region(const struct moe_shape *shape, char *buffer,
                                         uint32_t source)
{
    uint32_t row_pitch = moe_row_bytes(shape, WEFT_MOE_PLAIN);
    uint32_t note_pitch = moe_note_pitch(shape, WEFT_MOE_FP8);
    uint32_t first = source * shape->max_tokens;

    return (struct moe_entries){ .rows = buffer + shape->rows_at + (uint64_t)first * row_pitch,
                                 .notes = buffer + shape->notes_at + (uint64_t)first * note_pitch,
                                 .row_pitch = row_pitch,
                                 .note_pitch = note_pitch };
}

#define MOE_MOST_PIECES 27 /* which make a header 128 bytes */

struct moe_pieces {
    uint32_t count;                 /* at least 1 */
    uint32_t ends[MOE_MOST_PIECES]; /* the entries up to the end of each */
};

/** Its entries follow it, each note beside its row, so that one put takes many. */
struct moe_box_header {
    uint64_t flag;
    union {
        uint64_t count; /* of entries, on the CPU */
        uint64_t pieces_put_before;
    };
    struct moe_pieces pieces;
};

MOE_INLINE uint64_t moe_box_offset(const struct moe_call *call, uint32_t index)
{
    return ((uint64_t)index * call->shape.buffers + call->buffer) * call->shape.box_bytes;
}

MOE_INLINE struct moe_box_header *moe_box(const struct moe_call *call, uint32_t link)
{
    return (struct moe_box_header *)(call->shape.boxes + moe_box_offset(call, link));
}

MOE_INLINE uint32_t moe_box_pitch(const struct moe_shape *shape, uint32_t format)
{
    return moe_note_pitch(shape, format) +
           (uint32_t)moe_round_up(moe_row_bytes(shape, format), MOE_SECTOR_BYTES);
}

MOE_INLINE uint64_t moe_box_bytes(const struct moe_shape *shape, uint32_t format, uint64_t count)
{
    return sizeof(struct moe_box_header) + count * moe_box_pitch(shape, format);
}

MOE_INLINE struct moe_entries moe_box_entries(const struct moe_call *call, uint32_t link)
{
    char *first = (char *)(moe_box(call, link) + 1);
    uint32_t pitch = moe_box_pitch(&call->shape, call->format);

    return (struct moe_entries){ .rows = first + moe_note_pitch(&call->shape, call->format),
                                 .notes = first,
                                 .row_pitch = pitch,
                                 .note_pitch = pitch };
}

/** The links from `first` up to `end`. */
struct moe_links {
    uint32_t first, end;
};

MOE_INLINE struct moe_links moe_links_of(const struct moe_shape *shape, bool to_sources)
{
    uint32_t relays = shape->other_islands;

    return to_sources ? (struct moe_links){ relays, relays + shape->relayed_sources }
                      : (struct moe_links){ 0, relays };
}

/* For each buffer and kind of call, one signal counts boxes, and one their later pieces. */
#define MOE_MAX_EXCHANGES 64
#define MOE_SIGNALS_OF_EXCHANGE (4 * WEFT_MOE_MAX_BUFFERS)
#define MOE_SIGNALS (MOE_MAX_EXCHANGES * MOE_SIGNALS_OF_EXCHANGE)

MOE_INLINE uint32_t moe_signal(uint32_t first_signal, uint32_t buffer, bool combines)
{
    return first_signal + 2 * buffer + combines;
}

MOE_INLINE uint32_t moe_piece_signal(uint32_t box_signal)
{
    return box_signal + 2 * WEFT_MOE_MAX_BUFFERS;
}

/** The count of a link's signal once the box of @p epoch has come. */
MOE_INLINE uint64_t moe_signals_due(const struct moe_link *link, uint32_t buffer, uint64_t epoch)
{
    return link->signals_before[buffer] + (epoch + 1) / 2;
}

/* Routing */

/*
 * A place is where one of a token's ids has taken it: a target, and the slot of its entry there. It
 * is a repeat if an earlier id has taken it there already.
 */
#define MOE_SLOT_BITS 19
#define MOE_REPEAT (1U << 30)
#define MOE_NOWHERE UINT32_MAX

_Static_assert((WEFT_MOE_MAX_TOKENS - 1) >> MOE_SLOT_BITS == 0, "a place holds any slot");

MOE_INLINE uint32_t moe_target_at(uint32_t place)
{
    return (place & ~MOE_REPEAT) >> MOE_SLOT_BITS;
}

MOE_INLINE uint32_t moe_slot_at(uint32_t place)
{
    return place & ((1U << MOE_SLOT_BITS) - 1);
}

/** True of MOE_NOWHERE too. */
MOE_INLINE bool moe_is_repeat(uint32_t place)
{
    return place & MOE_REPEAT;
}

MOE_INLINE bool moe_is_valid_place(const struct moe_shape *shape, uint32_t place)
{
    return place == MOE_NOWHERE || (moe_target_at(place) < shape->members + shape->other_islands &&
                                    moe_slot_at(place) < shape->max_tokens);
}

/** The index among this rank's experts, or MOE_NOWHERE. */
MOE_INLINE uint32_t moe_local_expert(const struct moe_shape *shape, uint32_t id)
{
    return id - shape->first_expert < shape->local_experts ? id - shape->first_expert : MOE_NOWHERE;
}

/** A handle's arrays, in the order in which they lie there. */
struct moe_handle {
    uint32_t *stamp;
    uint32_t *counts, *starts; /* by source: its entries, and in a layout by rank their first row */
    uint32_t *relayed_counts;  /* of each relayed source's tokens */
    int32_t *ids;              /* of this rank's tokens */
    uint32_t *places;          /* of each id: this rank's, and then each relayed source's */
    uint32_t *positions;       /* in a layout by expert, of each id of each entry: its row */

    /* Only a GPU uses these. It leaves no gaps among the positions between the sources. */
    uint32_t *entry_count, *entries;   /* of those that have positions: the index in the buffer */
    struct moe_pieces *relayed_pieces; /* by relayed source */
};

MOE_INLINE uint64_t moe_handle_words(const struct moe_shape *shape)
{
    return 2ULL + (2ULL + shape->max_tokens) * shape->nranks +
           (1 + sizeof(struct moe_pieces) / 4) * shape->relayed_sources +
           (2ULL + shape->relayed_sources + shape->nranks) * shape->max_tokens * shape->top_k;
}

MOE_INLINE struct moe_handle moe_handle_of(const struct moe_call *call)
{
    const struct moe_shape *shape = &call->shape;
    uint64_t pairs = (uint64_t)shape->max_tokens * shape->top_k;
    struct moe_handle handle;

    handle.stamp = (uint32_t *)call->handle;
    handle.counts = handle.stamp + 1;
    handle.starts = handle.counts + shape->nranks;
    handle.relayed_counts = handle.starts + shape->nranks;
    handle.ids = (int32_t *)(handle.relayed_counts + shape->relayed_sources);
    handle.places = (uint32_t *)handle.ids + pairs;
    handle.positions = handle.places + (1 + shape->relayed_sources) * pairs;
    handle.entry_count = handle.positions + shape->nranks * pairs;
    handle.entries = handle.entry_count + 1;
    handle.relayed_pieces =
        (struct moe_pieces *)(handle.entries + (uint64_t)shape->nranks * shape->max_tokens);
    return handle;
}

/** The tokens for which this rank acts as the source: its own, or those in a box. */
struct moe_source {
    uint32_t rank, count;
    bool is_own, has_wide_ids;
    uint32_t *places;
    char *rows;
    const char *ids;
    uint32_t *weights;                  /* or NULL; in a combine, their gradients */
    const uint32_t *scales;             /* or NULL */
    const uint32_t *tokens;             /* NULL for its own */
    uint32_t row_pitch, id_pitch;       /* in bytes */
    uint32_t weight_pitch, scale_pitch; /* in words; `tokens` has that of the weights */
};

MOE_INLINE struct moe_source moe_own_source(const struct moe_call *call)
{
    const struct moe_shape *shape = &call->shape;
    struct moe_handle handle = moe_handle_of(call);
    struct moe_source source = { .rank = shape->rank,
                                 .count = call->count,
                                 .is_own = true,
                                 .places = handle.places,
                                 .row_pitch = moe_row_bytes(shape, WEFT_MOE_PLAIN),
                                 .weight_pitch = shape->top_k,
                                 .scale_pitch = shape->scales };

    if (call->combines) {
        source.rows = call->combine.tokens;
        source.weights = (uint32_t *)call->combine.weight_gradients;
        return source;
    }
    source.rows = (char *)call->dispatch.tokens;
    source.has_wide_ids = call->dispatch.ids && call->dispatch.id_type == WEFT_INT64;
    source.ids = call->dispatch.ids ? call->dispatch.ids : (const void *)handle.ids;
    source.id_pitch = shape->top_k * (source.has_wide_ids ? 8 : 4);
    source.weights = (uint32_t *)call->dispatch.weights;
    if (call->format == WEFT_MOE_FP8) {
        source.row_pitch = shape->hidden;
        source.scales = (const uint32_t *)call->dispatch.scales;
    }
    return source;
}

MOE_INLINE struct moe_source moe_relayed_source(const struct moe_call *call, uint32_t link,
                                                uint32_t count)
{
    const struct moe_shape *shape = &call->shape;
    struct moe_entries entries = moe_box_entries(call, link);
    uint32_t *note = moe_note(entries, 0);
    uint64_t index = 1 + link - shape->other_islands;

    return (struct moe_source){
        .rank = (uint32_t)shape->links[link].rank,
        .count = count,
        .places = moe_handle_of(call).places + index * shape->max_tokens * shape->top_k,
        .rows = entries.rows,
        .ids = entries.notes,
        .weights = note + MOE_NOTE_WEIGHTS(shape),
        .scales = call->format == WEFT_MOE_PLAIN ? NULL : note + MOE_NOTE_SCALES(shape),
        .tokens = note + MOE_NOTE_TOKEN(shape),
        .row_pitch = entries.row_pitch,
        .id_pitch = entries.note_pitch,
        .weight_pitch = entries.note_pitch / 4,
        .scale_pitch = entries.note_pitch / 4,
    };
}

typedef uint32_t moe_word __attribute__((may_alias));

/** The low word of an id. That of a wide one is followed by its high word. */
MOE_INLINE const moe_word *moe_id_at(const struct moe_source *source, uint32_t token, uint32_t k)
{
    return (const moe_word *)(source->ids + (uint64_t)token * source->id_pitch) +
           (k << source->has_wide_ids);
}

MOE_INLINE int64_t moe_id_of(const struct moe_source *source, uint32_t token, uint32_t k)
{
    const moe_word *id = moe_id_at(source, token, k);

    return source->has_wide_ids ? *(const int64_t *)id : (int32_t)*id;
}

/** Where a valid @p id takes a token of @p source, or MOE_NOWHERE. */
MOE_INLINE uint32_t moe_target_of(const struct moe_shape *shape, const struct moe_source *source,
                                  int64_t id)
{
    if (id < 0)
        return MOE_NOWHERE;
    uint32_t rank = moe_divide((uint32_t)id, shape->by_experts_per_rank);
    uint32_t target = shape->other_islands ? shape->target_of[rank] : rank;
    return source->is_own || target < shape->members ? target : MOE_NOWHERE;
}

#define MOE_BITS_OF_ONE 0x3f800000U

/** A word of a token's note. Only a source that has scales has those. */
MOE_INLINE uint32_t moe_note_word(const struct moe_shape *shape, const struct moe_source *source,
                                  uint32_t token, uint32_t word)
{
    uint64_t at = (uint64_t)token * source->weight_pitch;
    const moe_word *from; /* so that a warp makes one load, and not one for each branch */

    if (word < MOE_NOTE_WEIGHTS(shape))
        from = moe_id_at(source, token, word);
    else if (word < MOE_NOTE_TOKEN(shape))
        from = source->weights ? &source->weights[at + word - MOE_NOTE_WEIGHTS(shape)] : NULL;
    else if (word == MOE_NOTE_TOKEN(shape))
        from = source->tokens ? &source->tokens[at] : NULL;
    else
        from =
            &source->scales[(uint64_t)token * source->scale_pitch + word - MOE_NOTE_SCALES(shape)];
    uint32_t otherwise = word == MOE_NOTE_TOKEN(shape) ? token : MOE_BITS_OF_ONE;
    return from ? *from : otherwise;
}

/** Where @p source has its entries at @p target. @p buffers are the call's, by member. */
MOE_INLINE struct moe_entries moe_entries_at(const struct moe_call *call, char *const *buffers,
                                             uint32_t source, uint32_t target)
{
    const struct moe_shape *shape = &call->shape;

    return target < shape->members ? moe_region(shape, buffers[target], source)
                                   : moe_box_entries(call, target - shape->members);
}

MOE_INLINE uint32_t moe_aligned_rows(const struct moe_call *call, uint32_t count)
{
    uint32_t alignment = (uint32_t)call->dispatch.alignment;

    return moe_divide(count + alignment - 1, call->by_alignment) * alignment;
}

/** The row at which the group after one of @p count rows starts. */
MOE_INLINE uint32_t moe_next_start(const struct moe_call *call, uint32_t start, uint32_t count)
{
    return start +
           (weft_moe_is_padded(call->layout) ? call->capacity : moe_aligned_rows(call, count));
}

/** The first row that @p group may not have. */
MOE_INLINE uint32_t moe_group_limit(const struct moe_call *call, uint32_t group)
{
    return weft_moe_is_padded(call->layout) ? (group + 1) * call->capacity : call->capacity;
}

/* Fp8 */

#define MOE_LEAST_MAGNITUDE 1e-4F /* that a scale is made for, so that zeros have one too */

MOE_INLINE float moe_largest_fp8(bool is_fnuz)
{
    return is_fnuz ? 240.0F : 448.0F;
}

/* Bad input */

enum moe_fault_kind {
    MOE_NO_FAULT,
    MOE_BAD_ID,           /* the value is the id */
    MOE_REPEATED_ID,      /* likewise */
    MOE_OVER_CAPACITY,    /* the value is the capacity */
    MOE_NO_ROOM_TO_ALIGN, /* the value is the rows needed */
    MOE_BAD_HANDLE,
    MOE_OTHER_CALL, /* the value is the other rank's signature, and the token this one's */
    MOE_NOTHING_SENT,
};

struct moe_fault {
    uint32_t kind, rank, token;
    int64_t value;
};

#endif
