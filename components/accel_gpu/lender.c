/* Has the other ranks of the host map a buffer of this one's. See loan_notes.h. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/range_tree.h>

#include "accel_gpu/loan_notes.h"
#include "accel_gpu/seconds.h"
#include "accel_gpu/virtual.h"

#define ANSWER_SECONDS 2.0   /* and for each piece a hundredth more */
#define RESPITE_SECONDS 20.0 /* with no more loans, once a peer has not answered */
#define CHECK_SECONDS 0.2
#define FIRST_NUMBER (1U << 31) /* above those of windows */

struct loan {
    struct weft_window shown; /* first */
    struct weft_range_node range;
    struct loan *next_ending;
    struct loan *next, **link; /* among all that have users */
    uint64_t serial;
    int users;
    bool is_listed, is_virtual;
    int times_found_freed;
    struct gpu_pieces pieces; /* plain memory counts as one */
    uint64_t *buffer_ids;     /* of each; the driver gives none twice */
    bool *is_owed; /* by rank: it may have mapped some of it, and has not heard the end */
    struct weft_window_peer peers[];
};

struct contact {
    struct fd_channel_address address;
    uint64_t is_open;
};

struct gpu_lender {
    struct gpu *gpu;
    struct gpu_borrower *borrower;
    struct contact *contacts; /* by rank */
    bool can_lend;

    pthread_mutex_t lock;
    struct weft_range_node *loans;
    struct loan *first;
    struct loan *ending; /* whose borrowers' sockets were full */
    uint64_t serial;
    double resume_at, check_at;
};

/** Notes on their way, and the answers that are still to come. */
struct errand {
    struct gpu_lender *lender;
    struct loan *loan;
    struct loan_note note;
    struct fd_channel *answers;
    int awaited;
    double until;
};

static bool is_peer(const struct weft_layout *layout, int rank)
{
    return rank != layout->rank && layout->host_of[rank] == layout->host_of[layout->rank];
}

static struct errand begin_errand(struct gpu_lender *self, struct loan *loan,
                                  enum loan_note_kind kind, double seconds)
{
    struct errand errand = { .lender = self, .loan = loan, .until = gpu_seconds() + seconds };

    errand.note = (struct loan_note){ .kind = kind,
                                      .lender = self->gpu->layout->rank,
                                      .loan = loan->serial,
                                      .allocation.bytes = loan->pieces.whole.bytes };
    errand.note.wants_answer =
        seconds > 0 &&
        fd_channel_open(self->gpu->services, &errand.note.answer_to, &errand.answers) == WEFT_OK;
    return errand;
}

static weft_status send_note(const struct errand *errand, int rank, int fd)
{
    for (;; usleep(100)) {
        weft_status status = fd_channel_send_note(errand->lender->gpu->services,
                                                  &errand->lender->contacts[rank].address,
                                                  &errand->note, sizeof(errand->note), fd);
        if (status != WEFT_IN_PROGRESS || gpu_seconds() >= errand->until)
            return status;
    }
}

/* False if none has come in time. */
static bool take_answer(struct errand *errand, struct loan_answer *answer)
{
    int fd;

    while (fd_channel_take_note(errand->answers, answer, sizeof(*answer), &fd) != WEFT_OK) {
        if (gpu_seconds() >= errand->until || *errand->lender->gpu->abort_flag)
            return false;
        fd_channel_wait(errand->answers, 10);
    }
    errand->awaited--;
    return true;
}

/* Ending a loan */

static void free_loan(struct loan *loan)
{
    free(loan->pieces.items);
    free(loan->buffer_ids);
    free(loan->is_owed);
    free(loan);
}

/* A borrower that cannot be reached has gone. One whose socket is full is told later. */
static void end_loan(struct gpu_lender *self, struct loan *loan, double seconds)
{
    struct errand errand = begin_errand(self, loan, LOAN_END, seconds);
    struct loan_answer answer;
    bool is_owed = false;

    for (int rank = 0; rank < self->gpu->layout->nranks; rank++) {
        if (!loan->is_owed[rank])
            continue;
        weft_status status = send_note(&errand, rank, -1);
        errand.awaited += status == WEFT_OK && errand.answers;
        loan->is_owed[rank] = status != WEFT_OK && status != WEFT_REMOTE_ERROR;
        is_owed |= loan->is_owed[rank];
    }
    while (errand.awaited && take_answer(&errand, &answer))
        continue;
    fd_channel_close(errand.answers);
    if (!is_owed) {
        free_loan(loan);
        return;
    }
    pthread_mutex_lock(&self->lock);
    loan->next_ending = self->ending;
    self->ending = loan;
    pthread_mutex_unlock(&self->lock);
}

