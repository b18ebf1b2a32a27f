/* What a job would choose, found by creation's own code, on a communicator with no ranks. */
#include "api/explain.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "api/connect.h"
#include "base/text.h"
#include "comm/describe.h"
#include "comm/names.h"
#include "comm/nets.h"
#include "comm/placement.h"
#include "select/explain.h"

#define REASON_BYTES 512

/* These name the hardware of the file's machine, which this one may lack. */
static const char without_local_hardware[] =
    "{\"accel\": {\"select\": []}, \"socket\": {\"ifname\": [], \"family\": \"any\"}}";

static weft_status survey_machine(const struct weft_simulated_job *self,
                                  struct weft_topo_inventory *inventory, void **survey)
{
    const struct weft_module *topo = weft_topo_of(self->comm.runtime);
    struct weft_topo_job job = { .size = sizeof(job),
                                 .file = self->question.topology_file,
                                 .nhosts = 1 };

    if (!topo)
        return job.file ? weft_fail_no_topo(self->comm.runtime) : WEFT_OK;
    weft_status status = topo->ops.topo.survey(topo->context, &job, survey);
    return *survey ? topo->ops.topo.inventory(*survey, inventory) : status;
}

static bool is_asked_for(const struct weft_runtime *runtime, const struct weft_module *net)
{
    const char *list = runtime->selection[WEFT_KIND_NET];
    char name[64];

    while (*runtime->selection[WEFT_KIND_NET] != '^' &&
           weft_next_item(&list, ',', name, sizeof(name)))
        if (weft_module_is_called(net, name))
            return true;
    return net->preference > 0;
}

/* A net that cannot say whether it would work there is taken to if the settings name it. */
static void assume_nets_of_file(const struct weft_runtime *runtime,
                                const struct weft_topo_inventory *inventory)
{
    bool has_rdma = false;

    for (int i = 0; i < inventory->nports; i++)
        has_rdma |= inventory->ports[i].gdr;
    for (size_t i = 0; i < runtime->modules.count; i++) {
        struct weft_module *net = runtime->modules.items[i];
        if (net->kind != WEFT_KIND_NET || net->state != WEFT_MODULE_UNAVAILABLE ||
            net->has_bad_settings || net->ops.net.within_host)
            continue;
        net->is_assumed = is_asked_for(runtime, net);
        if (net->ops.net.would_open_with_rdma)
            net->is_assumed =
                (net->is_assumed || has_rdma) && net->ops.net.would_open_with_rdma(net->config);
        if (net->is_assumed)
            net->state = WEFT_MODULE_READY;
    }
}

static weft_status lay_out(struct weft_simulated_job *self)
{
    struct weft_comm *comm = &self->comm;
    int nranks = self->question.nranks;
    int each = nranks / self->question.nhosts;
    int fuller = nranks % self->question.nhosts;
    int nprocesses = 0;

    comm->host_of = calloc((size_t)nranks, sizeof(int));
    comm->process_of = calloc((size_t)nranks, sizeof(int));
    comm->nets_of = calloc((size_t)nranks, sizeof(*comm->nets_of));
    self->seats = calloc((size_t)nranks, sizeof(*self->seats));
    if (!comm->host_of || !comm->process_of || !comm->nets_of || !self->seats)
        return weft_fail_memory();
    for (int rank = 0, local = 0; rank < nranks; rank++) {
        comm->host_of[rank] =
            rank < fuller * (each + 1) ? rank / (each + 1) : (rank - fuller) / each;
        /* Each host's ranks fill one process after another. */
        bool is_first = rank == 0 || comm->host_of[rank] != comm->host_of[rank - 1];
        local = is_first ? 0 : local + 1;
        if (local % self->question.ranks_per_gpu == 0)
            nprocesses++;
        comm->process_of[rank] = nprocesses - 1;
        weft_list_nets(comm->runtime, &comm->nets_of[rank]);
        self->seats[rank].numa = -1;
    }
    comm->layout =
        (struct weft_layout){ .size = sizeof(comm->layout),
                              .rank = self->question.rank,
                              .nranks = nranks,
                              .nhosts = self->question.nhosts,
                              .nprocesses = nprocesses,
                              .host_of = comm->host_of,
                              .process_of = comm->process_of,
                              .arch =
                                  comm->accel.properties.arch ? comm->accel.properties.arch : "",
                              .host_memory = true };
    return WEFT_OK;
}

/* A job learns this as its ranks meet. */
static void foresee_blocks(struct weft_simulated_job *self)
{
    struct weft_comm *comm = &self->comm;
    const struct weft_module *accel = self->question.topology_file
                                          ? weft_runtime_accel_for(comm->runtime, self->arch)
                                          : comm->accel_module;
    const struct weft_gpu_ops *gpu = accel ? accel->ops.accel.gpu : NULL;
    int most_on_a_host = howmany(comm->layout.nranks, comm->layout.nhosts);

    if (gpu && gpu->foresee_blocks)
        comm->accel.properties.max_blocks = gpu->foresee_blocks(
            accel->config, accel->context, MIN(self->question.ranks_per_gpu, most_on_a_host));
}

