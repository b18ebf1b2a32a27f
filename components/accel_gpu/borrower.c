/*
 * The thread that maps what peers lend. It is not the proxy, because a call of the driver may wait
 * for a kernel that waits for the proxy. Unmapping may wait for a kernel that waits for a lender,
 * so a second thread does that, and lasts only as long as there is some to do.
 */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "accel_gpu/loan_notes.h"
#include "accel_gpu/virtual.h"

struct borrowed {
    struct borrowed *next;
    int32_t lender;
    uint64_t loan;
    bool is_virtual;
    struct gpu_piece whole; /* its base is NULL if there is nothing to give back */
    struct gpu_mapped mapped;
    struct loan_note ended_by;
};

struct gpu_borrower {
    struct gpu *gpu;
    struct fd_channel *channel;
    pthread_t thread;
    _Atomic bool is_stopping;
    struct borrowed *first; /* the latest */
    void (*tend)(void *argument);
    void *argument;

    pthread_t returner;
    bool has_returner; /* to join */
    pthread_mutex_t lock;
    struct borrowed *returns, *last_return;
    bool is_returning;
};

static struct borrowed **find(struct gpu_borrower *self, const struct loan_note *note)
{
    struct borrowed **at = &self->first;

    while (*at && ((*at)->lender != note->lender || (*at)->loan != note->loan))
        at = &(*at)->next;
    return at;
}

static struct borrowed *add(struct gpu_borrower *self, const struct loan_note *note)
{
    struct borrowed *made = malloc(sizeof(*made));

    if (made) {
        *made = (struct borrowed){ .next = self->first,
                                   .lender = note->lender,
                                   .loan = note->loan,
                                   .is_virtual = note->kind == LOAN_PIECE,
                                   .whole.bytes = note->allocation.bytes };
        self->first = made;
    }
    return made;
}

static void answer(const struct gpu_borrower *self, const struct loan_note *note, uint64_t address)
{
    struct loan_answer answer = { .borrower = self->gpu->layout->rank, .address = address };

    if (note->wants_answer)
        fd_channel_send_note(self->gpu->services, &note->answer_to, &answer, sizeof(answer), -1);
}

/* The application's signals are not for these threads. */
static bool start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started)
        pthread_setname_np(*thread, name);
    return has_started;
}

/* Unmapping */

static void give_back(struct gpu *gpu, struct borrowed *borrowed, bool keeps_addresses)
{
    if (borrowed->whole.base && borrowed->is_virtual) {
        struct gpu_scope scope = gpu_enter(gpu);
        gpu_unmap_pieces(&borrowed->mapped);
        if (!keeps_addresses)
            gpu_driver.free_addresses(borrowed->whole.base, borrowed->whole.bytes);
        gpu_leave(scope);
    } else if (borrowed->whole.base) {
        gpu_unmap(gpu, borrowed->whole.base, borrowed->whole.bytes);
    }
}

/* Until none is left. */
static void *run_returns(void *argument)
{
    struct gpu_borrower *self = argument;

    for (;;) {
        pthread_mutex_lock(&self->lock);
        struct borrowed *next = self->returns;
        self->returns = next ? next->next : NULL;
        self->is_returning = next != NULL;
        pthread_mutex_unlock(&self->lock);
        if (!next)
            return NULL;
        give_back(self->gpu, next, next->ended_by.kind == LOAN_EMPTY);
        answer(self, &next->ended_by, 0);
        free(next);
    }
}

static void join_returner(struct gpu_borrower *self)
{
    if (self->has_returner)
        pthread_join(self->returner, NULL);
    self->has_returner = false;
}

static void add_return(struct gpu_borrower *self, struct borrowed *borrowed)
{
    borrowed->next = NULL;
    pthread_mutex_lock(&self->lock);
    *(self->returns ? &self->last_return->next : &self->returns) = borrowed;
    self->last_return = borrowed;
    bool is_seen_to = self->is_returning;
    self->is_returning = true;
    pthread_mutex_unlock(&self->lock);
    if (is_seen_to)
        return;
    join_returner(self);
    self->has_returner = start_thread(&self->returner, "weft-unmap", run_returns, self);
    if (!self->has_returner)
        run_returns(self);
}

