/*
 * usage: bench-growth DOUBLES [WORD]
 * Times calls with 500 and with 5,000 things open, in turn. DOUBLES is the directory of the tests'
 * doubles. Only the rows whose name holds WORD, or whose place it is, are run, each in a process of
 * its own.
 */
#include <limits.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu/client.h"
#include "growth/job.h"

#define FEW 500
#define TURNS 5
#define SAMPLES 400
#define USED 16 /* items, which are spread evenly over those that are open */

enum place {
    HOST,
    TCP,
    VERBS,
    GPU,
    GPU_VERBS
};

static const struct {
    const char *name;
    const char *net; /* between two pretended hosts, or NULL for one */
    bool on_gpu;
} places[] = {
    [HOST] = { "host", NULL, false },           [TCP] = { "host, tcp", "tcp", false },
    [VERBS] = { "host, verbs", "ib", false },   [GPU] = { "gpu", NULL, true },
    [GPU_VERBS] = { "gpu, verbs", "ib", true },
};

static const struct row {
    const char *name;
    enum place place;
    const struct holding *holding;
    void (*pass_messages)(struct job *job);
} rows[] = {
    { "unmatched messages", HOST, .pass_messages = receive_in_reverse },
    { "posted tagged receives", HOST, .pass_messages = send_in_reverse },
    { "queued receives", HOST, .pass_messages = queue_receives },
    { "requests", HOST, .holding = &requests },
    { "operators", HOST, .holding = &operators },
    { "operators", GPU, .holding = &operators },
    { "allocations", HOST, .holding = &allocations },
    { "allocations", GPU, .holding = &allocations },
    { "registrations", VERBS, .holding = &registrations },
    { "registrations", GPU_VERBS, .holding = &registrations },
    { "windows", HOST, .holding = &windows },
    { "windows", TCP, .holding = &windows },
    { "windows", GPU, .holding = &windows },
    { "windows", GPU_VERBS, .holding = &windows },
};

static void equip_rank(struct job *job, int rank)
{
    size_t bytes = job->count * PIECE_BYTES;

    job->items[rank] = calloc(job->count, sizeof(struct item));
    if (job->on_gpu)
        need(client_bind(rank) && client_stream(&job->streams[rank]) &&
                 client_alloc(CLIENT_DEVICE, bytes, (void **)&job->pieces[rank]),
             "equipping a GPU");
    else
        job->pieces[rank] = calloc(1, bytes);
    need(job->items[rank] && job->pieces[rank], "an allocation");
}

static void open_job(struct job *job, enum place place, size_t count)
{
    const char *net = places[place].net;
    char settings[256];
    weft_unique_id id;

    *job = (struct job){ .on_gpu = places[place].on_gpu, .count = count };
    ok(weft_get_unique_id(&id));
    weft_group_start();
    for (int rank = 0; rank < RANKS; rank++) {
        weft_config config = WEFT_CONFIG_INITIALIZER;
        equip_rank(job, rank);
        snprintf(settings, sizeof(settings),
                 "{\"host_id\": \"host%d\", \"net\": {\"select\": \"%s\"}}", net ? rank : 0,
                 net ? net : "shm");
        config.settings = settings;
        config.device = job->on_gpu ? rank : WEFT_DEVICE_HOST;
        weft_comm_init_rank_config(&job->comms[rank], RANKS, id, rank, &config);
    }
    ok(weft_group_end());
}

static void close_job(struct job *job)
{
    for (int rank = 0; rank < RANKS; rank++)
        ok(weft_comm_destroy(job->comms[rank]));
    for (int rank = 0; rank < RANKS; rank++) {
        if (job->on_gpu)
            need(client_free(CLIENT_DEVICE, job->pieces[rank]), "freeing");
        else
            free(job->pieces[rank]);
        free(job->items[rank]);
    }
}

/** In microseconds. */
struct times {
    double use, replace;
};

/* Both counts pass as many messages, after a round that makes the links. */
static struct times time_messages(struct job *job, void (*pass_messages)(struct job *job))
{
    size_t passed = 0;

