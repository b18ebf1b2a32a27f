/*
 * Cases that could be far slower on the host than their plain counterparts, each timed in turn
 * with that counterpart, on two processes.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <weft/weft.h>

#define ROUNDS 15
#define BUFFERS 512
#define BUFFER_BYTES (64U << 10)
#define SENDS 10000
#define LONGEST (16U << 20)

struct variant {
    double (*run)(const struct variant *variant);
    weft_datatype type;
    weft_red_op op;
    size_t size; /* bytes, or sends in a group */
    char **buffers;
};

static weft_comm *comm;
static int rank;
static char *input, *output;

static void require(weft_status status)
{
    if (status != WEFT_OK)
        exit(EXIT_FAILURE); /* the library has said why */
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double reduce_once(char *from, size_t bytes, weft_datatype type, weft_red_op op)
{
    memset(from, 0x38 + rank, bytes); /* a normal number in every type */
    require(weft_barrier(comm, NULL));
    double start = now();
    require(weft_all_reduce(from, output, bytes / weft_type_size(type), type, op, comm, NULL));
    return now() - start;
}

static double reduce(const struct variant *variant)
{
    size_t calls = 1 + (4U << 20) / variant->size;
    double seconds = 0;

    for (size_t i = 0; i < calls; i++)
        seconds += reduce_once(input, variant->size, variant->type, variant->op);
    return seconds / (double)calls;
}

static double reduce_each_buffer(const struct variant *variant)
{
    double seconds = 0;

    for (int i = 0; i < BUFFERS; i++)
        seconds += reduce_once(variant->buffers[i], BUFFER_BYTES, WEFT_FLOAT32, WEFT_SUM);
    return seconds / BUFFERS;
}

static double send_in_groups(const struct variant *variant)
{
    double start = now();

    for (size_t first = 0; first < SENDS; first += variant->size) {
        weft_group_start();
        for (size_t i = first; i < first + variant->size; i++) {
            weft_send(input + 8 * i, 8, WEFT_UINT8, !rank, comm, NULL);
            weft_recv(output + 8 * i, 8, WEFT_UINT8, !rank, comm, NULL);
        }
        require(weft_group_end());
    }
    return (now() - start) / SENDS;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void race(const char *name, size_t bytes, struct variant steep, struct variant plain)
{
    double times[2][ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        times[0][round] = steep.run(&steep);
        times[1][round] = plain.run(&plain);
    }
    for (int i = 0; i < 2; i++)
        qsort(times[i], ROUNDS, sizeof(double), by_value);
    if (rank == 0)
        printf("%-36s%10zu%12.2f%12.2f%8.2f\n", name, bytes, times[0][ROUNDS / 2] * 1e6,
               times[1][ROUNDS / 2] * 1e6, times[0][ROUNDS / 2] / times[1][ROUNDS / 2]);
}

static void race_reductions(void)
{
    static const struct {
        const char *name;
        weft_datatype type, plain_type;
        weft_red_op op;
    } rows[] = {
        { "int8 average, against sum", WEFT_INT8, WEFT_INT8, WEFT_AVG },
        { "int32 average, against sum", WEFT_INT32, WEFT_INT32, WEFT_AVG },
        { "int64 average, against sum", WEFT_INT64, WEFT_INT64, WEFT_AVG },
        { "fp8 e4m3, against fp32", WEFT_FLOAT8_E4M3, WEFT_FLOAT32, WEFT_SUM },
        { "fp8 e5m2, against fp32", WEFT_FLOAT8_E5M2, WEFT_FLOAT32, WEFT_SUM },
    };

    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++)
        for (size_t bytes = LONGEST >> 8; bytes <= LONGEST; bytes <<= 4)
            race(rows[i].name, bytes,
                 (struct variant){ reduce, rows[i].type, rows[i].op, .size = bytes },
                 (struct variant){ reduce, rows[i].plain_type, WEFT_SUM, .size = bytes });
}

int main(int argc, char **argv)
{
    static char *shared[BUFFERS];
    static char *plain[BUFFERS];
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_unique_id id;
    int status = 0;

    require(weft_get_unique_id(&id));
    rank = fork() == 0;
    config.device = WEFT_DEVICE_HOST;
    config.settings = argc > 1 ? argv[1] : NULL;
    require(weft_comm_init_rank_config(&comm, 2, id, rank, &config));
    input = malloc(2 * (size_t)LONGEST + (size_t)BUFFERS * BUFFER_BYTES);
    if (!input)
        return EXIT_FAILURE;
    output = input + LONGEST;
    for (size_t i = 0; i < BUFFERS; i++) {
        require(weft_mem_alloc_on((void **)&shared[i], BUFFER_BYTES, WEFT_DEVICE_HOST));
        plain[i] = output + LONGEST + i * BUFFER_BYTES;
    }
    if (rank == 0)
        printf("%-36s%10s%12s%12s%8s\n", "case", "bytes", "us", "plain us", "ratio");
    race_reductions();
    race("512 live buffers, against malloc", BUFFER_BYTES,
         (struct variant){ reduce_each_buffer, .buffers = shared },
         (struct variant){ reduce_each_buffer, .buffers = plain });
    race("10,000 sends a group, against 10", 8, (struct variant){ send_in_groups, .size = SENDS },
         (struct variant){ send_in_groups, .size = 10 });
    require(weft_comm_destroy(comm));
    if (rank == 0)
        wait(&status);
    return status != 0;
}
