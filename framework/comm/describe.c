#include "comm/describe.h"

json_object *weft_nic_json(const struct weft_nic *nic)
{
    json_object *json = json_object_new_object();

    weft_json_put_text(json, "name", nic->name);
    weft_json_put(json, "gdr_receive", json_object_new_boolean(nic->gdr[false]));
    weft_json_put(json, "gdr_send", json_object_new_boolean(nic->gdr[true]));
    return json;
}

json_object *weft_location_json(const struct weft_layout *layout)
{
    const struct weft_location *location = &layout->location_of[layout->rank];
    json_object *json = json_object_new_object();

    weft_json_put_int(json, "domain", location->domain);
    weft_json_put_int(json, "rail", location->rail);
    weft_json_put_int(json, "nic", location->nic);
    weft_json_put_int(json, "nic_mbits", location->nic_mbits);
    weft_json_put_int(json, "peer_mbits", location->peer_mbits);
    return json;
}

json_object *weft_p2p_json(const struct weft_layout *layout)
{
    json_object *json = json_object_new_object();

    weft_json_put(json, "allowed", json_object_new_boolean(!layout->p2p_too_far));
    weft_json_put(json, "capable", json_object_new_boolean(!layout->p2p_incapable));
    weft_json_put(json, "symmetric", json_object_new_boolean(layout->symmetric));
    weft_json_put_text(json, "reason", layout->p2p_too_far);
    return json;
}
