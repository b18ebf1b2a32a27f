/* The JSON that a running communicator's report and an explanation have in common. */
#ifndef WEFT_COMM_DESCRIBE_H
#define WEFT_COMM_DESCRIBE_H

#include "comm/placement.h"
#include "config/json.h"

json_object *weft_nic_json(const struct weft_nic *nic);
json_object *weft_location_json(const struct weft_layout *layout); /* of its rank */
json_object *weft_p2p_json(const struct weft_layout *layout);

#endif