static void end_loans_again(struct gpu_lender *self)
{
    pthread_mutex_lock(&self->lock);
    struct loan *next = self->ending;
    self->ending = NULL;
    pthread_mutex_unlock(&self->lock);
    for (struct loan *loan; (loan = next);) {
        next = loan->next_ending;
        end_loan(self, loan, 0);
    }
}

/* With the lock. */
static void unlist(struct gpu_lender *self, struct loan *loan)
{
    if (loan->is_listed)
        weft_range_remove(&self->loans, &loan->range);
    loan->is_listed = false;
}

void gpu_recall(void *context, const struct weft_window *window, double seconds)
{
    struct gpu *gpu = context;
    struct gpu_lender *self = gpu->lender;
    struct loan *loan = (struct loan *)window;

    pthread_mutex_lock(&self->lock);
    bool is_last = --loan->users == 0;
    if (is_last) {
        unlist(self, loan);
        *loan->link = loan->next;
        if (loan->next)
            loan->next->link = loan->link;
    }
    pthread_mutex_unlock(&self->lock);
    /* This rank's kernel may have given up while a peer's still reads. That peer unmaps at its end.
     */
    if (is_last && __atomic_load_n(gpu->abort_flag, __ATOMIC_ACQUIRE))
        free_loan(loan);
    else if (is_last)
        end_loan(self, loan, seconds);
}

/* Making one */

static uint64_t buffer_id_of(const void *pointer)
{
    uint64_t id = 0; /* HIP fills only the low half */

    if (gpu_driver.pointer_attribute(&id, GPU_POINTER_BUFFER_ID, pointer) == 0)
        return id;
    gpu_vendor.forget_error();
    return UINT64_MAX;
}

bool gpu_loan_holds(void *context, const struct weft_window *window, const void *buffer,
                    size_t bytes)
{
    const struct loan *loan = (const struct loan *)window;
    const char *start = buffer;
    struct gpu_scope scope = gpu_enter(context);
    bool holds = !scope.error;

    for (size_t i = 0; i < loan->pieces.count && holds; i++) {
        const struct gpu_piece *piece = &loan->pieces.items[i];
        if (piece->base < start + bytes && start < piece->base + piece->bytes)
            holds = buffer_id_of(piece->base) == loan->buffer_ids[i];
    }
    gpu_leave(scope);
    return holds;
}

/* Leaves @p plain all zero if the memory is virtual. */
static bool describe(struct gpu *gpu, const void *buffer, size_t bytes, struct loan *loan,
                     struct weft_shared *plain)
{
    struct gpu_pieces *pieces = &loan->pieces;

    loan->is_virtual = gpu_find_pieces(gpu, buffer, bytes, pieces);
    if (!loan->is_virtual) {
        if (!gpu_share(gpu, buffer, bytes, plain) ||
            !(pieces->items = malloc(sizeof(*pieces->items))))
            return false;
        pieces->whole.base = (char *)buffer - ((uintptr_t)buffer - plain->address);
        pieces->whole.bytes = plain->bytes;
        pieces->items[pieces->count++] = pieces->whole;
    }
    loan->buffer_ids = calloc(pieces->count, sizeof(uint64_t));
    for (size_t i = 0; loan->buffer_ids && i < pieces->count; i++)
        if ((loan->buffer_ids[i] = buffer_id_of(pieces->items[i].base)) == UINT64_MAX)
            return false;
    return loan->buffer_ids != NULL;
}

static bool send_to_peers(struct errand *errand, int fd)
{
    const struct weft_layout *layout = errand->lender->gpu->layout;

    errand->awaited = 0;
    for (int rank = 0; rank < layout->nranks; rank++) {
        if (!is_peer(layout, rank))
            continue;
        if (send_note(errand, rank, fd) != WEFT_OK)
            return false;
        errand->loan->is_owed[rank] = true;
        errand->awaited++;
    }
    return true;
}

static bool send_pieces(struct errand *errand)
{
    const struct gpu_pieces *pieces = &errand->loan->pieces;
    bool is_sent = true;

    for (size_t i = 0; i < pieces->count && is_sent; i++) {
        int fd;
        if (gpu_export_piece(&pieces->items[i], &fd) != 0)
            return false;
        errand->note.piece_offset = (uint64_t)(pieces->items[i].base - pieces->whole.base);
        errand->note.piece_bytes = pieces->items[i].bytes;
        errand->until += ANSWER_SECONDS / 100;
        is_sent = send_to_peers(errand, fd);
        close(fd);
    }
    return is_sent;
}

