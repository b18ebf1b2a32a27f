/* The events that move data. */
#include <sys/param.h>

#include "programs/events.h"
#include "programs/reference.h"

#define KEPT_BYTES (64 << 20) /* of tagged messages, by a rank for all its peers */
#define FIRST_FRESH_TAG 1000
#define UNHEEDED_SIGNAL 255

static const struct communicator *comm_of(const struct generator *self, int comm)
{
    return &self->program->comms[comm];
}

static size_t pick_bytes(struct generator *self, int comm)
{
    struct dice *dice = &self->dice;

    if (chance(dice, 4))
        return 0;
    if (chance(dice, 12))
        return pick_size(dice, 3) << (comm_of(self, comm)->on_gpu ? 17 : 18) | pick_size(dice, 8);
    return pick_size(dice, 16);
}

static struct trial pick_data(struct generator *self, size_t bytes)
{
    weft_datatype type = pick(&self->dice, WEFT_NUM_TYPES);

    return (struct trial){ .type = type,
                           .count = howmany(bytes, weft_type_size(type)),
                           .seed = roll(&self->dice) };
}

/* Where a narrow float's sums are rounded depends on the hosts, so it gets only exact operators. */
static weft_red_op pick_op(struct dice *dice, weft_datatype type)
{
    if (!weft_type_is_float(type))
        return pick(dice, WEFT_LXOR + 1);
    if (weft_type_size(type) < sizeof(float))
        return chance(dice, 50) ? WEFT_MAX : WEFT_MIN;
    return pick(dice, NUMBER_MUL_SUM + 1);
}

void add_collective(struct generator *self, int comm)
{
    int size = comm_of(self, comm)->size;
    enum trial_kind kind = pick(&self->dice, TRIAL_KINDS);

    kind = kind == TRIAL_SEND_RECV ? TRIAL_ALL_REDUCE : kind;
    const struct trial_shape *shape = &trial_shapes[kind];
    size_t blocks = shape->sends_blocks || shape->receives_blocks ? size : 1;
    struct trial trial = pick_data(self, howmany(pick_bytes(self, comm), blocks));

    trial.kind = kind;
    trial.nranks = size;
    trial.op = shape->reduces ? pick_op(&self->dice, trial.type) : WEFT_SUM;
    trial.root = pick(&self->dice, size);
    trial.in_place = shape->works_in_place && chance(&self->dice, 30);
    self->event++;
    for (trial.rank = 0; trial.rank < size; trial.rank++)
        add_call(self, CALL_COLLECTIVE, comm, trial.rank)->trial = trial;
}

/** The two calls of a message. */
struct message {
    struct call *send, *recv;
};

static struct message add_pair(struct generator *self, int comm, int from, int to, size_t bytes)
{
    struct message message;

    if (chance(&self->dice, 50)) {
        message.send = add_call(self, CALL_SEND, comm, from);
        message.recv = add_call(self, CALL_RECV, comm, to);
    } else {
        message.recv = add_call(self, CALL_RECV, comm, to);
        message.send = add_call(self, CALL_SEND, comm, from);
    }
    message.send->trial = message.recv->trial = pick_data(self, bytes);
    message.send->peer = to;
    message.recv->peer = from;
    return message;
}

void add_message(struct generator *self, int comm)
{
    int from = pick(&self->dice, comm_of(self, comm)->size);
    int to = pick(&self->dice, comm_of(self, comm)->size);

    self->event++;
    add_pair(self, comm, from, to, pick_bytes(self, comm));
}

/* Each member sends to the one at some distance, and perhaps to a second. */
void add_exchange(struct generator *self, int comm)
{
    int size = comm_of(self, comm)->size;

    self->event++;
    for (int shifts = 1 + pick(&self->dice, 2); shifts; shifts--) {
        int shift = 1 + pick(&self->dice, size);
        for (int from = 0; from < size; from++)
            add_pair(self, comm, from, (from + shift) % size, pick_bytes(self, comm));
    }
}

