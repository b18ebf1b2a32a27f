#include "comm/agree.h"

#include <sched.h>
#include <stdio.h>

#include "base/hash.h"
#include "base/system.h"
#include "base/text.h"
#include "comm/host_identity.h"
#include "comm/nets.h"
#include "comm/placement.h"

/* What each rank tells all the others. */
struct rank_info {
    uint32_t colls[WEFT_MAX_LISTED];
    struct weft_nets nets;
    struct weft_host_identity identity;
    uint64_t kernel, host, process;
    struct weft_topo_seat seat;
    cpu_set_t cpus;
};

/* In a split or a shrink, the number that the application knows the rank by. */
static int name_of(const struct weft_comm *comm, int rank)
{
    return weft_control_name(comm->control, rank);
}

static void write_rank_info(const struct weft_comm *comm, struct rank_info *info)
{
    const struct weft_runtime *runtime = comm->runtime;
    struct weft_module *module;
    size_t cursor = 0;

    memset(info, 0, sizeof(*info));
    info->kernel = weft_kernel_key();
    info->identity = weft_identify_host(runtime->core.host_id);
    info->host = weft_host_key(&info->identity);
    info->process = weft_hash_mix(info->host, weft_process_key());
    if (sched_getaffinity(0, sizeof(info->cpus), &info->cpus) != 0)
        memset(&info->cpus, 0xff, sizeof(info->cpus));
    for (int i = 0;
         i < WEFT_MAX_LISTED && (module = weft_runtime_next(runtime, WEFT_KIND_COLL, &cursor)); i++)
        info->colls[i] = weft_listed_name(module);
    weft_list_nets(runtime, &info->nets);
    weft_seat_find(&comm->accel, &info->seat);
}

struct keyed_rank {
    uint64_t key;
    int rank;
};

static int by_key_and_rank(const void *left, const void *right)
{
    const struct keyed_rank *a = left;
    const struct keyed_rank *b = right;
    return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->rank - b->rank;
}

/* Numbers the distinct keys in order of their first rank, and returns how many there are. */
static int number_keys(struct keyed_rank *keys, int nranks, int *numbers)
{
    int distinct = 0;

    qsort(keys, (size_t)nranks, sizeof(*keys), by_key_and_rank);
    for (int i = 0, first = 0; i < nranks; i++) {
        first = keys[i].key == keys[first].key ? first : i;
        numbers[keys[i].rank] = keys[first].rank;
    }
    for (int rank = 0; rank < nranks; rank++)
        numbers[rank] = numbers[rank] == rank ? distinct++ : numbers[numbers[rank]];
    return distinct;
}

static bool is_crowded(const struct weft_layout *layout, const struct rank_info *infos)
{
    cpu_set_t cpus;
    int neighbours = 0;

    CPU_ZERO(&cpus);
    for (int rank = 0; rank < layout->nranks; rank++) {
        if (infos[rank].kernel != infos[layout->rank].kernel &&
            infos[rank].host != infos[layout->rank].host)
            continue;
        CPU_OR(&cpus, &cpus, &infos[rank].cpus);
        neighbours++;
    }
    return neighbours > CPU_COUNT(&cpus);
}

static weft_status learn_layout(struct weft_comm *comm, const struct rank_info *infos)
{
    struct weft_layout *layout = &comm->layout;
    size_t nranks = (size_t)layout->nranks;
    struct keyed_rank *keys = calloc(nranks, sizeof(*keys));

    layout->host_of = comm->host_of = calloc(nranks, sizeof(int));
    layout->process_of = comm->process_of = calloc(nranks, sizeof(int));
    comm->nets_of = calloc(nranks, sizeof(*comm->nets_of));
    if (!keys || !comm->host_of || !comm->process_of || !comm->nets_of) {
        free(keys);
        return weft_fail_memory();
    }
    for (int rank = 0; rank < layout->nranks; rank++) {
        keys[rank] = (struct keyed_rank){ infos[rank].host, rank };
        comm->nets_of[rank] = infos[rank].nets;
    }
    layout->nhosts = number_keys(keys, layout->nranks, comm->host_of);
    for (int rank = 0; rank < layout->nranks; rank++)
        keys[rank] = (struct keyed_rank){ infos[rank].process, rank };
    layout->nprocesses = number_keys(keys, layout->nranks, comm->process_of);
    free(keys);

    layout->arch = comm->accel.properties.arch ? comm->accel.properties.arch : "";
    layout->host_memory = comm->accel.properties.host_memory;
    layout->crowded = is_crowded(layout, infos);
    return WEFT_OK;
}

static int rank_lacking(const struct weft_module *module, const struct rank_info *infos, int nranks)
{
    for (int rank = 0; rank < nranks; rank++)
        if (weft_listed_index(infos[rank].colls, module) < 0)
            return rank;
    return -1;
}

static weft_status keep_common_colls(struct weft_comm *comm, const struct rank_info *infos)
{
    struct weft_module *module;
    size_t cursor = 0;

    while ((module = weft_runtime_next(comm->runtime, WEFT_KIND_COLL, &cursor))) {
        int rank = rank_lacking(module, infos, comm->layout.nranks);
        if (rank < 0)
            continue;
        weft_fail(WEFT_INVALID_USAGE, 0, "rank %d lacks it or leaves it out; run `weft info` there",
                  name_of(comm, rank));
        weft_module_set_aside(module, WEFT_MODULE_UNAVAILABLE);
        weft_log(WEFT_LOG_WARN, "no rank uses %s: %s", module->name, weft_module_reason(module));
    }
    return weft_runtime_require(comm->runtime, WEFT_KIND_COLL);
}

