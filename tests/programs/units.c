#include "programs/units.h"

#include <sched.h>
#include <weft/one_sided.h>
#include <weft/resources.h>

#include "base/clock.h"
#include "gpu/client.h"
#include "programs/buffers.h"

#define FOR_EACH_CALL(call, state)                                                                 \
    for (struct call *const *at = (state)->calls, *(call);                                         \
         at < (state)->calls + (state)->unit->count && ((call) = *at); at++)

static weft_status make_message(struct run *run, const struct call *call, const struct trial *data)
{
    struct receipt *receipt = &buffers_of(run, call)->receipt;
    weft_stream stream = stream_of(run, call)->handle;

    if (call->kind == CALL_SEND && call->is_tagged)
        return weft_send_tagged(data->send, data->count, data->type, call->peer, call->tag,
                                data->comm);
    if (call->kind == CALL_SEND)
        return weft_send(data->send, data->count, data->type, call->peer, data->comm, stream);
    if (call->room)
        return weft_recv_tagged_up_to(data->recv, call->room, data->type, call->peer, call->tag,
                                      &receipt->source, &receipt->count, data->comm);
    if (call->is_tagged)
        return weft_recv_tagged(data->recv, data->count, data->type, call->peer, call->tag,
                                &receipt->source, data->comm);
    return weft_recv(data->recv, data->count, data->type, call->peer, data->comm, stream);
}

static weft_status move_data(struct run *run, const struct call *call)
{
    const struct program *program = run->program;
    struct trial data = trial_in_block(program, call, buffers_of(run, call)->block, 0);
    weft_stream stream = stream_of(run, call)->handle;

    data.comm = handle_of(run, call)->comm;
    switch (call->kind) {
    case CALL_COLLECTIVE:
        return trial_call(&data, stream);
    case CALL_PUT:
        return weft_put_signal(data.send, data.count, data.type, call->peer,
                               run->ranks[call->rank].windows[call->window], call->offset,
                               call->signal, data.comm, stream);
    case CALL_SIGNAL:
        return weft_signal(call->peer, call->signal, data.comm, stream);
    case CALL_WAIT:
        return weft_wait_signal(call->peer, call->signal, program->volleys[call->volley].signals,
                                data.comm, stream);
    default:
        return make_message(run, call, &data);
    }
}

static weft_status register_window(struct run *run, const struct call *call)
{
    const struct window *window = &run->program->windows[call->window];
    struct rank *rank = &run->ranks[call->rank];

    allocate_window(run, call->rank, call->window);
    return weft_comm_window_register(handle_of(run, call)->comm, rank->window_memory[call->window],
                                     window->bytes, &rank->windows[call->window],
                                     window->is_symmetric ? WEFT_WINDOW_SYMMETRIC : 0);
}

static bool has_buffers(const struct call *call)
{
    return moves_data(call) || call->kind == CALL_STRAY;
}

static bool ends_on_driver(const struct unit *unit)
{
    return unit->starter == BY_DRIVER && unit->manner != MANNER_NOTIFY;
}

static weft_status make_call(const struct unit_state *state, const struct call *call)
{
    struct run *run = state->run;

    if (call->pause)
        weft_sleep(call->pause);
    if (call->kind == CALL_SUSPEND)
        return weft_comm_suspend(handle_of(run, call)->comm);
    if (call->kind == CALL_RESUME)
        return weft_comm_resume(handle_of(run, call)->comm);
    if (call->kind == CALL_REGISTER)
        return register_window(run, call);
    prepare_buffers(run, call, ends_on_driver(state->unit));
    if (is_on_gpu(run->program, call))
        enqueue_input(run, call);
    return move_data(run, call);
}

/* A call that may wait for ever does so for a rank that is stopped, or for any rank that is left.
 */
static double timeout_of(const struct unit_state *state)
{
    const struct run *run = state->run;
    double timeout = state->unit->timeout;

    if (timeout == NONE || state->calls[0]->kind == CALL_STRAY || run->fault.kind == FAULT_NONE)
        return timeout;
    if (run->fault.kind == FAULT_STOP)
        return run->board->has_struck ? STOP_TIMEOUT_SECONDS : NONE;
    FOR_EACH_CALL(call, state)
        if (call->peer == WEFT_ANY_PEER && !timeout)
            return NONE;
    return timeout;
}

static weft_status make_calls(struct unit_state *state)
{
    const struct unit *unit = state->unit;
    double timeout = timeout_of(state);
    weft_status status = WEFT_OK;

    for (int i = 0; i < unit->groups; i++)
        weft_group_start();
    if (timeout != NONE)
        weft_group_set_timeout(timeout);
    FOR_EACH_CALL(call, state) {
        weft_status result = make_call(state, call);
        status = status == WEFT_OK ? result : status;
    }
    for (int i = 1; i < unit->groups; i++)
        weft_group_end();
    if (!unit->groups)
        return status;
    weft_status ended =
        unit->manner == MANNER_PLAIN ? weft_group_end() : weft_group_submit(&state->request);
    return status == WEFT_OK ? ended : status;
}