    pass_messages(job);
    double start = now_us();
    for (; passed < (size_t)20 * FEW; passed += job->count)
        pass_messages(job);
    return (struct times){ .use = (now_us() - start) / (double)passed };
}

/* On a GPU, the time is that of enqueuing. */
static struct times time_holding(struct job *job, const struct holding *holding)
{
    double uses[SAMPLES];
    double replacements[SAMPLES];

    for (size_t i = 0; i < job->count; i++)
        holding->open(job, i);
    for (size_t i = 0; i < SAMPLES; i++) {
        double start = now_us();
        holding->use(job, i % USED * job->count / USED);
        uses[i] = now_us() - start;
        for (int rank = 0; rank < RANKS && job->on_gpu; rank++)
            need(client_synchronize(job->streams[rank]), "a stream");
    }
    for (size_t i = 0; i < SAMPLES; i++) {
        size_t index = i * 7919 % job->count;
        double start = now_us();
        holding->close(job, index);
        holding->open(job, index);
        replacements[i] = now_us() - start;
    }
    for (size_t i = 0; i < job->count; i++)
        holding->close(job, i);
    return (struct times){ median(uses, SAMPLES), median(replacements, SAMPLES) };
}

static void print_times(double samples[2][TURNS])
{
    double few = median(samples[0], TURNS);
    double many = median(samples[1], TURNS);

    if (few)
        printf("  %9.2f %9.2f %6.2f", few, many, many / few);
}

static void run_row(const struct row *row)
{
    double uses[2][TURNS];
    double replacements[2][TURNS];
    struct job job;
    int devices;

    need(!places[row->place].on_gpu || client_open("cuda", &devices), "loading the GPU double");
    for (int turn = 0; turn < 2 * TURNS; turn++) {
        open_job(&job, row->place, turn % 2 ? 10 * FEW : FEW);
        struct times times = row->holding ? time_holding(&job, row->holding)
                                          : time_messages(&job, row->pass_messages);
        uses[turn % 2][turn / 2] = times.use;
        replacements[turn % 2][turn / 2] = times.replace;
        close_job(&job);
    }
    printf("%-24s %-12s", row->name, places[row->place].name);
    print_times(uses);
    print_times(replacements);
    putchar('\n');
}

static void use_doubles(const char *directory)
{
    char path[PATH_MAX];
    struct rlimit files;

    snprintf(path, sizeof(path), "%s/libgpu.so", directory);
    setenv("WEFT_ACCEL_CUDA_LIBRARY", path, 1);
    snprintf(path, sizeof(path), "%s/libibverbs.so", directory);
    setenv("NCCL_IBVERBS_LIB", path, 1);
    setenv("GPU_DOUBLE_DEVICES", "2", 1);
    setenv("NCCL_P2P_LEVEL", "SYS", 1);
    setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
    setenv("NCCL_MAX_CTAS", "1", 1);
    setenv("WEFT_SOCKET_IFNAME", "lo", 1);
    /* Each allocation of the GPU double has a descriptor. */
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

int main(int argc, char **argv)
{
    int failures = 0;

    need(argc == 2 || argc == 3, "the usage (bench-growth DOUBLES [WORD])");
    use_doubles(argv[1]);
    printf("%-37s  %26s  %26s\n%-37s", "", "a call, us", "closing and opening, us", "open");
    for (int column = 0; column < 2; column++)
        printf("  %9d %9d %6s", FEW, 10 * FEW, "ratio");
    putchar('\n');
    for (const struct row *row = rows; row < rows + sizeof(rows) / sizeof(*rows); row++) {
        int status = -1;
        if (argv[2] && !strstr(row->name, argv[2]) && strcmp(places[row->place].name, argv[2]) != 0)
            continue;
        fflush(stdout);
        if (fork() == 0) {
            run_row(row);
            return EXIT_SUCCESS;
        }
        wait(&status);
        failures += status != 0;
    }
    return failures != 0;
}
