/* weft perf links: measures every pair of hosts on every rail, in rounds of disjoint pairs. */
#include "perf/links.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/inspect.h>

#include "arguments.h"
#include "commands.h"
#include "json_text.h"
#include "launch.h"
#include "output.h"
#include "perf/link_map.h"
#include "perf/stream.h"

#define DEPTH 8

static const char usage[] =
    "usage: weft perf links [OPTION...]\n\n"
    "Measures each direction between every two hosts, on every rail: the ports that have the same\n"
    "name on each host. Start a rank on each host with mpirun, srun or torchrun. A host is in one\n"
    "pair at a time, and a link that seems slow is measured twice.\n\n"
    "      --net NAME          the component (the best that reaches other hosts)\n"
    "  -b, --bytes SIZE        of each message (256K)\n"
    "      --ms N              milliseconds of sending on each link (100)\n"
    "      --slow PERCENT      a link is slow below this much of the usual rate (50)\n"
    "      --min_mbit N        and below N Mbit/s (0)\n"
    "  -T, --timeout SECONDS   a link is dead if it is silent for this long (5)\n"
    "      --rendezvous H:P    where rank 0 listens, if the launcher does not tell\n"
    "      --json              print JSON, not a table\n"
    "      --svg FILE          also draw a heat map\n\n"
    "The exit status is 1 if a link is dead or slow, or damages data.";

struct links_options {
    const char *net, *rendezvous, *svg;
    size_t bytes;
    long ms, slow_percent, min_mbit, timeout;
    bool json;
};

struct survey {
    const struct links_options *options;
    weft_comm *comm; /* of one rank per host */
    int self;
    struct weft_instance *net;
    struct link_map map;        /* its samples and causes are on the first host only */
    struct map_sample *samples; /* this host's, by peer and rail */
    char causes[MAP_MAX_RAILS][MAP_CAUSE_BYTES];
    bool is_repeat;
};

/** What the two ends of a link tell each other first. */
struct offer {
    _Alignas(8) char handle[WEFT_NET_HANDLE_BYTES];
    bool takes_part;
};

static weft_status fail_memory(void)
{
    fputs("weft: out of memory\n", stderr);
    return WEFT_SYSTEM_ERROR;
}

/* The circle method: one seat stays, and the others turn. With an odd count, that seat is empty. */
static int partner_in(int round, int self, int hosts)
{
    int turning = hosts - 1 + hosts % 2;
    int partner = self == turning ? round
                  : self == round ? turning
                                  : (2 * round - self + turning) % turning;

    return partner < hosts ? partner : -1;
}

static weft_status swap(const struct survey *survey, int peer, const void *mine, void *theirs,
                        size_t bytes)
{
    weft_group_start();
    weft_send(mine, bytes, WEFT_UINT8, peer, survey->comm, NULL);
    weft_recv(theirs, bytes, WEFT_UINT8, peer, survey->comm, NULL);
    return weft_group_end();
}

static void note_failure(struct survey *survey, int peer, int rail, weft_status status)
{
    char *cause = survey->causes[rail];

    if (status == WEFT_TIMEOUT && !*cause)
        snprintf(cause, MAP_CAUSE_BYTES, "%s has not answered for %ld s",
                 survey->map.hosts[peer].name, survey->options->timeout);
    else if (status != WEFT_OK && !*cause)
        snprintf(cause, MAP_CAUSE_BYTES, "%s", weft_get_last_error(NULL));
}

static void take_results(const struct stream *stream, struct map_sample *sample)
{
    struct weft_net_path path = { .size = sizeof(path) };

    if (!stream->sends) {
        sample->mbit = MAX(sample->mbit, (float)stream->megabits);
        sample->wrong += (uint32_t)stream->wrong;
    } else if (stream->ops->path && stream->ops->path(stream->link, 0, &path)) {
        sample->retransmits = (uint32_t)MIN(path.retransmits, UINT32_MAX);
    }
}

