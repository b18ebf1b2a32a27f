/* The call of weft/configured.h. */
#include <sys/param.h>
#include <weft/c_locale.h>
#include <weft/configured.h>

#include "api/group.h"
#include "comm/names.h"
#include "select/algorithm_list.h"
#include "select/table.h"

#define MOST_BLOCKS 256

static bool setting_asks_for_some(const struct weft_comm *comm, enum weft_collective collective)
{
    return weft_rule_of_list(comm->runtime->core.algorithms, collective).effect ==
           WEFT_RULE_PREFERS;
}

static weft_status choose(struct weft_task *task, const struct weft_call_config *config)
{
    WEFT_USE_C_LOCALE();
    const struct weft_comm *comm = task->comm;
    const struct weft_call *call = &task->call;

    if (!config->algorithms || !*config->algorithms || comm->layout.nranks == 1 ||
        (!call->count && call->collective != WEFT_BARRIER) ||
        setting_asks_for_some(comm, call->collective))
        return WEFT_OK;
    if (weft_algorithms_check(config->algorithms, "the call's configuration") != WEFT_OK)
        return config->is_required ? WEFT_INVALID_ARGUMENT : WEFT_OK;
    struct weft_rule rule = weft_rule_of_own_list(config->algorithms, call->collective);
    /* It must not matter whether a rank is in a group, so all ask as if they were. */
    struct weft_query query = { .call = call,
                                .bytes = weft_call_bytes(call, comm->layout.nranks),
                                .grouped = true,
                                .own_list = &rule };
    task->choice = weft_table_find(comm->table, &query);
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
    WEFT_HOLD_UNTIL_RETURN(comm);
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
    task.call.max_blocks = (uint16_t)MAX(MIN(known.max_blocks, MOST_BLOCKS), 0);
    weft_status status = weft_check_task(&task);
    if (status != WEFT_OK)
        return weft_refuse(status);
    status = choose(&task, &known);
    if (status == WEFT_OK)
        return weft_submit_task(&task);
    return weft_refuse(weft_while(status, "weft_%s", weft_collective_name(collective)));
}
