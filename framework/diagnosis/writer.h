/*
 * One thread of the process writes the files of the recorder and the timeline, so that a disk that
 * is full, slow or gone holds up no call. Whoever waits for that thread does so for a bounded time.
 */
#ifndef WEFT_DIAGNOSIS_WRITER_H
#define WEFT_DIAGNOSIS_WRITER_H

#include <stdbool.h>
#include <weft/weft.h>

#define WEFT_WRITER_SECONDS 0.01 /* between two rounds over the files */

/** The start of a larger structure, which the thread owns from weft_writer_add() on. */
struct weft_writing {
    /** Write what is new; with @p is_awaited, without guessing. False if some must wait. */
    bool (*write)(struct weft_writing *self, bool is_awaited);
    void (*free)(struct weft_writing *self);

    struct weft_writing *next;
    bool is_ending;
};

/** On failure, @p writing is still the caller's. */
weft_status weft_writer_add(struct weft_writing *writing);

/** Wait until all that is known by now has been written. */
void weft_writer_sync(void);

/** Have @p writing written once more and freed, and wait for that. */
void weft_writer_end(struct weft_writing *writing);

#endif
