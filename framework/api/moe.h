/* An exchange of weft/moe.h, as the core holds it. */
#ifndef WEFT_API_MOE_H
#define WEFT_API_MOE_H

#include "api/handle.h"

struct weft_moe {
    struct weft_list_node among_exchanges;
    struct weft_comm *comm;
    uint64_t comm_hash; /* tells that communicator from a later one at its address */
    const struct weft_choice *choice;
    struct weft_moe_config config;
    struct weft_moe_properties properties;
    void *state; /* the component's */

    /* By buffer: the call that has been sent, if its `sends` is set, and is yet to be received. */
    struct weft_moe_arguments unreceived[WEFT_MOE_MAX_BUFFERS];
    enum weft_op_class unreceived_class[WEFT_MOE_MAX_BUFFERS];
};

/** An error for arguments that no component could run. It fills in the defaults. */
weft_status weft_moe_check_config(struct weft_moe_config *config, int nranks);
weft_status weft_moe_check_dispatch(const struct weft_moe *moe, struct weft_moe_dispatch *dispatch,
                                    weft_stream stream);
weft_status weft_moe_check_combine(const struct weft_moe *moe,
                                   const struct weft_moe_combine *combine, weft_stream stream);

/** Once drained, for a destruction: let the peers finish reading this rank's exchanges. */
void weft_moe_close_all(struct weft_comm *comm);

#endif