/* Within a host, a few bytes fit a FIFO without their receive. Over a net, a send waits for it. */
void add_unreceived_message(struct generator *self, int comm)
{
    const struct communicator *members = comm_of(self, comm);
    const struct place *places = self->program->places;
    int from = pick(&self->dice, members->size);
    int to = pick(&self->dice, members->size);

    bool uses_net = places[members->ranks[from]].host != places[members->ranks[to]].host ||
                    (self->program->pins_fifos && !self->program->has_shm);
    if (!members->on_gpu || from == to || uses_net)
        return;
    self->event++;
    struct call *send = add_call(self, CALL_SEND, comm, from);
    send->trial = pick_data(self, pick_size(&self->dice, 6));
    send->peer = to;
    self->unreceived[comm] = (struct call){ .member = to, .peer = from, .trial = send->trial };
}

static int pick_other(struct generator *self, int comm, int member)
{
    int size = comm_of(self, comm)->size;

    return (member + 1 + pick(&self->dice, size - 1)) % size;
}

static uint64_t fresh_tag(const struct generator *self)
{
    return FIRST_FRESH_TAG + (uint64_t)self->event;
}

static bool takes_shorter(struct generator *self)
{
    return chance(&self->dice, 30) && has_feature(self->program, FEATURE_UP_TO);
}

static struct message add_tagged_pair(struct generator *self, int comm, int from, int to,
                                      size_t bytes, int percent_of_common_tags)
{
    static const uint64_t common[] = { 0, 1, 1ULL << 32, 1ULL << 32 | 1, UINT64_MAX };

    self->event++;
    struct message message = add_pair(self, comm, from, to, bytes);
    message.send->is_tagged = message.recv->is_tagged = true;
    message.send->tag = message.recv->tag = chance(&self->dice, percent_of_common_tags)
                                                ? common[pick(&self->dice, LENGTH(common))]
                                                : fresh_tag(self);
    size_t spare = pick_size(&self->dice, 12);
    if (takes_shorter(self))
        message.recv->room = message.recv->trial.count + spare;
    return message;
}

void add_tagged_message(struct generator *self, int comm)
{
    int from = pick(&self->dice, comm_of(self, comm)->size);
    int to = pick_other(self, comm, from);

    add_tagged_pair(self, comm, from, to, pick_bytes(self, comm), 60);
}

/*
 * Many messages between two ranks, one of which starts its calls in reverse. A flood has more data
 * than the receiver keeps for one sender.
 */
void add_train(struct generator *self, int comm)
{
    struct dice *dice = &self->dice;
    int size = comm_of(self, comm)->size;
    int from = pick(dice, size);
    int to = pick_other(self, comm, from);
    bool floods = !self->has_flooded && chance(dice, size > 4 ? 70 : 10);
    int count = floods ? 6 + pick(dice, 40) : 1 + (int)pick_size(dice, 8);
    bool reverses_sends = floods || chance(dice, 60);
    size_t flood_bytes = KEPT_BYTES / (size - 1) / count;

    self->has_flooded |= floods;
    for (int i = 0; i < count; i++) {
        size_t bytes = floods && chance(dice, 85) ? flood_bytes + pick(dice, 2 * flood_bytes)
                                                  : pick_size(dice, 12);
        struct message message = add_tagged_pair(self, comm, from, to, bytes, 10);
        (reverses_sends ? message.send : message.recv)->lead = 2 * i;
    }
}

/*
 * Several members send with one tag, and some or all of the receives take any of them. Such a
 * receive may end before an earlier sender's, so a driver that has both must start all at once.
 */
void add_fan_in(struct generator *self, int comm)
{
    struct program *program = self->program;
    int size = comm_of(self, comm)->size;
    int members[MOST_RANKS];

    for (int member = 0; member < size; member++)
        members[member] = member;
    shuffle(&self->dice, members, size);
    self->event++;
    int senders = 1 + pick(&self->dice, size - 1);
    int named = pick(&self->dice, senders);
    struct call model = { .trial = pick_data(self, pick_bytes(self, comm)),
                          .tag = fresh_tag(self),
                          .fan_in = program->ncalls };

    model.room = takes_shorter(self) ? model.trial.count + 1 : 0;
    for (int i = named + 1; i <= senders; i++)
        model.senders |= 1U << members[i];
    for (int i = 1; i <= senders; i++) {
        struct call *recv = add_call(self, CALL_RECV, comm, members[0]);
        struct call *send = add_call(self, CALL_SEND, comm, members[i]);
        send->trial = recv->trial = model.trial;
        send->trial.count = fan_in_count(&model, members[i]);
        send->is_tagged = recv->is_tagged = true;
        send->tag = recv->tag = model.tag;
        send->peer = members[0];
        recv->peer = i <= named ? members[i] : WEFT_ANY_PEER;
        recv->room = model.room;
        recv->fan_in = model.fan_in;
        recv->senders = model.senders;
        if (program->ndrivers == program->nranks)
            self->event++;
    }
}

