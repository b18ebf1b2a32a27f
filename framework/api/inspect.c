#include <weft/inspect.h>

#include "api/handle.h"
#include "comm/describe.h"
#include "exec/gpu/executor.h"
#include "select/explain.h"

/* Those that have passed between this rank and @p peer through @p nic, or if it is NULL any. */
static uint64_t bytes_with(const struct weft_comm *comm, int peer, const struct weft_nic *nic,
                           bool sends)
{
    uint64_t bytes = 0;

    for (size_t i = sends; comm->links && i < WEFT_LINKS_PER_PEER; i += 2) {
        const struct weft_link *link = comm->links[(size_t)peer * WEFT_LINKS_PER_PEER + i];
        for (int rail = 0; link && rail < link->nrails; rail++)
            if (!nic || link->rails[rail].nic->device == nic->device)
                bytes += link->rails[rail].bytes;
    }
    return bytes;
}

static void put_bytes(json_object *json, const struct weft_comm *comm, int peer,
                      const struct weft_nic *nic)
{
    weft_json_put_int(json, "bytes_sent", (int64_t)bytes_with(comm, peer, nic, true));
    weft_json_put_int(json, "bytes_received", (int64_t)bytes_with(comm, peer, nic, false));
}

static json_object *describe_peer(const struct weft_comm *comm, int peer)
{
    json_object *json = json_object_new_object();
    const struct weft_module *net = weft_net_between(comm, peer);
    const struct weft_nics *nics = weft_nics_on(comm, net);

    weft_json_put_int(json, "rank", peer);
    weft_json_put_int(json, "host", comm->host_of[peer]);
    weft_json_put_text(json, "net", net->name);
    if (comm->gpu && comm->gpu->fifos)
        weft_json_put_text(json, "gpu_path", weft_path_name(comm->gpu->fifos, peer));
    put_bytes(json, comm, peer, NULL);
    json_object *list = weft_json_put(json, "nics", json_object_new_array());
    for (const struct weft_nic *nic = nics->items; nic < nics->items + nics->count; nic++)
        put_bytes(weft_json_push(list, weft_nic_json(nic)), comm, peer, nic);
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
    WEFT_HOLD_UNTIL_RETURN(comm);
    if (!comm || !json)
        return weft_report_null(__func__, "comm or json");
    if (weft_comm_check_live(comm) != WEFT_OK)
        return weft_report(WEFT_INVALID_ARGUMENT);
    if (comm->host->open_calls)
        return weft_report(weft_fail(WEFT_INVALID_USAGE, 0,
                                     "%s: calls are still queued; synchronize their streams first",
                                     __func__));

    const struct weft_choice *last = comm->last_choice;
    json_object *root = json_object_new_object();
    weft_json_put_text(root, "name", comm->name);
    weft_json_put_int(root, "rank", comm->layout.rank);
    weft_json_put_int(root, "ranks", comm->layout.nranks);
    weft_json_put_int(root, "hosts", comm->layout.nhosts);
    weft_json_put_text(root, "arch", comm->layout.arch);
    json_object *accel = weft_json_put(root, "accel", describe_accel(comm->accel_module));
    weft_json_put(accel, "fp8_is_fnuz",
                  json_object_new_boolean(comm->accel.properties.fp8_is_fnuz));
    weft_json_put(root, "p2p", weft_p2p_json(&comm->layout));
    if (comm->gpu && comm->gpu->fifos) {
        json_object *programs = weft_json_put(root, "programs", json_object_new_object());
        weft_json_put_int(programs, "blocks", comm->gpu->fifos->blocks);
        weft_json_put_int(programs, "gpu_bytes", (int64_t)comm->gpu->fifos->device_bytes);
        weft_json_put_int(programs, "kept_launches", (int64_t)comm->gpu->jobs.count);
    }
    weft_json_put(root, "last_used", last ? weft_choice_json(last) : NULL);

    json_object *offers = weft_json_put(root, "offers", json_object_new_array());
    for (size_t i = 0; i < (comm->table ? comm->table->choices.count : 0); i++)
        weft_json_push(offers, weft_choice_json(&comm->table->choices.items[i]));
    json_object *peers = weft_json_put(root, "peers", json_object_new_array());
    for (int peer = 0; peer < comm->layout.nranks; peer++)
        if (peer != comm->layout.rank)
            weft_json_push(peers, describe_peer(comm, peer));
    return weft_report(weft_json_finish(root, json));
}
