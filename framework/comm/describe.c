#include "comm/describe.h"

#include "comm/names.h"

json_object *weft_choice_json(const struct weft_choice *choice)
{
    const struct weft_offer *offer = &choice->offer;
    json_object *json = json_object_new_object();

    weft_json_put_text(json, "collective", weft_collective_name(offer->collective));
    weft_json_put_text(json, "component", choice->module->name);
    weft_json_put_text(json, "algorithm", offer->name);
    weft_json_put_text(json, "rule", choice->rule ? choice->rule->name : NULL);
    weft_json_put_int(json, "min_bytes", (int64_t)offer->min_bytes);
    weft_json_put(json, "max_bytes",
                  offer->max_bytes > INT64_MAX ? NULL : json_object_new_uint64(offer->max_bytes));
    return json;
}

json_object *weft_nic_json(const struct weft_nic *nic)
{
    json_object *json = json_object_new_object();

    weft_json_put_text(json, "name", nic->name);
    weft_json_put(json, "gdr_receive", json_object_new_boolean(nic->gdr[false]));
    weft_json_put(json, "gdr_send", json_object_new_boolean(nic->gdr[true]));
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
