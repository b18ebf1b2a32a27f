/* weft perf net: the speed of one link, from rank 1 to rank 0, with no collective above it. */
#include "perf/net.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/cast.h>
#include <weft/instance.h>

#include "arguments.h"
#include "commands.h"
#include "launch.h"
#include "perf/counters.h"
#include "perf/stream.h"

#define MAX_IN_FLIGHT_BYTES (64U << 20)

static const char usage[] =
    "usage: weft perf net [OPTION...]\n\n"
    "Streams checked messages from rank 1 to rank 0 over one link. Start two ranks with mpirun,\n"
    "srun or torchrun; without them, both run here.\n\n"
    "      --net NAME          the component (the best that reaches other hosts)\n"
    "      --device NAME       its device (the first); A+B fuses two\n"
    "  -b, --minbytes SIZE     the first size (4K)\n"
    "  -e, --maxbytes SIZE     the last size (4M)\n"
    "  -f, --stepfactor N      multiply each size by N (4)\n"
    "      --ms N              milliseconds of sending per size (500)\n"
    "      --interval_ms N     also report the rate this often\n"
    "      --depth N           messages in flight (32)\n"
    "      --counters          show the change in the counters of the NICs and TCP\n"
    "      --rendezvous H:P    where rank 0 listens, if the launcher does not tell\n"
    "      --json              print JSON, not a table";

struct net_options {
    const char *net, *device, *rendezvous;
    size_t min_bytes, max_bytes;
    long factor, ms, interval_ms, depth;
    bool counters, json;
};

struct bench {
    const struct net_options *options;
    weft_comm *comm;
    struct weft_instance *instance;
    struct stream stream;
    json_object *root, *row;
};

static int find_device(const struct bench *bench, const char *name, size_t length)
{
    const struct weft_net_ops *ops = bench->instance->ops;
    struct weft_net_properties properties = { .size = sizeof(properties) };

    for (int i = 0; ops->properties(bench->instance->context, i, &properties) == WEFT_OK; i++)
        if (strlen(properties.name) == length && strncmp(properties.name, name, length) == 0)
            return i;
    usage_error("%s has no device \"%.*s\"; `weft info` lists them",
                bench->instance->component->name, (int)length, name);
    return -1;
}

/* -1 after saying what is wrong. */
static int choose_device(const struct bench *bench)
{
    const struct weft_net_ops *ops = bench->instance->ops;
    const char *name = bench->options->device;
    int members[WEFT_NET_MAX_MEMBERS] = { 0 };
    int count = 0;

    for (; name && *name && count < WEFT_NET_MAX_MEMBERS; name += *name == '+') {
        members[count] = find_device(bench, name, strcspn(name, "+"));
        name += strcspn(name, "+");
        if (members[count++] < 0)
            return -1;
    }
    if (count < 2 || (name && !*name && ops->fuse &&
                      ops->fuse(bench->instance->context, count, members, members) == WEFT_OK))
        return members[0];
    usage_error("cannot fuse %s: %s", bench->options->device,
                ops->fuse && name && !*name ? weft_get_last_error(NULL)
                                            : "the component fuses no such list");
    return -1;
}

/* RDMA with no PCI device under it, as Soft-RoCE is. */
static bool is_soft_nic(const struct bench *bench, int device)
{
    const struct weft_net_ops *ops = bench->instance->ops;
    struct weft_net_properties properties = { .size = sizeof(properties) };

    return ops->properties(bench->instance->context, device, &properties) == WEFT_OK &&
           properties.shares_regions && !properties.pci_path;
}

static weft_status make_link(struct bench *bench, int device)
{
    struct stream *stream = &bench->stream;
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES] = "";
    void *context = bench->instance->context;
    weft_status trouble = WEFT_OK;
    void *listener = NULL;

    weft_status status =
        stream->sends ? WEFT_OK : stream->ops->listen(context, device, handle, &listener);
    if (status == WEFT_OK)
        status = weft_broadcast(handle, handle, sizeof(handle), WEFT_UINT8, 0, bench->comm, NULL);
    for (; status == WEFT_OK && trouble == WEFT_OK && !stream->link; sched_yield()) {
        status = stream->sends ? stream->ops->connect(context, device, handle, &stream->link)
                               : stream->ops->accept(listener, &stream->link);
        if (status == WEFT_OK)
            weft_comm_get_async_error(bench->comm, &trouble);
    }
    stream->ops->close_listen(listener);
    return status == WEFT_OK ? trouble : status;
}

