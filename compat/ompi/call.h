/*
 * Decides who serves one call, so that all ranks decide alike.
 *
 * A call goes to Weft as a proposal (weft/proposal.h), labelled with its communicator and its
 * number there. It runs only if all ranks propose the same. Otherwise all of them learn so, and
 * hand it to Open MPI. That covers a rank whose buffer is on a GPU, lengths that differ, and
 * threads that use two communicators of one group in different orders.
 *
 * Open MPI lets some ranks of a broadcast or the like run ahead, and programs gain from that or
 * even need it. So a rank that waits long in such a call withdraws. It may also pass Weft by
 * without a word, since the others then withdraw, or find that their labels differ.
 *
 * Where Weft takes no proposals, as across hosts, ranks that disagree get an error.
 */
#ifndef WEFT_OMPI_CALL_H
#define WEFT_OMPI_CALL_H

#include "buffer.h"
#include "module.h"

/* Open MPI sends anything shorter without waiting for the receiver. */
#define EAGER_BYTES 4096

struct call {
    struct module *module;
    enum collective collective;
    int root;
    size_t bytes;       /* per rank, as the parameters count them */
    bool all_meet;      /* in Open MPI too, so no rank may withdraw; the same on all ranks */
    bool reduces;       /* as module->last_reduction says */
    bool in_place;      /* the input is in `out` */
    bool declines;      /* this rank cannot give it to Weft, and proposes a barrier instead */
    bool is_short_pair; /* a `v` call on two ranks that Open MPI makes with eager messages */
    struct buffer in, out;

    weft_comm *comm; /* while the step is TRY_WEFT */
    bool holds_lock;
};

enum step {
    TRY_WEFT, /* make the call, and pass its status to call_continue() */
    HAND_ON,  /* to Open MPI */
    SERVED,
    FAILED,
};

/** For every call that moves something on any rank, and for no other. */
enum step call_begin(struct call *call);

enum step call_continue(struct call *call, weft_status status);

#endif
