/* Lists of algorithms in the syntax of NCCL_ALGO, such as "ring,tree;allreduce:^ring". */
#ifndef WEFT_SELECT_ALGORITHM_LIST_H
#define WEFT_SELECT_ALGORITHM_LIST_H

#include "loader/runtime.h"

/** What a list says of an offer. A higher one is tried first. */
enum weft_standing {
    WEFT_LEFT_OUT = -1, /* it serves only calls that nothing else takes */
    WEFT_UNMENTIONED,
    WEFT_ASKED_FOR,
};

/** As in NCCL, a list without a collective's name is for the five that NCCL has algorithms for. */
enum weft_standing weft_standing_of(const char *list, const struct weft_offer *offer);

/** Whether @p list asks for some algorithm for @p collective, and does not only leave some out. */
bool weft_algorithms_asked(const char *list, enum weft_collective collective);

/** An error, naming @p place, unless the syntax and the collectives' names are right. */
weft_status weft_algorithms_check(const char *list, const char *place);

/** The same of the setting `algorithms`. */
weft_status weft_algorithms_check_setting(const struct weft_runtime *runtime);

#endif