static weft_status meet(void *bench)
{
    return weft_barrier(((struct bench *)bench)->comm, NULL);
}

static json_object *add(json_object *parent, const char *key, json_object *value)
{
    if (key)
        json_object_object_add(parent, key, value);
    else
        json_object_array_add(parent, value);
    return value;
}

static void report_interval(void *context, double seconds, double megabits)
{
    const struct bench *bench = context;
    json_object *point =
        add(json_object_object_get(bench->row, "intervals"), NULL, json_object_new_object());

    add(point, "seconds", json_object_new_double(seconds));
    add(point, "mbit_per_s", json_object_new_double(megabits));
    if (!bench->options->json)
        printf("# at %.2f s: %.1f Mbit/s\n", seconds, megabits);
    fflush(stdout);
}

/* Only the sender has a scheduler. */
static weft_status report_scheduler(const struct bench *bench)
{
    const struct weft_net_ops *ops = bench->stream.ops;
    const struct weft_cast_ops *cast = ops->extension ? ops->extension(WEFT_CAST_EXTENSION) : NULL;
    struct weft_cast_state state = { .size = sizeof(state) };

    if (cast && bench->stream.sends)
        cast->get_state(bench->stream.link, &state);
    weft_status status =
        weft_broadcast(&state, &state, sizeof(state), WEFT_UINT8, 1, bench->comm, NULL);
    json_object *list = add(bench->row, "qps", json_object_new_array());
    for (int i = 0; status == WEFT_OK && i < MIN(state.nqps, WEFT_CAST_MAX_QPS); i++) {
        const struct weft_cast_qp *qp = &state.qps[i];
        json_object *json = add(list, NULL, json_object_new_object());
        add(json, "bytes", json_object_new_uint64(qp->bytes));
        add(json, "rtt_ns", json_object_new_uint64(qp->rtt_ns));
        add(json, "weight", json_object_new_double(qp->weight));
        if (!bench->options->json && !bench->stream.sends)
            printf("#   QP %d: weight %.2f, RTT %.1f us, %" PRIu64 " bytes so far\n", i, qp->weight,
                   (double)qp->rtt_ns * 1e-3, qp->bytes);
    }
    return status;
}

static weft_status sweep(struct bench *bench)
{
    const struct net_options *options = bench->options;
    struct stream *stream = &bench->stream;
    json_object *results = add(bench->root, "results", json_object_new_array());
    bool prints = !options->json && !stream->sends;
    weft_status status = WEFT_OK;

    if (prints)
        printf("# net: %s\n#%11s %10s %12s %8s\n", bench->instance->component->name, "size",
               "messages", "Mbit/s", "#wrong");
    for (stream->bytes = options->min_bytes;
         stream->bytes <= options->max_bytes && status == WEFT_OK;
         stream->bytes *= (size_t)options->factor) {
        stream->depth = MIN((size_t)options->depth, MAX(2, MAX_IN_FLIGHT_BYTES / stream->bytes));
        bench->row = add(results, NULL, json_object_new_object());
        add(bench->row, "size", json_object_new_uint64(stream->bytes));
        add(bench->row, "intervals", json_object_new_array());
        status = stream_run(stream);
        if (status != WEFT_OK)
            break;
        add(bench->row, "messages", json_object_new_uint64(stream->messages));
        add(bench->row, "mbit_per_s", json_object_new_double(stream->sends ? 0 : stream->megabits));
        if (prints)
            printf("%12zu %10" PRIu64 " %12.1f %8" PRIu64 "\n", stream->bytes, stream->messages,
                   stream->megabits, stream->wrong);
        status = report_scheduler(bench);
    }
    add(bench->root, "wrong", json_object_new_uint64(stream->wrong));
    return status;
}