/* The ranks of each host take its GPUs in turn. */
static void place_on_gpus(struct weft_simulated_job *self, struct weft_topo_inventory inventory)
{
    const char *file = self->question.topology_file;
    const struct weft_accel_properties accel = self->comm.accel.properties;
    struct weft_layout *layout = &self->comm.layout;

    if (self->question.on_host || (!file && accel.host_memory))
        return;
    for (int rank = 0, local = 0; inventory.ngpus && rank < layout->nranks; rank++) {
        local = rank && layout->host_of[rank] == layout->host_of[rank - 1] ? local + 1 : 0;
        self->seats[rank] = inventory.gpus[local / self->question.ranks_per_gpu % inventory.ngpus];
    }
    /* A container may hide the PCI tree, and a job then goes by what the driver says. */
    for (int rank = 0; !inventory.ngpus && !file && rank < layout->nranks; rank++)
        weft_seat_find(&self->comm.accel, &self->seats[rank]);
    if (inventory.ngpus || !file) {
        snprintf(self->arch, sizeof(self->arch), "%s", file ? inventory.arch : accel.arch);
        layout->arch = self->arch;
        layout->host_memory = false;
        foresee_blocks(self);
    }
}

static weft_status set_up_ranks(struct weft_simulated_job *self)
{
    struct weft_comm *comm = &self->comm;
    const char *file = self->question.topology_file;
    struct weft_topo_inventory inventory = { .size = sizeof(inventory) };
    void *survey = NULL;

    weft_status status = weft_comm_open_what_works(
        comm, file ? without_local_hardware : NULL,
        self->question.on_host || file ? WEFT_DEVICE_HOST : WEFT_DEVICE_DEFAULT);
    if (status == WEFT_OK && (file || comm->accel_module->ops.accel.gpu))
        status = survey_machine(self, &inventory, &survey);
    if (status == WEFT_OK && file)
        assume_nets_of_file(comm->runtime, &inventory);
    if (status == WEFT_OK)
        status = weft_comm_require_components(comm);
    if (status == WEFT_OK)
        status = lay_out(self);
    if (status == WEFT_OK)
        place_on_gpus(self, inventory);
    if (survey)
        weft_topo_of(comm->runtime)->ops.topo.release(survey);
    return status;
}

static void put_modules_out_of_use(json_object *list, const struct weft_runtime *runtime,
                                   enum weft_kind kind)
{
    for (size_t i = 0; i < runtime->modules.count; i++) {
        const struct weft_module *module = runtime->modules.items[i];
        if (module->kind != kind || module->state == WEFT_MODULE_READY)
            continue;
        json_object *json = weft_json_push(list, json_object_new_object());
        weft_json_put_text(json, "component", module->name);
        weft_json_put_text(json, "lost", weft_module_reason(module));
    }
}

static void put_algorithms(json_object *root, const struct weft_simulated_job *self)
{
    const struct weft_question *question = &self->question;
    struct weft_call call = { .collective = (enum weft_collective)question->collective,
                              .type = question->type,
                              .op = question->op,
                              .count = 1 };

    if (call.collective == WEFT_SEND_RECV)
        call =
            (struct weft_call){ .op_class = WEFT_CLASS_SEND, .type = question->type, .count = 1 };
    call.count = weft_call_is_uneven(&call) || question->collective == WEFT_BARRIER
                     ? 0
                     : question->bytes / MAX(weft_call_bytes(&call, question->nranks), 1);
    struct weft_query query = { .call = &call,
                                .bytes = weft_call_bytes(&call, question->nranks),
                                .grouped = question->grouped };

    if (weft_call_is_collective(&call))
        weft_json_put_int(root, "bytes", (int64_t)query.bytes);
    json_object *others = json_object_new_array();
    weft_json_put(root, "algorithm", weft_explain_query(self->comm.table, &query, others));
    put_modules_out_of_use(others, self->comm.runtime, WEFT_KIND_COLL);
    weft_json_put(root, "other_algorithms", others);
}

