#include <weft/inspect.h>

#include "comm/names.h"
#include "config/json.h"
#include "engine/engine.h"

static json_object *describe_choice(const struct weft_choice *choice)
{
    const struct weft_offer *offer = &choice->offer;
    json_object *json = json_object_new_object();

    weft_json_put_text(json, "collective", weft_collective_name(offer->collective));
    weft_json_put_text(json, "component", choice->module->name);
    weft_json_put_text(json, "algorithm", offer->name);
    weft_json_put_int(json, "min_bytes", (int64_t)offer->min_bytes);
    weft_json_put(json, "max_bytes",
                  offer->max_bytes > INT64_MAX ? NULL : json_object_new_uint64(offer->max_bytes));
    return json;
}

static json_object *describe_peer(const struct weft_comm *comm, int peer)
{
    json_object *json = json_object_new_object();
    uint64_t bytes[2] = { 0, 0 };

    for (size_t i = 0; comm->links && i < WEFT_LINKS_PER_PEER; i++) {
        const struct weft_link *link = comm->links[(size_t)peer * WEFT_LINKS_PER_PEER + i];
        if (link)
            bytes[link->sends] += link->bytes;
    }
    weft_json_put_int(json, "rank", peer);
    weft_json_put_int(json, "host", comm->host_of[peer]);
    weft_json_put_text(json, "net", weft_net_between(comm, peer)->name);
    weft_json_put_int(json, "bytes_sent", (int64_t)bytes[true]);
    weft_json_put_int(json, "bytes_received", (int64_t)bytes[false]);
    return json;
}

static json_object *describe_accel(const struct weft_module *accel)
{
    json_object *json = json_object_new_object();

    weft_json_put_text(json, "name", accel->name);
    weft_json_put_text(json, "detail",
                       accel->component.detail ? accel->component.detail(accel->context) : NULL);
    return json;
}

weft_status weft_inspect_comm(weft_comm *comm, char **json)
{
    if (!comm || !json)
        return weft_report_null(__func__, "comm or json");
    if (comm->engine->finished != comm->engine->issued)
        return weft_report(weft_fail(WEFT_INVALID_USAGE, 0,
                                     "%s: calls are still queued; synchronize their streams first",
                                     __func__));

    const struct weft_choice *last = comm->engine->last_choice;
    json_object *root = json_object_new_object();
    weft_json_put_text(root, "name", comm->name);
    weft_json_put_int(root, "rank", comm->layout.rank);
    weft_json_put_int(root, "ranks", comm->layout.nranks);
    weft_json_put_int(root, "hosts", comm->layout.nhosts);
    weft_json_put(root, "accel", describe_accel(comm->accel));
    weft_json_put(root, "last_used", last ? describe_choice(last) : NULL);

    json_object *offers = weft_json_put(root, "offers", json_object_new_array());
    for (size_t i = 0; i < comm->table.choices.count; i++)
        weft_json_push(offers, describe_choice(&comm->table.choices.items[i]));
    json_object *peers = weft_json_put(root, "peers", json_object_new_array());
    for (int peer = 0; peer < comm->layout.nranks; peer++)
        if (peer != comm->layout.rank)
            weft_json_push(peers, describe_peer(comm, peer));
    return weft_report(weft_json_finish(root, json));
}