static bool measure(struct bench *bench)
{
    const struct net_options *options = bench->options;
    int device = choose_device(bench);

    if (device < 0)
        return false;
    json_object *counters = options->counters ? counters_read() : NULL;
    add(bench->root, "net", json_object_new_string(bench->instance->component->name));
    bench->stream.has_soft_nic = is_soft_nic(bench, device);
    weft_status status = make_link(bench, device);
    if (status == WEFT_OK)
        status = sweep(bench);
    if (status != WEFT_OK)
        fprintf(stderr, "weft: the link has failed: %s\n", weft_get_last_error(NULL));
    if (counters)
        counters = add(bench->root, "counters", counters_change(counters));
    if (!bench->stream.sends && options->json && status == WEFT_OK)
        puts(json_object_to_json_string_ext(bench->root, JSON_C_TO_STRING_PRETTY |
                                                             JSON_C_TO_STRING_NOSLASHESCAPE));
    else if (!bench->stream.sends && !options->json && counters)
        counters_print(counters);
    (bench->stream.sends ? bench->stream.ops->close_send
                         : bench->stream.ops->close_recv)(bench->stream.link);
    return status == WEFT_OK && !bench->stream.wrong;
}

static int run_rank(const struct launched *self, const void *argument)
{
    const struct net_options *options = argument;
    struct bench bench = { .options = options };
    weft_config config = WEFT_CONFIG_INITIALIZER;
    bool succeeded = false;

    if (self->nranks != 2)
        return self->rank ? EXIT_USAGE
                          : usage_error("perf net needs 2 ranks, not %d", self->nranks);
    config.settings = "{\"net\": {\"select\": \"Socket\"}, \"topo\": {\"fuse\": \"\"}}";
    config.device = WEFT_DEVICE_HOST;
    if (weft_comm_init_rank_config(&bench.comm, 2, self->id, self->rank, &config) == WEFT_OK &&
        weft_instance_open("net", options->net, NULL, &bench.instance) == WEFT_OK) {
        bench.stream = (struct stream){ .ops = bench.instance->ops,
                                        .sends = self->rank,
                                        .seconds = (double)options->ms * 1e-3,
                                        .interval = (double)options->interval_ms * 1e-3,
                                        .meet = meet,
                                        .report = report_interval,
                                        .context = &bench };
        bench.root = json_object_new_object();
        succeeded = measure(&bench);
        json_object_put(bench.root);
    }
    weft_instance_close(bench.instance);
    (succeeded ? weft_comm_destroy : weft_comm_abort)(bench.comm);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int read_option(int option, void *into)
{
    struct net_options *options = into;

    switch (option) {
    case 'b':
    case 'e':
        return read_size(option == 'b' ? &options->min_bytes : &options->max_bytes);
    case 'f':
        return read_number(2, 1 << 16, &options->factor);
    case 'M':
    case 'I':
        return read_number(1, INT32_MAX, option == 'M' ? &options->ms : &options->interval_ms);
    case 'Q':
        return read_number(1, WEFT_NET_MAX_REQUESTS, &options->depth);
    case 'C':
    case 'J':
        *(option == 'C' ? &options->counters : &options->json) = true;
        return 0;
    default:
        *(option == 'N'   ? &options->net
          : option == 'D' ? &options->device
                          : &options->rendezvous) = optarg;
        return 0;
    }
}

int perf_net(int argc, char **argv)
{
    static const struct option long_options[] = {
        { "net", required_argument, NULL, 'N' },
        { "device", required_argument, NULL, 'D' },
        { "minbytes", required_argument, NULL, 'b' },
        { "maxbytes", required_argument, NULL, 'e' },
        { "stepfactor", required_argument, NULL, 'f' },
        { "ms", required_argument, NULL, 'M' },
        { "interval_ms", required_argument, NULL, 'I' },
        { "depth", required_argument, NULL, 'Q' },
        { "counters", no_argument, NULL, 'C' },
        { "rendezvous", required_argument, NULL, 'R' },
        { "json", no_argument, NULL, 'J' },
        { 0 },
    };
    struct net_options options = { .factor = 4, .ms = 500, .depth = 32 };

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    argv[0] = "perf net";
    if (read_options(argc, argv, "b:e:f:", long_options, read_option, &options))
        return EXIT_USAGE;
    options.max_bytes = options.max_bytes ? options.max_bytes : MAX(options.min_bytes, 4 << 20);
    options.min_bytes = options.min_bytes ? options.min_bytes : MIN(options.max_bytes, 4096);
    if (optind < argc || options.min_bytes > options.max_bytes || options.max_bytes > 1 << 30)
        return usage_error("perf net takes only options, and sizes that rise to at most 1G");
    return launch(0, options.rendezvous, run_rank, &options);
}