/* An error is the communicator's. One of the link itself is a result, and sets *is_dead. */
static weft_status measure(struct survey *survey, int peer, int rail, bool sends, bool *is_dead)
{
    const struct links_options *options = survey->options;
    const struct map_port *port = &survey->map.hosts[survey->self].ports[rail];
    struct map_sample *sample = &survey->samples[peer * survey->map.rail_count + rail];
    struct stream stream = { survey->net->ops,
                             .sends = sends,
                             .bytes = options->bytes,
                             .depth = DEPTH,
                             .seconds = (double)options->ms * 1e-3,
                             .patience = (double)options->timeout };
    bool is_slow = sample->mbit > 0 && sample->mbit < survey->map.least[rail];
    struct offer mine = { .takes_part = sends || !survey->is_repeat || is_slow };
    struct offer theirs;
    weft_status result = WEFT_OK;
    void *listener = NULL;

    if (!sends && mine.takes_part)
        result = stream.ops->listen(survey->net->context, port->device, mine.handle, &listener);
    mine.takes_part &= result == WEFT_OK;
    note_failure(survey, peer, rail, result);
    weft_status status = swap(survey, peer, &mine, &theirs, sizeof(mine));
    if (status != WEFT_OK || !mine.takes_part || !theirs.takes_part) {
        stream.ops->close_listen(listener);
        return status;
    }
    result = stream_connect(&stream, survey->net->context, port->device, theirs.handle, listener,
                            survey->comm);
    if (result == WEFT_OK)
        result = stream_run(&stream);
    note_failure(survey, peer, rail, result);
    if (result != WEFT_OK)
        stream_close(&stream); /* which spares the peer its wait */

    /* A sender that is done may still have data on its way. */
    weft_status their_result = WEFT_OK;
    status = swap(survey, peer, &result, &their_result, sizeof(result));
    *is_dead = result != WEFT_OK || their_result != WEFT_OK;
    if (!*is_dead)
        take_results(&stream, sample);
    stream_close(&stream);
    return status;
}

/* A link needs both directions to work, so a dead one is tried in one only. */
static weft_status measure_pair(struct survey *survey, int peer, int rail)
{
    const struct map_host *hosts = survey->map.hosts;
    bool is_dead = !*hosts[survey->self].ports[rail].name || !*hosts[peer].ports[rail].name;
    weft_status status = WEFT_OK;

    for (int turn = 0; turn < 2 && status == WEFT_OK && !is_dead; turn++)
        status = measure(survey, peer, rail, turn == (survey->self > peer), &is_dead);
    return status;
}

static weft_status measure_all(struct survey *survey)
{
    struct link_map *map = &survey->map;
    size_t row_bytes = (size_t)map->host_count * (size_t)map->rail_count * sizeof(*survey->samples);
    weft_status status = WEFT_OK;

    for (int round = 0; round < map->host_count - 1 + map->host_count % 2 && status == WEFT_OK;
         round++) {
        int peer = partner_in(round, survey->self, map->host_count);
        for (int rail = 0; peer >= 0 && rail < map->rail_count && status == WEFT_OK; rail++)
            status = measure_pair(survey, peer, rail);
        if (status == WEFT_OK)
            status = weft_barrier(survey->comm, NULL);
    }
    if (status == WEFT_OK)
        status = weft_gather(survey->samples, map->samples, row_bytes, WEFT_UINT8, 0, survey->comm,
                             NULL);
    return status;
}

