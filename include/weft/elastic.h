/* Jobs that lose ranks and take in new ones. */
#ifndef WEFT_ELASTIC_H
#define WEFT_ELASTIC_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The ranks that this one knows to have died, aborted or been cut off, in rising order. *count is
 * how many there are, and @p ranks gets the first @p capacity. It asks no other rank, and may be
 * called from any thread. A rank that aborts because the communicator has failed is not listed.
 */
WEFT_EXPORT weft_status weft_comm_get_failed_ranks(weft_comm *comm, int ranks[], int capacity,
                                                   int *count);

/**
 * Every rank that is left calls, and all get a communicator of the same ranks, in their old order.
 * It revokes @p comm. @p old_ranks, unless it is NULL, has room for all ranks of @p comm, and gets
 * the rank that each member of *rest had there. A NULL @p config inherits.
 *
 * Ranks that cannot be reached may be alive. So the survivors go on only if they outnumber those,
 * or are as many and have the lowest rank; otherwise the call gives WEFT_REMOTE_ERROR.
 */
WEFT_EXPORT weft_status weft_comm_shrink_to_survivors(weft_comm *comm, weft_comm **rest,
                                                      int old_ranks[], const weft_config *config);

/** An id for one weft_comm_grow(), on the interfaces that @p comm uses. */
WEFT_EXPORT weft_status weft_comm_get_unique_id(weft_comm *comm, weft_unique_id *id);

/**
 * Make a communicator of @p nranks from all ranks of @p comm, which keep their numbers, and new
 * ones. Members pass @p rank -1, and at least one of them the @p id. A newcomer passes a NULL
 * @p comm, the id, and its rank. A member's NULL @p config inherits.
 */
WEFT_EXPORT weft_status weft_comm_grow(weft_comm *comm, int nranks, const weft_unique_id *id,
                                       int rank, weft_comm **grown, const weft_config *config);

#ifdef __cplusplus
}
#endif

#endif
