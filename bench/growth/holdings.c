/* The things that a rank can have many of, and a call that uses one. */
#include "growth/job.h"

#define SHORT_BYTES 64

static char *piece_of(const struct job *job, int rank, size_t index)
{
    return job->pieces[rank] + index * PIECE_BYTES;
}

static void all_reduce(const struct job *job, int rank, char *buffer, size_t bytes, weft_red_op op)
{
    weft_all_reduce(buffer, buffer, bytes / sizeof(float), WEFT_FLOAT32, op, job->comms[rank],
                    job->streams[rank]);
}

/* Receives that wait for their messages */

static void open_request(struct job *job, size_t index)
{
    for (int rank = 0; rank < RANKS; rank++) {
        weft_group_start();
        weft_recv_tagged(NULL, 0, WEFT_UINT8, !rank, index, NULL, job->comms[rank]);
        ok(weft_group_submit(&job->items[rank][index].request));
    }
}

static void close_request(struct job *job, size_t index)
{
    weft_group_start();
    for (int rank = 0; rank < RANKS; rank++)
        weft_send_tagged(NULL, 0, WEFT_UINT8, !rank, index, job->comms[rank]);
    ok(weft_group_end());
    for (int rank = 0; rank < RANKS; rank++)
        ok(weft_request_wait(&job->items[rank][index].request));
}

static void reduce_beside_requests(struct job *job, size_t index)
{
    weft_group_start();
    for (int rank = 0; rank < RANKS; rank++)
        all_reduce(job, rank, piece_of(job, rank, index), SHORT_BYTES, WEFT_SUM);
    ok(weft_group_end());
}

const struct holding requests = { open_request, close_request, reduce_beside_requests };

/* Operators */

static void open_operator(struct job *job, size_t index)
{
    float scalar = 0.5F;

    for (int rank = 0; rank < RANKS; rank++)
        ok(weft_red_op_create_pre_mul_sum(&job->items[rank][index].op, &scalar, WEFT_FLOAT32,
                                          WEFT_SCALAR_HOST_IMMEDIATE, job->comms[rank]));
}

static void close_operator(struct job *job, size_t index)
{
    for (int rank = 0; rank < RANKS; rank++)
        ok(weft_red_op_destroy(job->items[rank][index].op, job->comms[rank]));
}

static void reduce_by_operator(struct job *job, size_t index)
{
    weft_group_start();
    for (int rank = 0; rank < RANKS; rank++)
        all_reduce(job, rank, piece_of(job, rank, index), SHORT_BYTES, job->items[rank][index].op);
    ok(weft_group_end());
}

const struct holding operators = { open_operator, close_operator, reduce_by_operator };

/* Allocations */

static void allocate(struct job *job, size_t index)
{
    for (int rank = 0; rank < RANKS; rank++)
        ok(weft_mem_alloc_on((void **)&job->items[rank][index].memory, PIECE_BYTES,
                             job->on_gpu ? rank : WEFT_DEVICE_HOST));
}

static void release(struct job *job, size_t index)
{
    for (int rank = 0; rank < RANKS; rank++)
        ok(weft_mem_free(job->items[rank][index].memory));
}

static void reduce_in_allocation(struct job *job, size_t index)
{
    weft_group_start();
    for (int rank = 0; rank < RANKS; rank++)
        all_reduce(job, rank, job->items[rank][index].memory, PIECE_BYTES, WEFT_MAX);
    ok(weft_group_end());
}

const struct holding allocations = { allocate, release, reduce_in_allocation };

/* Registrations */

static void register_piece(struct job *job, size_t index)
{
    for (int rank = 0; rank < RANKS; rank++)
        ok(weft_comm_register(job->comms[rank], piece_of(job, rank, index), PIECE_BYTES,
                              &job->items[rank][index].registration));
}

static void deregister_piece(struct job *job, size_t index)
{
    for (int rank = 0; rank < RANKS; rank++)
        ok(weft_comm_deregister(job->comms[rank], job->items[rank][index].registration));
}

static void send_piece(struct job *job, size_t index)
{
    weft_group_start();
    weft_send(piece_of(job, 0, index), PIECE_BYTES, WEFT_UINT8, 1, job->comms[0], job->streams[0]);
    weft_recv(piece_of(job, 1, index), PIECE_BYTES, WEFT_UINT8, 0, job->comms[1], job->streams[1]);
    ok(weft_group_end());
}

const struct holding registrations = { register_piece, deregister_piece, send_piece };

/* Windows */

static void open_window(struct job *job, size_t index)
{
    weft_group_start();
    for (int rank = 0; rank < RANKS; rank++)
        weft_comm_window_register(job->comms[rank], piece_of(job, rank, index), PIECE_BYTES,
                                  &job->items[rank][index].window, 0);
    ok(weft_group_end());
}

static void close_window(struct job *job, size_t index)
{
    for (int rank = 0; rank < RANKS; rank++)
        ok(weft_comm_window_deregister(job->comms[rank], job->items[rank][index].window));
}

static void put_and_reduce(struct job *job, size_t index)
{
    weft_group_start();
    weft_put_signal(piece_of(job, 0, index), SHORT_BYTES, WEFT_UINT8, 1,
                    job->items[0][index].window, 0, 0, job->comms[0], job->streams[0]);
    weft_wait_signal(0, 0, 1, job->comms[1], job->streams[1]);
    for (int rank = 0; rank < RANKS; rank++)
        all_reduce(job, rank, piece_of(job, rank, index), PIECE_BYTES, WEFT_MAX);
    ok(weft_group_end());
}

const struct holding windows = { open_window, close_window, put_and_reduce };