void add_stray(struct generator *self, int comm)
{
    int member = pick(&self->dice, comm_of(self, comm)->size);

    self->event++;
    struct call *stray = add_call(self, CALL_STRAY, comm, member);
    stray->trial = pick_data(self, pick_size(&self->dice, 8));
    stray->is_tagged = true;
    stray->tag = fresh_tag(self);
    stray->peer = chance(&self->dice, 50) ? WEFT_ANY_PEER : pick_other(self, comm, member);
}

static void add_put(struct generator *self, int comm, struct volley *volley, bool is_heeded)
{
    struct put *put = &volley->puts[volley->count++];
    struct trial data = pick_data(self, 0);
    size_t size = weft_type_size(data.type);

    put->offset = chance(&self->dice, 50) ? 0 : pick(&self->dice, volley->bytes + 1);
    data.count = (volley->bytes - put->offset) / size;
    if (chance(&self->dice, 40))
        data.count = pick(&self->dice, data.count + 1);
    put->bytes = data.count * size;
    put->seed = data.seed;

    self->event++;
    struct call *call = add_call(self, CALL_PUT, comm, volley->from);
    call->trial = data;
    call->peer = volley->to;
    call->window = volley->window;
    call->offset = volley->offset + put->offset;
    call->signal = is_heeded ? volley->signal : UNHEEDED_SIGNAL;
    volley->signals += is_heeded;
}

static void add_wait_for(struct generator *self, int comm, int index)
{
    const struct volley *volley = &self->program->volleys[index];

    self->event++;
    self->is_awaited[index] = true;
    struct call *call = add_call(self, CALL_WAIT, comm, volley->to);
    call->peer = volley->from;
    call->window = volley->window;
    call->volley = index;
    call->signal = volley->signal;
}

/* A graph puts again while its last wait is being checked, so its puts must not overlap. */
void add_volley(struct generator *self, int comm)
{
    struct program *program = self->program;
    struct dice *dice = &self->dice;
    int window = pick_window(self, comm);

    if (window == NONE || program->nvolleys == MOST_VOLLEYS)
        return;
    int index = program->nvolleys++;
    struct volley *volley = &program->volleys[index];
    volley->window = window;
    volley->from = pick(dice, comm_of(self, comm)->size);
    volley->to = pick(dice, comm_of(self, comm)->size);
    volley->signal = self->is_in_graph ? 2 + index : pick(dice, 2);
    volley->offset = program->windows[window].bytes + pick(dice, 9);
    volley->bytes = pick_bytes(self, comm);
    program->windows[window].bytes = roundup(volley->offset + volley->bytes + 1, 256);

    bool ends_with_signal = chance(dice, 25);
    for (int left = self->is_in_graph ? 1 : 1 + pick(dice, PUTS_PER_VOLLEY); left; left--)
        add_put(self, comm, volley, chance(dice, 60) || (left == 1 && !ends_with_signal));
    if (ends_with_signal) {
        self->event++;
        struct call *call = add_call(self, CALL_SIGNAL, comm, volley->from);
        call->peer = volley->to;
        call->signal = volley->signal;
        volley->signals++;
    }
    if (self->is_in_graph)
        add_wait_for(self, comm, index);
}

bool add_wait(struct generator *self, int comm)
{
    const struct program *program = self->program;

    for (int i = 0; i < program->nvolleys; i++) {
        if (!self->is_awaited[i] && program->windows[program->volleys[i].window].comm == comm) {
            add_wait_for(self, comm, i);
            return true;
        }
    }
    return false;
}
