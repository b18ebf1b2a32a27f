/* Collectives with a configuration of their own. */
#ifndef WEFT_CONFIGURED_H
#define WEFT_CONFIGURED_H

#include <weft/coll.h>

#ifdef __cplusplus
extern "C" {
#endif

struct weft_call_config {
    size_t size; /* sizeof(struct weft_call_config): later versions append fields */

    /* As in the setting `algorithms`, which wins where it asks for any. NULL leaves the choice. */
    const char *algorithms;
    bool is_required; /* if none of them takes the call, that is an error */

    int max_blocks; /* of the call's kernel on a GPU; 0 leaves the communicator's limit */
};

/**
 * As the call of weft.h that @p collective names, which must be neither WEFT_SEND_RECV nor a call
 * with a count per rank. The arguments that it lacks are ignored. All ranks pass the same
 * @p config, which may be NULL.
 */
WEFT_EXPORT weft_status weft_collective_with(enum weft_collective collective, const void *send,
                                             void *recv, size_t count, weft_datatype type,
                                             weft_red_op op, int root, weft_comm *comm,
                                             weft_stream stream,
                                             const struct weft_call_config *config);

#ifdef __cplusplus
}
#endif

#endif
