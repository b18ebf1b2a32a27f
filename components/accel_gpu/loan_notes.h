/*
 * A loan is a buffer that one rank has had the others of its host map, with no call on their part.
 * The lender (lender.c) sends notes to a thread of each borrower (borrower.c), which does as they
 * say. Answers go to a socket that the lender opens for the occasion, so a late one is just lost.
 */
#ifndef WEFT_GPU_LOAN_NOTES_H
#define WEFT_GPU_LOAN_NOTES_H

#include "accel_gpu/gpu.h"
#include "common/shm/fd_channel.h"

enum loan_note_kind {
    LOAN_PLAIN, /* map `allocation` by its IPC handle, and answer */
    LOAN_PIECE, /* map the note's descriptor; answer after the last piece, or after a failure */
    LOAN_EMPTY, /* unmap it, but keep the addresses of virtual memory, so that a use faults */
    LOAN_END,   /* unmap whatever there is of the loan */
};

struct loan_note {
    enum loan_note_kind kind;
    int32_t lender;
    uint64_t loan;
    struct weft_shared allocation; /* of virtual memory, only its bytes */
    uint64_t piece_offset, piece_bytes;
    bool wants_answer;
    struct fd_channel_address answer_to;
};

_Static_assert(sizeof(struct loan_note) <= FD_NOTE_BYTES, "a note must fit");

struct loan_answer {
    int32_t borrower;
    uint64_t address; /* 0 if it is not mapped */
};

struct gpu_borrower;

/** NULL if it cannot be had. Its thread calls @p tend several times a second. */
struct gpu_borrower *gpu_borrower_start(struct gpu *gpu, struct fd_channel_address *address,
                                        void (*tend)(void *argument), void *argument);

/** Unmaps all that is still borrowed. Accepts NULL. */
void gpu_borrower_stop(struct gpu_borrower *self);

#endif