static weft_status meet_hosts(struct survey *survey)
{
    const struct weft_net_ops *ops = survey->net->ops;
    struct link_map *map = &survey->map;
    struct map_host own = { 0 };
    int devices = 0;

    gethostname(own.name, sizeof(own.name) - 1);
    weft_status status = ops->devices(survey->net->context, &devices);
    for (int i = 0; i < MIN(devices, MAP_MAX_RAILS) && status == WEFT_OK; i++) {
        struct weft_net_properties each = { .size = sizeof(each), .name = "" };
        status = ops->properties(survey->net->context, i, &each);
        own.ports[own.port_count++] = (struct map_port){ .speed = each.speed, .device = i };
        snprintf(own.ports[i].name, sizeof(own.ports[i].name), "%s", each.name);
    }
    if (status != WEFT_OK)
        return status;
    map->hosts = calloc((size_t)map->host_count, sizeof(own));
    if (!map->hosts)
        return fail_memory();
    status = weft_all_gather(&own, map->hosts, sizeof(own), WEFT_UINT8, survey->comm, NULL);
    if (status != WEFT_OK)
        return status;
    map_assign_rails(map);

    size_t ports = (size_t)map->host_count * (size_t)MAX(map->rail_count, 1);
    survey->samples = calloc(ports, sizeof(*survey->samples));
    map->samples =
        calloc(survey->self ? 1 : ports * (size_t)map->host_count, sizeof(*map->samples));
    map->causes = calloc(survey->self ? 1 : ports, MAP_CAUSE_BYTES);
    return survey->samples && map->samples && map->causes ? WEFT_OK : fail_memory();
}

static weft_status make_map(struct survey *survey)
{
    const struct links_options *options = survey->options;
    struct link_map *map = &survey->map;

    weft_status status = meet_hosts(survey);
    if (status == WEFT_OK && survey->self == 0 && !options->json)
        printf("# net: %s  hosts: %d  rails: %d  each link: %ld ms\n", map->net, map->host_count,
               map->rail_count, options->ms);
    fflush(stdout);
    if (status == WEFT_OK)
        status = measure_all(survey);
    if (status == WEFT_OK && survey->self == 0 &&
        !map_set_limits(map, options->slow_percent, options->min_mbit))
        status = fail_memory();
    if (status == WEFT_OK)
        status = weft_broadcast(map->least, map->least, MAP_MAX_RAILS, WEFT_FLOAT32, 0,
                                survey->comm, NULL);
    survey->is_repeat = true;
    if (status == WEFT_OK)
        status = measure_all(survey);
    if (status == WEFT_OK)
        status = weft_gather(survey->causes, map->causes, (size_t)map->rail_count * MAP_CAUSE_BYTES,
                             WEFT_UINT8, 0, survey->comm, NULL);
    return status;
}

