/*
 * Four workers fit a line by gradient descent. One is killed on the way. The others go on without
 * it, and later take in a replacement and hand it the model.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/elastic.h>

#define WORKERS 4
#define SAMPLES 120
#define STEPS 600
#define GROW_EVERY 200 /* steps */

struct state {
    int step;
    double slope, offset;
};

struct invitation {
    weft_unique_id id;
    int rank;
};

static int invitations[2]; /* a pipe, in place of a scheduler's store */
static weft_comm *comm;
static int rank, nranks;

static void require(weft_status status)
{
    if (status != WEFT_OK)
        exit(EXIT_FAILURE); /* Weft has logged why */
}

/* A failed collective may have ended well on some ranks, so all take the most advanced state. */
static weft_status move_to(weft_comm *next, struct state *state)
{
    weft_comm_abort(comm);
    comm = next;
    weft_comm_user_rank(comm, &rank);
    weft_comm_count(comm, &nranks);

    int best = state->step * WORKERS + rank;
    struct state copy = *state;
    weft_status status = weft_all_reduce(&best, &best, 1, WEFT_INT32, WEFT_MAX, comm, NULL);
    if (status == WEFT_OK)
        status = weft_broadcast(&copy, &copy, sizeof(copy), WEFT_UINT8, best % WORKERS, comm, NULL);
    if (status == WEFT_OK)
        *state = copy;
    if (status == WEFT_OK && rank == 0)
        printf("step %d: going on with %d workers\n", state->step, nranks);
    return status;
}

static weft_status shrink(struct state *state)
{
    weft_comm *rest;

    require(weft_comm_shrink_to_survivors(comm, &rest, NULL, NULL));
    return move_to(rest, state);
}

static weft_status grow(struct state *state)
{
    struct invitation invitation = { .rank = nranks };
    weft_comm *grown;

    if (rank == 0) {
        require(weft_comm_get_unique_id(comm, &invitation.id));
        if (write(invitations[1], &invitation, sizeof(invitation)) < 0)
            exit(EXIT_FAILURE);
    }
    weft_status status =
        weft_comm_grow(comm, nranks + 1, rank == 0 ? &invitation.id : NULL, -1, &grown, NULL);
    return status == WEFT_OK ? move_to(grown, state) : status;
}

static weft_status take_step(struct state *state)
{
    double gradient[2] = { 0, 0 };

    for (int sample = rank; sample < SAMPLES; sample += nranks) {
        double x = (double)sample / SAMPLES;
        double error = state->slope * x + state->offset - (3 * x + 2);
        gradient[0] += error * x / SAMPLES;
        gradient[1] += error / SAMPLES;
    }
    weft_status status = weft_all_reduce(gradient, gradient, 2, WEFT_FLOAT64, WEFT_SUM, comm, NULL);
    if (status == WEFT_OK)
        *state = (struct state){ state->step + 1, state->slope - gradient[0],
                                 state->offset - gradient[1] };
    return status;
}

static void train(weft_comm *first)
{
    struct state state = { 0 };

    for (weft_status status = move_to(first, &state); status != WEFT_OK || state.step < STEPS;) {
        if (rank == 2 && nranks == WORKERS && state.step == 100)
            raise(SIGKILL);
        if (status != WEFT_OK)
            status = shrink(&state);
        else if (nranks < WORKERS && state.step % GROW_EVERY == 0)
            status = grow(&state);
        else
            status = take_step(&state);
    }
    if (rank == nranks - 1)
        printf("step %d: the replacement has y = %.3f x + %.3f\n", state.step, state.slope,
               state.offset);
    exit(weft_comm_destroy(comm) != WEFT_OK);
}

int main(void)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    struct invitation invitation;
    weft_comm *first;
    int failures = 0;

    config.device = WEFT_DEVICE_HOST;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (pipe(invitations) != 0)
        return EXIT_FAILURE;
    require(weft_get_unique_id(&invitation.id));
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork() != 0)
            continue;
        require(weft_comm_init_rank_config(&first, WORKERS, invitation.id, worker, &config));
        train(first);
    }
    for (int status; wait(&status) > 0;) {
        failures += WIFEXITED(status) && WEXITSTATUS(status) != 0;
        if (!WIFSIGNALED(status) || fork() != 0)
            continue;
        close(invitations[1]);
        if (read(invitations[0], &invitation, sizeof(invitation)) != sizeof(invitation))
            return EXIT_FAILURE;
        require(weft_comm_grow(NULL, invitation.rank + 1, &invitation.id, invitation.rank, &first,
                               &config));
        train(first);
    }
    return failures != 0;
}
