/* The call of weft/configured.h. */
#include <sys/param.h>
#include <weft/configured.h>

#include "api/group.h"
#include "comm/names.h"
#include "select/algorithm_list.h"
#include "select/table.h"

/* It must not matter whether a rank is in a group, so an offer that minds counts as unfit. */
static const struct weft_choice *best_of(const struct weft_task *task, const char *list)
{
    const struct weft_table *table = task->comm->table;
    const struct weft_call *call = &task->call;
    uint64_t bytes = weft_call_bytes(call, task->comm->layout.nranks);
    enum weft_standing least =
        weft_algorithms_asked(list, call->collective) ? WEFT_ASKED_FOR : WEFT_UNMENTIONED;
    const struct weft_choice *best = NULL;

    for (size_t i = table->first[call->collective]; i < table->first[call->collective + 1]; i++) {
        const struct weft_choice *choice = &table->choices.items[i];
        if (weft_choice_misfit(choice, call, bytes, true) == WEFT_FITS &&
            weft_standing_of(list, &choice->offer) >= least &&
            (!best || weft_offer_ns(&choice->offer, bytes) < weft_offer_ns(&best->offer, bytes)))
            best = choice;
        if (best && !choice->races_next)
            break;
    }
    return best;
}

static weft_status choose(struct weft_task *task, const struct weft_call_config *config)
{
    enum weft_collective collective = task->call.collective;
    char list[512] = "";

    if (!config->algorithms || !*config->algorithms || task->comm->layout.nranks == 1 ||
        (!task->call.count && collective != WEFT_BARRIER) ||
        weft_algorithms_asked(task->comm->runtime->core.algorithms, collective))
        return WEFT_OK;
    /* A list that names no collective is for this one, whichever that is. */
    if (!strchr(config->algorithms, ':'))
        weft_append(list, sizeof(list), "%s:", weft_collective_name(collective));
    weft_append(list, sizeof(list), "%s", config->algorithms);
    if (weft_algorithms_check(list, "the call's configuration") != WEFT_OK)
        return config->is_required ? WEFT_INVALID_ARGUMENT : WEFT_OK;
    task->choice = best_of(task, list);
    if (task->choice || !config->is_required)
        return WEFT_OK;
    return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                     "no algorithm of \"%.80s\" takes this call; `weft explain` lists those that "
                     "do, or make it optional (forceAlgSelection = 0)",
                     config->algorithms);
}

weft_status weft_collective_with(enum weft_collective collective, const void *send, void *recv,
                                 size_t count, weft_datatype type, weft_red_op op, int root,
                                 weft_comm *comm, weft_stream stream,
                                 const struct weft_call_config *config)
{
    struct weft_call_config known = { 0 };
    bool has_data = collective != WEFT_BARRIER;

    if ((unsigned)collective >= WEFT_NUM_COLLECTIVES || collective == WEFT_SEND_RECV ||
        weft_collective_is_uneven(collective))
        return weft_refuse(weft_fail(WEFT_INVALID_ARGUMENT, 0, "%s does not take collective %d",
                                     __func__, (int)collective));
    struct weft_task task = {
        .comm = comm,
        .call = { .collective = collective,
                  .type = has_data ? type : WEFT_UINT8,
                  .op = weft_collective_reduces(collective) ? op : WEFT_SUM,
                  .root = weft_collective_has_root(collective) ? root : 0,
                  .count = has_data ? count : 0,
                  .send = has_data ? send : NULL,
                  .recv = has_data ? recv : NULL },
        .stream = stream,
    };
    if (config)
        memcpy(&known, config, MIN(config->size, sizeof(known)));
    weft_status status = weft_check_task(&task);
    if (status != WEFT_OK)
        return weft_refuse(status);
    status = choose(&task, &known);
    if (status == WEFT_OK)
        return weft_submit_task(&task);
    return weft_refuse(weft_while(status, "weft_%s", weft_collective_name(collective)));
}
