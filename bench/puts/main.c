/*
 * Times a stream of puts against a stream of sends, and the round trip of each, between two ranks
 * that are started as torchrun would start them. The kinds take turns, and the data is checked.
 */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/one_sided.h>

#include "gpu/client.h"
#include "gpu/timing.h"

#define MOST_IN_A_GROUP 64
#define GROUP_BYTES ((size_t)4 << 20)
#define MOST_TRIALS 99
#define NAP_US 1000

enum kind {
    SENDS,
    PUTS,
    PUTS_TO_BUSY, /* the target makes no call until all has come */
    KINDS
};

enum shape {
    ONE_BY_ONE,
    GROUPED,
    ROUND_TRIP,
    SHAPES
};

/** So many rounds of `depth` messages, which lie side by side. */
struct cell {
    enum shape shape;
    size_t bytes, depth, rounds;
};

static struct {
    const char *gpu, *shapes;
    size_t least, most, factor;
    int trials;
    double trial_us;
    bool is_unregistered;
} options = {
    .shapes = "ogr", .least = 4096, .most = 64 << 20, .factor = 4, .trials = 7, .trial_us = 60000
};

/* The window has the inbox, then the outbox, then a mark that says which trial has ended. */
static weft_comm *comm;
static weft_window *window;
static weft_stream stream;
static int rank;
static size_t box_bytes;
static char *inbox, *outbox, *mark, *mirror;

static void succeed(weft_status status)
{
    if (status != WEFT_OK)
        need(false, weft_get_last_error(comm));
}

static void synchronize(void)
{
    weft_status error = WEFT_OK;

    need(!options.gpu || client_synchronize(stream), "a stream");
    succeed(weft_comm_get_async_error(comm, &error));
    succeed(error);
}

static void copy(void *to, const void *from, size_t bytes)
{
    if (options.gpu)
        need(client_copy(to, from, bytes, stream) && client_synchronize(stream), "a copy");
    else
        memcpy(to, from, bytes);
}

static void give(enum kind kind, const char *from, size_t offset, size_t bytes)
{
    succeed(kind == SENDS ? weft_send(from, bytes, WEFT_UINT8, 1 - rank, comm, stream)
                          : weft_put_signal(from, bytes, WEFT_UINT8, 1 - rank, window, offset, 0,
                                            comm, stream));
}

static void take(enum kind kind, size_t offset, size_t bytes)
{
    succeed(kind == SENDS ? weft_recv(inbox + offset, bytes, WEFT_UINT8, 1 - rank, comm, stream)
                          : weft_wait_signal(1 - rank, 0, 1, comm, stream));
}

static void make_trips(const struct cell *cell, enum kind kind)
{
    for (size_t leg = 0; leg < 2 * cell->rounds; leg++) {
        if ((int)(leg % 2) == rank)
            give(kind, rank ? inbox : outbox, 0, cell->bytes);
        else
            take(kind, 0, cell->bytes);
    }
}

static void make_round(const struct cell *cell, enum kind kind)
{
    if (cell->shape == GROUPED)
        succeed(weft_group_start());
    for (size_t at = 0; at < cell->depth * cell->bytes; at += cell->bytes) {
        if (rank == 0)
            give(kind, outbox + at, at, cell->bytes);
        else
            take(kind, at, cell->bytes);
    }
    if (cell->shape == GROUPED)
        succeed(weft_group_end());
}

/* Sleeping stands for work on another core. */
static void stay_away_until_marked(char stamp)
{
    do {
        usleep(NAP_US);
        copy(mirror, mark, 1);
    } while (*mirror != stamp);
}

/* The target's answer ends it, so what the nets still hold is timed too. */
static void make_stream(const struct cell *cell, enum kind kind, char stamp)
{
    for (size_t i = 0; i < cell->rounds && (rank == 0 || kind == SENDS); i++)
        make_round(cell, kind);
    if (kind == PUTS_TO_BUSY && rank == 0)
        give(kind, outbox, 2 * box_bytes, 1);
    if (kind == PUTS_TO_BUSY && rank == 1)
        stay_away_until_marked(stamp);
    if (kind != SENDS && rank == 1)
        succeed(weft_wait_signal(0, 0, cell->rounds * cell->depth + (kind == PUTS_TO_BUSY), comm,
                                 stream));
    if (rank == 1)
        give(kind, outbox, 0, 1);
    else
        take(kind, 0, 1);
}

/* Rank 0's microseconds, on both ranks. */
static double time_trial(const struct cell *cell, enum kind kind)
{
    static unsigned serial;
    char stamp = (char)(1 + serial++ % 127);
    size_t span = cell->depth * cell->bytes;
    double took;

    memset(mirror, rank ? 0 : stamp, span);
    copy(rank ? inbox : outbox, mirror, span);
    if (rank == 1)
        copy(mark, mirror, 1);
    succeed(weft_barrier(comm, stream));
    synchronize();
    double start = now_us();
    if (cell->shape == ROUND_TRIP)
        make_trips(cell, kind);
    else
        make_stream(cell, kind, stamp);
    synchronize();
    took = now_us() - start;
    if (rank == (cell->shape != ROUND_TRIP)) {
        copy(mirror, inbox, span);
        need(*mirror == stamp && memcmp(mirror, mirror + 1, span - 1) == 0,
             "the check of the data");
    }
    memcpy(mirror, &took, sizeof(took));
    copy(outbox, mirror, sizeof(took));
    succeed(weft_broadcast(outbox, outbox, 1, WEFT_FLOAT64, 0, comm, stream));
    copy(mirror, outbox, sizeof(took));
    memcpy(&took, mirror, sizeof(took));
    return took;
}