static bool take_addresses(struct errand *errand)
{
    struct gpu_lender *self = errand->lender;
    struct loan_answer answer = { .address = 1 };

    while (errand->awaited && answer.address && take_answer(errand, &answer))
        errand->loan->peers[answer.borrower].there = answer.address;
    if (!answer.address) {
        self->gpu->services->log(WEFT_LOG_WARN,
                                 "rank %d cannot map a captured or registered buffer, so its data "
                                 "is staged; let the processes see each other's GPUs",
                                 answer.borrower);
    } else if (errand->awaited && !*self->gpu->abort_flag) {
        self->gpu->services->log(WEFT_LOG_WARN,
                                 "a rank of this host has not mapped a captured or registered "
                                 "buffer within %g s, so its data is staged",
                                 ANSWER_SECONDS);
        pthread_mutex_lock(&self->lock);
        self->resume_at = gpu_seconds() + RESPITE_SECONDS;
        pthread_mutex_unlock(&self->lock);
    }
    return answer.address && !errand->awaited;
}

static bool have_mapped(struct gpu_lender *self, struct loan *loan, const void *buffer,
                        size_t bytes)
{
    struct weft_shared plain = { 0 };

    if (!describe(self->gpu, buffer, bytes, loan, &plain))
        return false;
    struct errand errand =
        begin_errand(self, loan, plain.id ? LOAN_PLAIN : LOAN_PIECE, ANSWER_SECONDS);
    if (plain.id)
        errand.note.allocation = plain;
    bool is_mapped = errand.answers &&
                     (plain.id ? send_to_peers(&errand, -1) : send_pieces(&errand)) &&
                     take_addresses(&errand);
    fd_channel_close(errand.answers);
    return is_mapped;
}

static struct loan *make_loan(struct gpu_lender *self, const void *buffer, size_t bytes)
{
    const struct weft_layout *layout = self->gpu->layout;
    struct loan *loan = calloc(1, sizeof(*loan) + (size_t)layout->nranks * sizeof(*loan->peers));

    if (!loan || !(loan->is_owed = calloc((size_t)layout->nranks, sizeof(bool)))) {
        free(loan);
        return NULL;
    }
    pthread_mutex_lock(&self->lock);
    loan->serial = self->serial++;
    bool is_resting = gpu_seconds() < self->resume_at;
    pthread_mutex_unlock(&self->lock);

    struct gpu_scope scope = gpu_enter(self->gpu);
    bool is_mapped = !scope.error && !is_resting && have_mapped(self, loan, buffer, bytes);
    gpu_vendor.forget_error();
    gpu_leave(scope);
    if (!is_mapped) {
        end_loan(self, loan, 0);
        return NULL;
    }
    loan->shown = (struct weft_window){ .number = FIRST_NUMBER | (uint32_t)loan->serial,
                                        .buffer = loan->pieces.whole.base,
                                        .bytes = loan->pieces.whole.bytes,
                                        .peers = loan->peers };
    loan->peers[layout->rank].there = (uintptr_t)loan->shown.buffer;
    loan->users = 1;
    loan->is_listed = true;
    pthread_mutex_lock(&self->lock);
    weft_range_add(&self->loans, &loan->range, loan->shown.buffer, loan->shown.bytes);
    loan->link = &self->first;
    loan->next = self->first;
    if (loan->next)
        loan->next->link = &loan->next;
    self->first = loan;
    pthread_mutex_unlock(&self->lock);
    return loan;
}

/* A loan may outlast its memory, as when a graph is kept after its buffers are freed. */
static struct loan *join_loan(struct gpu_lender *self, const void *buffer, size_t bytes)
{
    for (;;) {
        pthread_mutex_lock(&self->lock);
        char *range = (char *)weft_range_covering(self->loans, buffer, bytes);
        struct loan *loan = range ? (struct loan *)(range - offsetof(struct loan, range)) : NULL;
        if (loan)
            loan->users++;
        pthread_mutex_unlock(&self->lock);
        if (!loan || gpu_loan_holds(self->gpu, &loan->shown, buffer, bytes))
            return loan;
        pthread_mutex_lock(&self->lock);
        unlist(self, loan);
        pthread_mutex_unlock(&self->lock);
        gpu_recall(self->gpu, &loan->shown, 0);
    }
}

static bool stays_mapped(const struct gpu *gpu, struct gpu_piece piece)
{
    bool peers_reach;

    return gpu_is_own_virtual(piece.base, &peers_reach) ||
           (gpu_vendor.stays_mapped &&
            gpu_vendor.stays_mapped(gpu_library(), gpu->device, piece.base, piece.bytes));
}