/* Of the way to the first peer that is, or is not, on this rank's host. NULL if there is none. */
static json_object *describe_transport(const struct weft_comm *comm, bool same_host)
{
    const struct weft_layout *layout = &comm->layout;
    const struct weft_module *other;
    size_t cursor = 0;
    int peer = 0;

    while (
        peer < layout->nranks &&
        (peer == layout->rank || same_host != (comm->host_of[peer] == comm->host_of[layout->rank])))
        peer++;
    if (peer == layout->nranks)
        return NULL;
    const struct weft_module *net = weft_net_between(comm, peer);
    json_object *json = json_object_new_object();
    weft_json_put_text(json, "component", net ? net->name : NULL);
    weft_json_put_text(json, "assumed", net && net->is_assumed ? weft_module_reason(net) : NULL);
    json_object *list = weft_json_put(json, "nics", json_object_new_array());
    for (int i = 0; net && i < weft_nics_on(comm, net)->count; i++)
        weft_json_push(list, weft_nic_json(&weft_nics_on(comm, net)->items[i]));
    weft_json_put_text(json, "nic_reason", net ? weft_nics_on(comm, net)->reason : NULL);

    list = weft_json_put(json, "others", json_object_new_array());
    while ((other = weft_runtime_next(comm->runtime, WEFT_KIND_NET, &cursor))) {
        char reason[REASON_BYTES] = "";
        if (other == net)
            continue;
        if (!net || (other->ops.net.within_host && !same_host))
            weft_append(reason, sizeof(reason), "it reaches only ranks of the same host");
        else if (!same_host && net->preference > other->preference)
            weft_append(reason, sizeof(reason), "net.prefer puts %s first", net->name);
        else
            weft_append(reason, sizeof(reason), "its priority is %" PRId64 ", against %" PRId64,
                        other->priority, net->priority);
        json_object *loser = weft_json_push(list, json_object_new_object());
        weft_json_put_text(loser, "component", other->name);
        weft_json_put_text(loser, "lost", reason);
    }
    put_modules_out_of_use(list, comm->runtime, WEFT_KIND_NET);
    return json;
}

static json_object *describe(const struct weft_simulated_job *self)
{
    const struct weft_layout *layout = &self->comm.layout;
    json_object *root = json_object_new_object();

    weft_json_put_text(root, "collective",
                       weft_collective_name((unsigned)self->question.collective));
    weft_json_put_int(root, "bytes", (int64_t)self->question.bytes);
    weft_json_put_int(root, "rank", layout->rank);
    weft_json_put_int(root, "ranks", layout->nranks);
    weft_json_put_int(root, "hosts", layout->nhosts);
    weft_json_put_text(root, "arch", layout->arch);
    weft_json_put(root, "p2p", weft_p2p_json(layout));
    weft_json_put(root, "location", weft_location_json(layout));
    put_algorithms(root, self);
    weft_json_put(root, "within_host", describe_transport(&self->comm, true));
    weft_json_put(root, "between_hosts", describe_transport(&self->comm, false));

    json_object *notes = weft_json_put(root, "notes", json_object_new_array());
    if (layout->nhosts > 1 && !layout->host_memory)
        weft_json_push(notes, json_object_new_string(
                                  "PXN is off: a send never relays through another rank's GPU."));
    if (layout->nhosts > 1 && self->question.topology_file)
        weft_json_push(notes,
                       json_object_new_string("The NICs are the file's, before any fusing."));
    return root;
}

static weft_status check_question(const struct weft_question *question)
{
    if (question->nranks < 1 || question->nranks > WEFT_MAX_RANKS || question->nhosts < 1 ||
        question->nhosts > question->nranks || question->rank < 0 ||
        question->rank >= question->nranks)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "there is no rank %d of %d on %d hosts: each host needs a rank, and there "
                         "can be 1 to %d",
                         question->rank, question->nranks, question->nhosts, WEFT_MAX_RANKS);
    if (question->collective < 0 || question->collective >= WEFT_NUM_COLLECTIVES ||
        !weft_type_size(question->type) || (unsigned)question->op > WEFT_LXOR ||
        question->bytes > INT64_MAX)
        return weft_fail(WEFT_INVALID_ARGUMENT, 0,
                         "the collective, size, type or operator is out of range");
    return WEFT_OK;
}

weft_status weft_simulated_job_open(struct weft_simulated_job *self,
                                    const struct weft_question *question)
{
    struct weft_comm *comm = &self->comm;

    memcpy(&self->question, question, MIN(question->size, sizeof(*question)));
    if (self->question.collective == WEFT_QUESTION_SEND_RECV)
        self->question.collective = WEFT_SEND_RECV;
    self->question.ranks_per_gpu = MAX(self->question.ranks_per_gpu, 1);
    weft_copy_cut(comm->name, sizeof(comm->name), self->question.name ? self->question.name : "");

    weft_status status = check_question(&self->question);
    if (status == WEFT_OK)
        status = set_up_ranks(self);
    if (status == WEFT_OK)
        status = weft_place(comm, self->seats, self->question.topology_file, true);
    if (status == WEFT_OK) {
        weft_placement_conclude(comm);
        status = weft_table_build(comm);
    }
    return status;
}

weft_status weft_inspect_choice(const struct weft_question *question, char **json)
{
    if (!question || !json)
        return weft_report_null(__func__, "question or json");
    struct weft_simulated_job *self = calloc(1, sizeof(*self));
    if (!self)
        return weft_report(weft_fail_memory());
    weft_status status = weft_simulated_job_open(self, question);
    if (status == WEFT_OK)
        status = weft_json_finish(describe(self), json);
    weft_comm_clear(&self->comm);
    free(self->seats);
    free(self);
    return weft_report(status);
}