static void choose_rounds(struct cell *cell)
{
    double took = time_trial(cell, SENDS);

    while (took < options.trial_us / 4) {
        cell->rounds *= 4;
        took = time_trial(cell, SENDS);
    }
    cell->rounds = MAX(1, (size_t)((double)cell->rounds * options.trial_us / took));
}

static void measure(enum shape shape, size_t bytes)
{
    struct cell cell = { .shape = shape, .bytes = bytes, .depth = 1, .rounds = 1 };
    enum kind kinds = shape == ROUND_TRIP ? PUTS_TO_BUSY : KINDS;
    double times[KINDS][MOST_TRIALS];
    double shares[KINDS][MOST_TRIALS];

    if (shape != ROUND_TRIP)
        cell.depth = MAX(1, MIN(MOST_IN_A_GROUP, GROUP_BYTES / bytes));
    choose_rounds(&cell);
    for (int trial = 0; trial < options.trials; trial++) {
        for (enum kind kind = 0; kind < kinds; kind++) {
            times[kind][trial] = time_trial(&cell, kind) / (double)(cell.rounds * cell.depth);
            shares[kind][trial] = 100 * times[SENDS][trial] / times[kind][trial];
        }
    }
    if (rank != 0)
        return;
    printf("%10zu", bytes);
    for (enum kind kind = 0; kind < kinds; kind++) {
        double us = median(times[kind], (size_t)options.trials);
        printf(" %10.1f", shape == ROUND_TRIP ? us : (double)bytes / us);
        if (kind != SENDS)
            printf(" %4.0f%%", median(shares[kind], (size_t)options.trials));
    }
    putchar('\n');
}

static void allocate(char **buffer, size_t bytes)
{
    if (options.gpu)
        need(client_alloc(CLIENT_DEVICE, bytes, (void **)buffer), "allocation");
    else
        need((*buffer = calloc(1, bytes)) != NULL, "allocation");
}

static void join(const char *host, int port)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_unique_id id;
    int devices;

    box_bytes = MAX(options.most, GROUP_BYTES);
    if (options.gpu)
        need(client_open(options.gpu, &devices) && client_bind(rank % devices) &&
                 client_stream(&stream) && client_alloc(CLIENT_PINNED, box_bytes, (void **)&mirror),
             "the GPU");
    else
        allocate(&mirror, box_bytes);
    allocate(&inbox, 2 * box_bytes + 1);
    outbox = inbox + box_bytes;
    mark = outbox + box_bytes;
    if (options.is_unregistered)
        allocate(&outbox, box_bytes);
    config.device = options.gpu ? WEFT_DEVICE_CURRENT : WEFT_DEVICE_HOST;
    succeed(weft_get_unique_id_at(&id, host, port, "bench-puts"));
    succeed(weft_comm_init_rank_config(&comm, 2, id, rank, &config));
    succeed(weft_comm_window_register(comm, inbox, 2 * box_bytes + 1, &window, 0));
    for (enum kind kind = 0; kind < PUTS_TO_BUSY; kind++) /* makes the links */
        time_trial(&(struct cell){ .shape = ROUND_TRIP, .bytes = 4096, .depth = 1, .rounds = 8 },
                   kind);
}

static bool read_options(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "g:s:b:e:f:n:t:u")) != -1;) {
        size_t number = optarg ? strtoul(optarg, NULL, 0) : 0;
        if (option == 'g')
            options.gpu = optarg;
        else if (option == 's')
            options.shapes = optarg;
        else if (option == 'b' && number)
            options.least = number;
        else if (option == 'e' && number)
            options.most = number;
        else if (option == 'f' && number > 1)
            options.factor = number;
        else if (option == 'n' && number && number <= MOST_TRIALS)
            options.trials = (int)number;
        else if (option == 't' && number)
            options.trial_us = 1000 * (double)number;
        else if (option == 'u')
            options.is_unregistered = true;
        else
            return false;
    }
    return optind == argc;
}

int main(int argc, char **argv)
{
    static const char *const titles[SHAPES] = { "MB/s, one by one", "MB/s, in groups",
                                                "us for a round trip" };
    const char *own = getenv("RANK");
    const char *host = getenv("MASTER_ADDR");
    const char *port = getenv("MASTER_PORT");

    if (!read_options(argc, argv) || !own || !host || !port) {
        fputs("usage: RANK=0|1 MASTER_ADDR=HOST MASTER_PORT=PORT bench-puts [OPTION...]\n"
              "  -g cuda|hip                   use a GPU's memory\n"
              "  -s LETTERS                    o: one by one, g: in groups, r: round trips\n"
              "  -b BYTES -e BYTES -f FACTOR   the sizes\n"
              "  -n TRIALS -t MILLISECONDS     of each figure, and of a trial\n"
              "  -u                            send and put from memory that is not registered\n",
              stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    rank = (int)strtol(own, NULL, 10);
    join(host, (int)strtol(port, NULL, 10));
    for (enum shape shape = 0; shape < SHAPES; shape++) {
        if (!strchr(options.shapes, "ogr"[shape]))
            continue;
        if (rank == 0)
            printf("%s\n%10s %10s %16s %16s\n", titles[shape], "bytes", "sends", "puts",
                   shape == ROUND_TRIP ? "" : "to a busy rank");
        for (size_t bytes = options.least; bytes <= options.most; bytes *= options.factor)
            measure(shape, bytes);
    }
    succeed(weft_barrier(comm, stream));
    synchronize();
    succeed(weft_comm_destroy(comm));
    return 0;
}