/* The application may put new memory at those addresses, and no replay could tell the peers. */
static bool may_be_remapped(struct gpu *gpu, const void *buffer)
{
    struct gpu_scope scope = gpu_enter(gpu);
    struct gpu_pieces pieces = { 0 };
    bool may = scope.error ||
               (gpu_find_pieces(gpu, buffer, 1, &pieces) && !stays_mapped(gpu, pieces.whole));

    free(pieces.items);
    gpu_leave(scope);
    return may;
}

const struct weft_window *gpu_lend(void *context, const void *buffer, size_t bytes,
                                   bool is_for_graph)
{
    struct gpu *gpu = context;
    struct gpu_lender *self = gpu->lender;

    if (!self || !self->can_lend ||
        !(is_for_graph ? gpu->config->map_captured : gpu->config->map_registered))
        return NULL;
    if (is_for_graph && !gpu->config->map_captured_virtual && may_be_remapped(gpu, buffer))
        return NULL;
    struct loan *loan = join_loan(self, buffer, bytes);
    if (!loan)
        loan = make_loan(self, buffer, bytes);
    return loan ? &loan->shown : NULL;
}

/* Memory that is freed while it is on loan */

static bool is_all_freed(const struct loan *loan)
{
    for (size_t i = 0; i < loan->pieces.count; i++)
        if (buffer_id_of(loan->pieces.items[i].base) == loan->buffer_ids[i])
            return false;
    return true;
}

/* The peers' mappings would keep it allocated, and would serve a graph with what it last held. */
static void check_loan(struct gpu_lender *self, struct loan *loan)
{
    struct gpu_scope scope = gpu_enter(self->gpu);
    bool is_freed = !scope.error && is_all_freed(loan);

    gpu_leave(scope);
    loan->times_found_freed += is_freed;
    struct errand errand = begin_errand(self, loan, LOAN_EMPTY, 0);
    for (int rank = 0; is_freed && rank < self->gpu->layout->nranks; rank++)
        if (loan->is_owed[rank])
            send_note(&errand, rank, -1);
    /* By the second time, a graph that was destroyed just before has been heard of. */
    if (loan->times_found_freed == 2 && loan->is_virtual)
        self->gpu->services->log(
            WEFT_LOG_WARN, "a buffer has been unmapped while a graph or a registration has it; "
                           "to replay that graph on new memory, set NCCL_GRAPH_REGISTER=0");
}

/* Each loan is held meanwhile, so that the driver is not called with the lock. */
static void check_loans(struct gpu_lender *self)
{
    for (struct loan *loan = NULL, *next;; loan = next) {
        pthread_mutex_lock(&self->lock);
        next = loan ? loan->next : self->first;
        if (next)
            next->users++;
        pthread_mutex_unlock(&self->lock);
        if (loan)
            gpu_recall(self->gpu, &loan->shown, 0);
        if (!next)
            return;
        if (next->times_found_freed < 2)
            check_loan(self, next);
    }
}

static void tend(void *argument)
{
    struct gpu_lender *self = argument;

    if (gpu_seconds() < self->check_at)
        return;
    end_loans_again(self);
    check_loans(self);
    self->check_at = gpu_seconds() + CHECK_SECONDS;
}

/* Opening and closing */

weft_status gpu_open_loans(void *context, struct weft_team *team)
{
    struct gpu *gpu = context;
    const struct weft_layout *layout = team->layout;
    struct gpu_lender *self = calloc(1, sizeof(*self));
    struct contact own = { 0 };

    if (!self || !(self->contacts = calloc((size_t)layout->nranks, sizeof(own)))) {
        free(self);
        return gpu->services->fail(WEFT_SYSTEM_ERROR, ENOMEM, "cannot list the other ranks");
    }
    self->gpu = gpu;
    pthread_mutex_init(&self->lock, NULL);
    gpu->lender = self;
    if (gpu->config->map_captured || gpu->config->map_registered)
        self->borrower = gpu_borrower_start(gpu, &own.address, tend, self);
    own.is_open = self->borrower != NULL;

    weft_status status = team->all_gather(team, &own, self->contacts, sizeof(own));
    self->can_lend = status == WEFT_OK && own.is_open;
    for (int rank = 0; rank < layout->nranks; rank++)
        self->can_lend &= !is_peer(layout, rank) || self->contacts[rank].is_open;
    return status;
}

void gpu_close_loans(void *context)
{
    struct gpu *gpu = context;
    struct gpu_lender *self = gpu->lender;

    if (!self)
        return;
    gpu_borrower_stop(self->borrower);
    for (struct loan *loan; (loan = self->ending); free_loan(loan))
        self->ending = loan->next_ending;
    free(self->contacts);
    free(self);
    gpu->lender = NULL;
}
