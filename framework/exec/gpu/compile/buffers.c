#include "exec/gpu/compile/buffers.h"

#include <sys/param.h>

#include "memory/memory.h"

/* Many blocks mostly lie in few allocations. For only two, the extra question does not pay. */
static weft_status examine(const struct weft_task *task, struct weft_known_allocations *known,
                           const char *what, const void *data, size_t bytes, unsigned *reach)
{
    const struct weft_accel *accel = &task->comm->accel;
    void *context = task->comm->accel.context;

    if (!bytes)
        return WEFT_OK;
    for (size_t i = 0; i < WEFT_KNOWN_ALLOCATIONS; i++) {
        size_t offset = (uintptr_t)data - (uintptr_t)known->items[i].base;
        if (offset < known->items[i].bytes && bytes <= known->items[i].bytes - offset) {
            *reach = known->items[i].reach;
            return WEFT_OK;
        }
    }
    weft_status status = accel->memory->examine(context, data, bytes, reach);
    if (status != WEFT_OK)
        return weft_while(status, "rank %d cannot use its %s", task->comm->layout.rank, what);

    size_t next = known->examined++ % WEFT_KNOWN_ALLOCATIONS;
    known->items[next].reach = *reach;
    if (!known->is_for_many || !(*reach & WEFT_BUFFER_ON_DEVICE) || !accel->memory->allocation_of ||
        !accel->memory->allocation_of(context, data, &known->items[next].base,
                                      &known->items[next].bytes))
        known->items[next].bytes = 0;
    return WEFT_OK;
}

static weft_status examine_buffer(struct weft_task *task, struct weft_known_allocations *known,
                                  bool is_input)
{
    const struct weft_layout *layout = &task->comm->layout;
    uint8_t *reach = is_input ? &task->call.send_reach : &task->call.recv_reach;
    int spans = weft_call_spans(&task->call, layout);
    weft_status status = WEFT_OK;

    *reach = UINT8_MAX;
    known->is_for_many |= spans > 1;
    for (int i = 0; i < spans && status == WEFT_OK; i++) {
        struct weft_span span = weft_call_span(&task->call, layout, is_input, i);
        unsigned each = spans > 1 && !span.bytes ? ~0U : 0;
        status = examine(task, known, is_input ? "send buffer" : "receive buffer", span.data,
                         span.bytes, &each);
        *reach &= (uint8_t)each;
    }
    return status;
}

/* From the buffer's start to the end of the last byte that the call uses. */
static size_t extent_of(const struct weft_task *task, bool is_input)
{
    const struct weft_layout *layout = &task->comm->layout;
    uintptr_t start = (uintptr_t)(is_input ? task->call.send : task->call.recv);
    size_t bytes = 0;

    for (int i = 0; i < weft_call_spans(&task->call, layout); i++) {
        struct weft_span span = weft_call_span(&task->call, layout, is_input, i);
        if (span.bytes)
            bytes = MAX(bytes, (uintptr_t)span.data - start + span.bytes);
    }
    return bytes;
}

/* Without @p graph, only a registered buffer is on loan. Peers never use a receive's buffer. */
static void find_loans(struct weft_task *task, struct weft_graph *graph)
{
    struct weft_call *call = &task->call;
    bool is_collective = weft_call_is_collective(call);

    if (!call->window && call->send_reach & WEFT_BUFFER_ON_DEVICE &&
        (is_collective || call->op_class == WEFT_CLASS_SEND))
        call->window = weft_loan_for(task->comm, graph, call->send, extent_of(task, true));
    if (!call->recv_window && call->recv_reach & WEFT_BUFFER_ON_DEVICE && is_collective)
        call->recv_window = weft_loan_for(task->comm, graph, call->recv, extent_of(task, false));
}

/* A graph may outlast a registration, so it holds its loans itself. */
void weft_lend_to_graph(struct weft_task *task, struct weft_graph *graph)
{
    task->call.window = weft_window_at(task->comm, task->call.send);
    task->call.recv_window = weft_window_at(task->comm, task->call.recv);
    find_loans(task, graph);
}

weft_status weft_examine_buffers(struct weft_task *task, struct weft_known_allocations *known)
{
    struct weft_call *call = &task->call;
    unsigned reach;

    call->window = weft_window_at(task->comm, call->send);
    call->recv_window = weft_window_at(task->comm, call->recv);
    weft_status status = examine_buffer(task, known, true);
    if (status == WEFT_OK)
        status = examine_buffer(task, known, false);
    if (status == WEFT_OK && weft_call_is_collective(call) && call->scalar_at)
        status = examine(task, known, "operator's scalar", call->scalar_at,
                         weft_type_size(call->type), &reach);
    if (status == WEFT_OK && task->comm->memory->loans.has_had_registered)
        find_loans(task, NULL);
    return status;
}

struct weft_exposure weft_exposure_of(const struct weft_task *task, const struct weft_fifos *fifos,
                                      bool is_input)
{
    const struct weft_call *call = &task->call;
    const struct weft_window *window = is_input ? call->window : call->recv_window;
    const void *data = is_input ? call->send : call->recv;
    size_t bytes = extent_of(task, is_input);

    if (window && bytes > window->bytes - ((uintptr_t)data - (uintptr_t)window->buffer))
        window = NULL;
    return (struct weft_exposure){
        .window = window,
        .to_process = (is_input ? call->send_reach : call->recv_reach) & WEFT_BUFFER_PEERS_REACH &&
                      !task->comm->runtime->core.always_stage,
        .to_net = { !is_input && weft_nics_reach(task->comm, fifos->net_memory[false], data, bytes),
                    weft_nics_reach(task->comm, fifos->net_memory[true], data, bytes) },
    };
}

bool weft_is_exposed(const struct weft_comm *comm, const struct weft_fifos *fifos,
                     const struct weft_exposure *exposure, int peer, bool sends, uint64_t *shift)
{
    enum weft_path path = fifos->peers[peer].path;

    *shift = 0;
    if (path != WEFT_PATH_PEER || !sends)
        return path == WEFT_PATH_NET && exposure->to_net[sends];
    if (exposure->window)
        *shift = exposure->window->peers[peer].there - (uintptr_t)exposure->window->buffer;
    return exposure->window ||
           (exposure->to_process && comm->process_of[peer] == comm->process_of[comm->layout.rank]);
}
