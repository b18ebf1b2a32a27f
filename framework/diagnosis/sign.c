#include "diagnosis/sign.h"

#include "diagnosis/status_page.h"

void weft_task_sign(struct weft_task *task)
{
    struct weft_comm *comm = task->comm;
    struct weft_call *call = &task->call;
    const struct weft_choice *best =
        &comm->table.choices.items[comm->table.first[call->collective]];
    struct weft_record record = { .sequence = ++comm->sequence,
                                  .count = call->count,
                                  .root = call->root,
                                  .collective = (uint8_t)call->collective,
                                  .type = (uint8_t)call->type,
                                  .op = (uint8_t)call->op,
                                  .choice = task->choice ? (uint8_t)(task->choice - best) : 0 };

    call->signature = 0;
    if (comm->runtime->core.diagnose) {
        weft_history_add(&comm->status_page->history, &record);
        call->signature = weft_record_signature(&record);
    }
    call->sequence = (uint32_t)record.sequence;
    task->record = record;
    if (task->choice)
        comm->last_choice = task->choice;
}