static weft_status check_rank_infos(const struct weft_comm *comm, const struct rank_info *infos)
{
    int own = comm->layout.rank;

    for (int rank = 0; rank < comm->layout.nranks; rank++) {
        weft_warn_if_kept_apart(&infos[own].identity, &infos[rank].identity);
        if (rank != own && !weft_net_between(comm, rank))
            return weft_fail(WEFT_INVALID_USAGE, 0,
                             "ranks %d and %d, on %s, have no net component in common that joins "
                             "them; compare `weft info` there, and widen net.select",
                             name_of(comm, own), name_of(comm, rank),
                             infos[rank].host == infos[own].host ? "one host" : "different hosts");
    }
    return WEFT_OK;
}

static weft_status agree_on_placement(struct weft_comm *comm, struct weft_wireup *wireup,
                                      const struct rank_info *infos)
{
    struct weft_topo_seat *seats = calloc((size_t)comm->layout.nranks, sizeof(*seats));
    if (!seats)
        return weft_fail_memory();
    for (int rank = 0; rank < comm->layout.nranks; rank++)
        seats[rank] = infos[rank].seat;
    weft_status status = weft_place(comm, seats, NULL, false);
    free(seats);
    if (status != WEFT_OK)
        return status;

    struct weft_verdict own = comm->placement->verdicts[comm->layout.rank];
    status = weft_wireup_all_gather(wireup, &own, comm->placement->verdicts, sizeof(own));
    if (status == WEFT_OK)
        weft_placement_conclude(comm);
    return status;
}

void weft_write_term(FILE *terms, const char *key, json_object *value)
{
    fprintf(terms, "\n%s\t%s\n", key,
            json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(value);
}

static void write_settings(const struct weft_comm *comm, FILE *terms)
{
    const struct weft_runtime *runtime = comm->runtime;

    weft_write_term(terms, "the accelerator", json_object_new_string(comm->accel.name));
    weft_write_term(terms, "whether fp8 is FNUZ",
                    json_object_new_boolean(comm->accel.properties.fp8_is_fnuz));
    for (size_t i = 0; i < runtime->settings.all.count; i++) {
        const struct weft_setting *setting = &runtime->settings.all.items[i];
        if (setting->text && setting->param->flags & WEFT_PARAM_SAME_ON_ALL_RANKS)
            weft_write_term(terms, setting->key,
                            weft_value_json(setting->param, setting->text, setting->value));
    }
}

static weft_status compare_terms(const struct weft_comm *comm, const char *ours, const char *first)
{
    char line[WEFT_MAX_KEY_BYTES + WEFT_MAX_VALUE_BYTES];
    char start[WEFT_MAX_KEY_BYTES + 8];

    while (weft_next_item(&ours, '\n', line, sizeof(line))) {
        char *value = strchrnul(line, '\t');
        if (*value)
            *value++ = '\0';
        snprintf(start, sizeof(start), "\n%.*s\t", WEFT_MAX_KEY_BYTES, line);
        const char *theirs = strstr(first, start);
        if (!theirs)
            continue; /* of a component that rank 0 lacks */
        theirs += strlen(start);
        int length = (int)strcspn(theirs, "\n");
        if (strlen(value) == (size_t)length && strncmp(value, theirs, (size_t)length) == 0)
            continue;
        const struct weft_setting *setting = weft_settings_find(&comm->runtime->settings, line);
        return weft_fail(WEFT_INVALID_USAGE, 0,
                         "%s is %s on rank %d (%s) but %.*s on rank %d; it must be the same on all "
                         "ranks, so compare `weft info` there",
                         line, value, name_of(comm, comm->layout.rank),
                         setting ? weft_setting_place(setting) : "derived", length, theirs,
                         name_of(comm, 0));
    }
    return WEFT_OK;
}

weft_status weft_agree_on_terms(struct weft_comm *comm, weft_terms_writer *write)
{
    char *ours = NULL;
    char *first = NULL;
    size_t bytes;

    FILE *terms = open_memstream(&ours, &bytes);
    if (!terms)
        return weft_fail_memory();
    write(comm, terms);
    weft_status status = fclose(terms) == 0 ? WEFT_OK : weft_fail_memory();
    if (status == WEFT_OK)
        status = weft_wireup_broadcast(&comm->wireup, ours, &first);
    if (status == WEFT_OK)
        status = compare_terms(comm, ours, first);
    free(first);
    free(ours);
    return status;
}

weft_status weft_agree(struct weft_comm *comm, struct weft_wireup *wireup)
{
    struct rank_info own;
    struct rank_info *infos = calloc((size_t)comm->layout.nranks, sizeof(*infos));
    if (!infos)
        return weft_fail_memory();

    write_rank_info(comm, &own);
    weft_status status = weft_wireup_all_gather(wireup, &own, infos, sizeof(own));
    if (status == WEFT_OK)
        status = learn_layout(comm, infos);
    if (status == WEFT_OK)
        status = check_rank_infos(comm, infos);
    if (status == WEFT_OK)
        status = keep_common_colls(comm, infos);
    if (status == WEFT_OK)
        status = agree_on_placement(comm, wireup, infos);
    free(infos);
    return status == WEFT_OK ? weft_agree_on_terms(comm, write_settings) : status;
}
