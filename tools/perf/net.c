/* weft perf net: the speed of one link, from rank 1 to rank 0, with no collective above it. */
#include "perf/net.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/cast.h>
#include <weft/instance.h>

#include "arguments.h"
#include "commands.h"
#include "launch.h"
#include "output.h"
#include "perf/counters.h"
#include "perf/json_add.h"
#include "perf/stream.h"

#define MAX_IN_FLIGHT_BYTES (64U << 20)

static const char usage[] =
    "usage: weft perf net [OPTION...]\n\n"
    "Streams checked messages from rank 1 to rank 0 over one link. Start two ranks with mpirun,\n"
    "srun or torchrun; without them, both run here.\n\n"
    "      --net NAME          the component (the best that reaches other hosts)\n"
    "      --device NAME       this port and no other, or A+B together (the first device)\n"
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

static weft_status make_link(struct bench *bench, int device)
{
    struct stream *stream = &bench->stream;
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES] = "";
    void *context = bench->instance->context;
    void *listener = NULL;

    weft_status status =
        stream->sends ? WEFT_OK : stream->ops->listen(context, device, handle, &listener);
    if (status == WEFT_OK)
        status = weft_broadcast(handle, handle, sizeof(handle), WEFT_UINT8, 0, bench->comm, NULL);
    if (status == WEFT_OK)
        return stream_connect(stream, context, device, handle, listener, bench->comm);
    stream->ops->close_listen(listener);
    return status;
}

static weft_status meet(void *bench)
{
    return weft_barrier(((struct bench *)bench)->comm, NULL);
}

static void report_interval(void *context, double seconds, double megabits)
{
    const struct bench *bench = context;
    json_object *point =
        json_add(json_object_object_get(bench->row, "intervals"), NULL, json_object_new_object());

    json_add(point, "seconds", json_object_new_double(seconds));
    json_add(point, "mbit_per_s", json_object_new_double(megabits));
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
    json_object *list = json_add(bench->row, "qps", json_object_new_array());
    for (int i = 0; status == WEFT_OK && i < MIN(state.nqps, WEFT_CAST_MAX_QPS); i++) {
        const struct weft_cast_qp *qp = &state.qps[i];
        json_object *json = json_add(list, NULL, json_object_new_object());
        json_add(json, "bytes", json_object_new_int64((int64_t)qp->bytes));
        json_add(json, "rtt_ns", json_object_new_int64((int64_t)qp->rtt_ns));
        json_add(json, "weight", json_object_new_double(qp->weight));
        if (!bench->options->json && !bench->stream.sends)
            printf("#   QP %d: weight %.2f, RTT %.1f us, %" PRIu64 " bytes so far\n", i, qp->weight,
                   (double)qp->rtt_ns * 1e-3, qp->bytes);
    }
    return status;
}

/* The ways that the bytes really took, as the sender knows them. */
static weft_status report_paths(const struct bench *bench)
{
    const struct stream *stream = &bench->stream;
    json_object *list = json_add(bench->root, "paths", json_object_new_array());

    for (int i = 0;; i++) {
        struct weft_net_path path = { .size = sizeof(path) };
        if (stream->sends && (!stream->ops->path || !stream->ops->path(stream->link, i, &path)))
            path.size = 0;
        weft_status status =
            weft_broadcast(&path, &path, sizeof(path), WEFT_UINT8, 1, bench->comm, NULL);
        if (status != WEFT_OK || !path.size)
            return status;
        json_object *json = json_add(list, NULL, json_object_new_object());
        json_add(json, "device", json_object_new_string(path.device));
        json_add(json, "peer_device", json_object_new_string(path.peer_device));
        json_add(json, "usable", json_object_new_boolean(path.usable));
        json_add(json, "weight", json_object_new_double(path.weight));
        json_add(json, "bytes", json_object_new_int64((int64_t)path.bytes));
        json_add(json, "retransmits", json_object_new_int64((int64_t)path.retransmits));
        json_add(json, "failovers", json_object_new_int64((int64_t)path.failovers));
        if (bench->options->json || stream->sends)
            continue;
        printf("# by ");
        print_text(path.device, 0);
        printf(": %s, weight %.2f, %" PRIu64 " bytes, %" PRIu64 " retransmits, %" PRIu64
               " failovers\n",
               path.usable ? "up" : "down", path.weight, path.bytes, path.retransmits,
               path.failovers);
    }
}

static weft_status sweep(struct bench *bench)
{
    const struct net_options *options = bench->options;
    struct stream *stream = &bench->stream;
    json_object *results = json_add(bench->root, "results", json_object_new_array());
    bool prints = !options->json && !stream->sends;
    weft_status status = WEFT_OK;

    if (prints)
        printf("# net: %s\n#%11s %10s %12s %8s\n", bench->instance->component->name, "size",
               "messages", "Mbit/s", "#wrong");
    for (stream->bytes = options->min_bytes;
         stream->bytes <= options->max_bytes && status == WEFT_OK;
         stream->bytes *= (size_t)options->factor) {
        stream->depth = MIN((size_t)options->depth, MAX(2, MAX_IN_FLIGHT_BYTES / stream->bytes));
        bench->row = json_add(results, NULL, json_object_new_object());
        json_add(bench->row, "size", json_object_new_int64((int64_t)stream->bytes));
        json_add(bench->row, "intervals", json_object_new_array());
        status = stream_run(stream);
        if (status != WEFT_OK)
            break;
        json_add(bench->row, "messages", json_object_new_int64((int64_t)stream->messages));
        json_add(bench->row, "mbit_per_s",
                 json_object_new_double(stream->sends ? 0 : stream->megabits));
        if (prints)
            printf("%12zu %10" PRIu64 " %12.1f %8" PRIu64 "\n", stream->bytes, stream->messages,
                   stream->megabits, stream->wrong);
        status = report_scheduler(bench);
    }
    json_add(bench->root, "wrong", json_object_new_int64((int64_t)stream->wrong));
    return status == WEFT_OK ? report_paths(bench) : status;
}

static bool measure(struct bench *bench)
{
    const struct net_options *options = bench->options;
    int device = choose_device(bench);

    if (device < 0)
        return false;
    json_object *counters = options->counters ? counters_read() : NULL;
    json_add(bench->root, "net", json_object_new_string(bench->instance->component->name));
    weft_status status = make_link(bench, device);
    if (status == WEFT_OK)
        status = sweep(bench);
    if (status != WEFT_OK)
        fprintf(stderr, "weft: the link has failed: %s\n", weft_get_last_error(NULL));
    if (counters)
        counters = json_add(bench->root, "counters", counters_change(counters));
    if (!bench->stream.sends && options->json && status == WEFT_OK)
        output_json(stdout, bench->root);
    else if (!bench->stream.sends && !options->json && counters)
        counters_print(counters);
    stream_close(&bench->stream);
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
    config.settings = STREAM_CONTROL_SETTINGS;
    config.device = WEFT_DEVICE_HOST;
    if (weft_comm_init_rank_config(&bench.comm, 2, self->id, self->rank, &config) == WEFT_OK &&
        (options->device
             ? stream_open_ports(options->net, &bench.instance)
             : weft_instance_open("net", options->net, NULL, &bench.instance)) == WEFT_OK) {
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
