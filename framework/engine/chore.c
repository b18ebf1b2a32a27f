#include "engine/chore.h"

#include <stdio.h>

#include "base/system.h"

void weft_chore_begin(struct weft_chore *chore)
{
    struct weft_comm *both[] = { chore->comm, chore->made };

    for (size_t i = 0; i < WEFT_LENGTH(both); i++) {
        if (!both[i])
            continue;
        weft_comm_hold(both[i]);
        both[i]->engine->chores++;
    }
    if (chore->result)
        *chore->result = chore->made;
}

/* In the background, an error can only be left on the communicator for the application to find. */
static void leave_error(struct weft_comm *comm, const struct weft_chore *chore)
{
    struct weft_trouble *failure = &comm->health.failure;

    comm->engine->failure_logged = true;
    if (comm->control) {
        weft_error_adopt(chore->status, chore->error);
        weft_control_fail(comm->control, chore->status);
    } else {
        memcpy(failure->text, chore->error, sizeof(failure->text));
        failure->status = chore->status;
    }
}

static void end(struct weft_chore *chore, bool keeps_handle)
{
    struct weft_comm *both[] = { chore->made, chore->comm };

    if (chore->status != WEFT_OK && keeps_handle)
        leave_error(chore->made ? chore->made : chore->comm, chore);
    for (size_t i = 0; i < WEFT_LENGTH(both); i++) {
        if (!both[i])
            continue;
        both[i]->engine->chores--;
        weft_comm_release(both[i]);
    }
    if (chore->status != WEFT_OK && !keeps_handle && chore->made) {
        *chore->result = NULL;
        weft_comm_release(chore->made);
    }
    free(chore);
}

static void note_result(struct weft_chore *chore, weft_status status)
{
    chore->status = weft_report(status);
    if (status != WEFT_OK)
        snprintf(chore->error, sizeof(chore->error), "%s", weft_error_text());
}

static void *work(void *argument)
{
    struct weft_chore *chore = argument;

    note_result(chore, chore->run(chore));
    if (!chore->blocking)
        end(chore, true);
    return NULL;
}

/* Chores of one communicator follow each other on one thread, in the order that all ranks keep. */
static void *work_in_turn(void *argument)
{
    for (struct weft_chore *chore = argument, *next; chore; chore = next) {
        next = chore->follower;
        work(chore);
    }
    return NULL;
}

static void chain_by_communicator(struct weft_chore *chores)
{
    for (struct weft_chore *each = chores; each; each = each->next) {
        struct weft_chore *later = each->comm ? each->next : NULL;
        while (later && later->comm != each->comm)
            later = later->next;
        each->follower = later;
        if (later)
            later->follows = true;
    }
}

static void start(struct weft_chore *chore)
{
    bool blocking = chore->blocking;
    pthread_t thread;

    weft_status status = weft_thread_start(&thread, "weft-chore", work_in_turn, chore);
    if (status == WEFT_OK && !blocking) {
        pthread_detach(thread);
    } else if (status == WEFT_OK) {
        chore->thread = thread;
        chore->has_thread = true;
    }
    for (struct weft_chore *next; status != WEFT_OK && chore; chore = next) {
        next = chore->follower;
        note_result(chore, status);
        if (!blocking)
            end(chore, true);
    }
}

weft_status weft_chores_run(struct weft_chore *chores)
{
    struct weft_chore *lists[2] = { NULL, NULL }; /* the heads in the background; all that block */
    struct weft_chore **ends[2] = { &lists[0], &lists[1] };
    weft_status status = WEFT_OK;

    chain_by_communicator(chores);
    for (struct weft_chore *next; chores; chores = next) {
        next = chores->next;
        chores->next = NULL;
        if (chores->blocking || !chores->follows) {
            *ends[chores->blocking] = chores;
            ends[chores->blocking] = &chores->next;
        }
    }
    for (struct weft_chore *each = lists[0], *next; each; each = next) {
        next = each->next;
        start(each);
        status = WEFT_IN_PROGRESS;
    }
    for (struct weft_chore *each = lists[1]; each; each = each->next)
        if (!lists[1]->next)
            work(each);
        else if (!each->follows)
            start(each);
    for (struct weft_chore *each = lists[1], *next; each; each = next) {
        next = each->next;
        if (each->has_thread)
            pthread_join(each->thread, NULL);
        /* A remote error is most often the echo of another rank's, which says more. */
        if (each->status != WEFT_OK &&
            (status == WEFT_OK || status == WEFT_IN_PROGRESS || status == WEFT_REMOTE_ERROR))
            status = weft_error_adopt(each->status, each->error);
        end(each, false);
    }
    return status;
}

void weft_chores_drop(struct weft_chore *chores)
{
    for (struct weft_chore *next; chores; chores = next) {
        next = chores->next;
        chores->status = WEFT_INVALID_USAGE;
        end(chores, false);
    }
}