/* Closes @p svg. */
static int report(const struct survey *survey, FILE *svg)
{
    (survey->options->json ? map_print_json : map_print_text)(&survey->map);
    if (svg)
        map_write_svg(&survey->map, svg);
    if (svg && !output_close(svg, survey->options->svg))
        return usage_error("cannot write %s: %m", survey->options->svg);
    return map_count_bad(&survey->map) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int survey_hosts(const struct links_options *options, weft_comm *comm)
{
    struct survey survey = { .options = options, .comm = comm };
    int status = EXIT_FAILURE;
    bool is_mapped = false;

    weft_comm_user_rank(comm, &survey.self);
    weft_comm_count(comm, &survey.map.host_count);
    if (survey.map.host_count < 2)
        return usage_error("perf links needs ranks on two hosts or more, as from `mpirun --map-by "
                           "ppr:1:node`; `weft perf net` runs on one");
    FILE *svg = options->svg && survey.self == 0 ? fopen(options->svg, "we") : NULL;
    int32_t refusal = options->svg && survey.self == 0 && !svg
                          ? usage_error("cannot write %s: %m", options->svg)
                          : 0;
    weft_broadcast(&refusal, &refusal, 1, WEFT_INT32, 0, comm, NULL);
    if (refusal)
        return refusal;
    if (stream_open_ports(options->net, &survey.net) == WEFT_OK) {
        survey.map.net = survey.net->component->name;
        is_mapped = make_map(&survey) == WEFT_OK;
    }
    if (is_mapped)
        status = survey.self ? EXIT_SUCCESS : report(&survey, svg);
    else if (svg)
        output_discard(svg, options->svg);
    weft_instance_close(survey.net);
    free(survey.samples);
    free(survey.map.samples);
    free(survey.map.causes);
    free(survey.map.hosts);
    return status;
}

/* A rank sees only its peers' hosts, so the next rank tells it its own. */
static weft_status find_whether_first_of_host(weft_comm *comm, const struct launched *self,
                                              bool *is_first)
{
    int next = (self->rank + 1) % self->nranks;
    int previous = (self->rank + self->nranks - 1) % self->nranks;
    char *text = NULL;
    int64_t own = 0;

    weft_status status = weft_inspect_comm(comm, &text);
    if (status != WEFT_OK)
        return status;
    json_object *facts = json_tokener_parse(text);
    int64_t theirs =
        number_of(item_of(facts, "peers", (size_t)(previous - (previous > self->rank))), "host");
    weft_group_start();
    weft_send(&theirs, 1, WEFT_INT64, previous, comm, NULL);
    weft_recv(&own, 1, WEFT_INT64, next, comm, NULL);
    status = weft_group_end();
    *is_first = true;
    for (size_t i = 0; i < (size_t)self->rank; i++)
        *is_first &= number_of(item_of(facts, "peers", i), "host") != own;
    json_object_put(facts);
    free(text);
    return status;
}

/* A host's further ranks have nothing to do. */
static int run_rank(const struct launched *self, const void *argument)
{
    weft_config config = WEFT_CONFIG_INITIALIZER;
    weft_comm *all = NULL;
    weft_comm *hosts = NULL;
    bool is_first = false;
    int result = EXIT_SUCCESS;

    config.settings = STREAM_CONTROL_SETTINGS;
    config.device = WEFT_DEVICE_HOST;
    weft_status status =
        weft_comm_init_rank_config(&all, self->nranks, self->id, self->rank, &config);
    if (status == WEFT_OK)
        status = find_whether_first_of_host(all, self, &is_first);
    if (status == WEFT_OK)
        status = weft_comm_split(all, is_first ? 0 : WEFT_SPLIT_NOCOLOR, self->rank, &hosts, NULL);
    weft_comm_destroy(all);
    if (status == WEFT_OK && is_first)
        result = survey_hosts(argument, hosts);
    weft_comm_destroy(hosts);
    return status == WEFT_OK ? result : EXIT_FAILURE;
}

static int read_option(int option, void *into)
{
    struct links_options *options = into;

    switch (option) {
    case 'b':
        return read_size(&options->bytes);
    case 'M':
        return read_number(1, INT32_MAX, &options->ms);
    case 'S':
        return read_number(0, 100, &options->slow_percent);
    case 'L':
        return read_number(0, INT32_MAX, &options->min_mbit);
    case 'T':
        return read_number(1, INT32_MAX, &options->timeout);
    case 'J':
        options->json = true;
        return 0;
    default:
        *(option == 'N'   ? &options->net
          : option == 'V' ? &options->svg
                          : &options->rendezvous) = optarg;
        return 0;
    }
}

int perf_links(int argc, char **argv)
{
    static const struct option long_options[] = {
        { "net", required_argument, NULL, 'N' },        { "bytes", required_argument, NULL, 'b' },
        { "ms", required_argument, NULL, 'M' },         { "slow", required_argument, NULL, 'S' },
        { "min_mbit", required_argument, NULL, 'L' },   { "timeout", required_argument, NULL, 'T' },
        { "rendezvous", required_argument, NULL, 'R' }, { "json", no_argument, NULL, 'J' },
        { "svg", required_argument, NULL, 'V' },        { 0 },
    };
    struct links_options options = {
        .bytes = 256 << 10, .ms = 100, .slow_percent = 50, .timeout = 5
    };

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    argv[0] = "perf links";
    if (read_options(argc, argv, "b:T:", long_options, read_option, &options))
        return EXIT_USAGE;
    if (optind < argc || !options.bytes || options.bytes > 64 << 20)
        return usage_error("perf links takes only options, and a size from 1 to 64M");
    return launch(0, options.rendezvous, run_rank, &options);
}