static void end_borrowing(struct gpu_borrower *self, const struct loan_note *note)
{
    struct borrowed **at = find(self, note);
    struct borrowed *ended = *at;

    if (!ended) {
        answer(self, note, 0);
        return;
    }
    *at = ended->next;
    ended->ended_by = *note;
    if (note->kind == LOAN_EMPTY && ended->is_virtual) {
        struct borrowed *addresses = add(self, note);
        if (addresses) {
            addresses->is_virtual = true;
            addresses->whole = ended->whole;
        }
    }
    add_return(self, ended);
}

/* Mapping */

static bool map_piece(struct gpu *gpu, struct borrowed *borrowed, const struct loan_note *note,
                      int fd)
{
    struct gpu_piece *whole = &borrowed->whole;
    struct gpu_scope scope = gpu_enter(gpu);
    size_t grain = scope.error ? 0 : gpu_grain(gpu);

    if (grain && !whole->base &&
        gpu_driver.reserve_addresses((void **)&whole->base, whole->bytes, grain, NULL, 0) != 0)
        whole->base = NULL;
    bool is_mapped =
        grain && whole->base &&
        gpu_import_piece(gpu, fd,
                         (struct gpu_piece){ whole->base + note->piece_offset, note->piece_bytes },
                         &borrowed->mapped) == 0;
    gpu_leave(scope);
    return is_mapped;
}

/* Returns whether the loan is settled, and then *address says how. */
static bool borrow(struct gpu_borrower *self, const struct loan_note *note, int fd,
                   uint64_t *address)
{
    const int *process_of = self->gpu->layout->process_of;

    if (note->kind == LOAN_PLAIN &&
        process_of[note->lender] == process_of[self->gpu->layout->rank]) {
        *address = note->allocation.address;
        return true;
    }
    struct borrowed *borrowed = note->piece_offset ? *find(self, note) : add(self, note);
    if (!borrowed)
        return true;
    if (note->kind == LOAN_PLAIN)
        gpu_map(self->gpu, note->lender, &note->allocation, (void **)&borrowed->whole.base);
    else if (!map_piece(self->gpu, borrowed, note, fd))
        return true;
    else if (borrowed->mapped.bytes < borrowed->whole.bytes)
        return false;
    *address = (uintptr_t)borrowed->whole.base;
    return true;
}

static void obey(struct gpu_borrower *self, const struct loan_note *note, int fd)
{
    uint64_t address = 0;

    if (note->kind == LOAN_END || note->kind == LOAN_EMPTY)
        end_borrowing(self, note);
    else if (borrow(self, note, fd, &address))
        answer(self, note, address);
    if (fd >= 0)
        close(fd);
}

static void *serve(void *argument)
{
    struct gpu_borrower *self = argument;

    while (!self->is_stopping) {
        struct loan_note note;
        int fd;

        weft_status status = fd_channel_take_note(self->channel, &note, sizeof(note), &fd);
        if (status == WEFT_OK)
            obey(self, &note, fd);
        else if (status == WEFT_IN_PROGRESS)
            fd_channel_wait(self->channel, 250);
        else
            usleep(10000); /* until the process has descriptors again */
        self->tend(self->argument);
    }
    return NULL;
}

struct gpu_borrower *gpu_borrower_start(struct gpu *gpu, struct fd_channel_address *address,
                                        void (*tend)(void *argument), void *argument)
{
    struct gpu_borrower *self = malloc(sizeof(*self));

    if (!self)
        return NULL;
    *self = (struct gpu_borrower){ .gpu = gpu, .tend = tend, .argument = argument };
    pthread_mutex_init(&self->lock, NULL);
    if (fd_channel_open(gpu->services, address, &self->channel) == WEFT_OK &&
        start_thread(&self->thread, "weft-borrow", serve, self))
        return self;
    fd_channel_close(self->channel);
    free(self);
    return NULL;
}

void gpu_borrower_stop(struct gpu_borrower *self)
{
    if (!self)
        return;
    self->is_stopping = true;
    fd_channel_interrupt(self->channel);
    pthread_join(self->thread, NULL);
    fd_channel_close(self->channel);
    join_returner(self);
    for (struct borrowed *each; (each = self->first); free(each)) {
        self->first = each->next;
        give_back(self->gpu, each, false);
    }
    free(self);
}