static weft_status await_comms(const struct unit_state *state)
{
    weft_status status = WEFT_OK;

    FOR_EACH_CALL(call, state) {
        weft_status error = await_comm(handle_of(state->run, call));
        status = status == WEFT_OK ? error : status;
    }
    return status;
}

static bool spans_handles(const struct unit_state *state)
{
    FOR_EACH_CALL(call, state)
        if (handle_of(state->run, call) != handle_of(state->run, state->calls[0]))
            return true;
    return false;
}

/* A failure of one communicator must reach its ranks by itself. A group's also drops other calls.
 */
static bool launch(struct unit_state *state)
{
    struct run *run = state->run;

    weft_status status = make_calls(state);
    if (status == WEFT_IN_PROGRESS && !run->program->is_blocking)
        status = await_comms(state);
    state->has_started_well = succeeded(run, state->calls[0], status);
    bool has_dropped_calls = !state->has_started_well && spans_handles(state);
    FOR_EACH_CALL(call, state) {
        if (has_dropped_calls)
            revoke_comm(run, call->rank, call->comm);
        if (moves_data(call) && is_on_gpu(run->program, call))
            enqueue_output(run, call);
    }
    return state->has_started_well;
}

bool capture_unit(struct unit_state *state)
{
    return launch(state);
}

/* Endings */

static bool await_stream(struct run *run, const struct call *call)
{
    struct stream *stream = stream_of(run, call);
    const struct handle *handle = handle_of(run, call);

    if (!is_on_gpu(run->program, call)) {
        if (stream->handle && !succeeded(run, call, weft_stream_synchronize(stream->handle)))
            stream->has_failed = true;
        return !stream->has_failed;
    }
    REQUIRE(run, client_bind(run->program->places[call->rank].device) &&
                     client_synchronize(stream->handle));
    return handle->is_destroyed ? !run->board->has_struck
                                : succeeded(run, call, await_comm(handle));
}

static weft_status await_request(struct unit_state *state)
{
    weft_status status = WEFT_IN_PROGRESS;
    double seconds = 1e-5;

    if (state->unit->manner == MANNER_WAIT)
        return weft_request_wait(&state->request);
    while (status == WEFT_IN_PROGRESS) {
        seconds += seconds / 8;
        if (state->unit->manner == MANNER_WAIT_FOR)
            status = weft_request_wait_for(&state->request, seconds);
        else if ((status = weft_request_test(&state->request)) == WEFT_IN_PROGRESS)
            weft_sleep(seconds < 1e-2 ? seconds : 1e-2);
    }
    return status;
}

/** Returns whether all its calls have succeeded. */
static bool await_unit(struct unit_state *state)
{
    bool is_good = state->has_started_well;

    if (state->request)
        return succeeded(state->run, state->calls[0], await_request(state)) && is_good;
    FOR_EACH_CALL(call, state)
        if (moves_data(call))
            is_good &= await_stream(state->run, call);
    return is_good;
}

static void check_unit(struct unit_state *state, bool is_good)
{
    if (state->endings++)
        fail(state->run, state->calls[0], "a callback has been called twice");
    FOR_EACH_CALL(call, state) {
        if (!has_buffers(call))
            continue;
        if (is_good)
            check_buffers(state->run, call, 0);
        else if (call->kind != CALL_STRAY)
            state->run->tally->failed++;
        release_buffers(state->run, call);
    }
}

static void run_in_background(struct unit_state *state);

static void end_in_background(struct unit_state *state, bool is_good)
{
    struct unit_state *follower = state->follower;

    check_unit(state, is_good);
    sem_post(&state->ended);
    if (follower)
        run_in_background(follower);
}

static void call_back(void *argument, weft_status status)
{
    struct unit_state *state = argument;
    const struct call *first = state->calls[0];

    if (first->kind == CALL_STRAY && status == WEFT_OK)
        fail(state->run, first, "a receive has succeeded without a send");
    end_in_background(state, first->kind != CALL_STRAY && succeeded(state->run, first, status) &&
                                 state->has_started_well);
}

static void run_in_background(struct unit_state *state)
{
    launch(state);
    if (state->request && state->unit->manner == MANNER_NOTIFY) {
        struct run *run = state->run;
        weft_request *request = state->request;
        state->request = NULL;
        REQUIRE(run, weft_request_notify(&request, call_back, state) == WEFT_OK);
    } else {
        end_in_background(state, await_unit(state));
    }
}

static void *be_thread(void *state)
{
    run_in_background(state);
    return NULL;
}

void start_unit(struct unit_state *state)
{
    if (state->unit->starter == BY_THREAD)
        REQUIRE(state->run, pthread_create(&state->thread, NULL, be_thread, state) == 0);
    else if (ends_on_driver(state->unit))
        launch(state);
    else
        run_in_background(state);
}

void finish_unit(struct unit_state *state)
{
    if (ends_on_driver(state->unit)) {
        check_unit(state, await_unit(state));
        return;
    }
    while (sem_wait(&state->ended) != 0)
        continue;
    if (state->unit->starter == BY_THREAD)
        pthread_join(state->thread, NULL);
}
