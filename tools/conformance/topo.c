/* What a topo component must do. The jobs' GPUs and ports are made up, so any machine will do. */
#include <stdio.h>
#include <weft/instance.h>
#include <weft/topo.h>

#include "conformance/common.h"
#include "conformance/job.h"
#include "conformance/topo_description.h"
#include "json_text.h"

#define MOST_RANKS 9
#define MOST_PORTS 33
#define QUIETLY "{\"log\": {\"level\": \"error\"}}" /* no driver knows these GPUs */

enum seating {
    ON_THE_HOST,
    ON_NUMA_NODES, /* of which some do not exist */
    ON_GPUS,
    SHARING_GPUS,
    SEATINGS
};

struct inquiry {
    struct weft_topo_job job;
    struct weft_topo_seat seats[MOST_RANKS];
    struct weft_topo_port ports[MOST_PORTS];
    char names[MOST_PORTS][24];
    char text[96]; /* the job, for messages */
    const struct weft_topo_ops *ops;
    void *survey;
};

static void begin(struct inquiry *self, const struct weft_instance *instance, enum seating seating,
                  int nranks, int nports)
{
    static const char *const places[SEATINGS] = { "on the host", "on NUMA nodes", "on GPUs",
                                                  "sharing GPUs" };

    *self = (struct inquiry){ { sizeof(self->job), NULL, 2, nranks, self->seats, nports,
                                self->ports, (nranks + nports) % 2, false },
                              .ops = instance->ops };
    for (int rank = 0; rank < nranks; rank++) {
        self->seats[rank].numa = seating == ON_NUMA_NODES ? rank % 3 * 40 : -1;
        if (seating >= ON_GPUS)
            snprintf(self->seats[rank].bus_id, sizeof(self->seats[rank].bus_id), "7f00:%02x:00.0",
                     16 + (seating == ON_GPUS ? rank : rank / 2) % 16);
    }
    for (int port = 0; port < nports; port++) {
        snprintf(self->names[port], sizeof(self->names[port]), port == 2 ? "a\"b\\%d" : "port%d",
                 port);
        self->ports[port] = (struct weft_topo_port){ self->names[port], NULL,
                                                     port % 4 == 3 ? 25000 : 100000, port % 2 };
    }
    snprintf(self->text, sizeof(self->text), "with %d ranks %s and %d ports", nranks,
             places[seating], nports);
    REQUIRE_OK(self->ops->survey(instance->context, &self->job, &self->survey));
}

static void for_each_job(const struct subject *subject,
                         void (*check)(const struct inquiry *self,
                                       const struct weft_instance *instance, enum seating seating))
{
    static const int rank_counts[] = { 1, 2, 3, 8, MOST_RANKS };
    static const int port_counts[] = { 1, 2, 3, 8, MOST_PORTS };
    struct weft_instance *instance;
    struct inquiry inquiry;

    REQUIRE_OK(weft_instance_open("topo", subject->name, QUIETLY, &instance));
    for (enum seating seating = 0; seating < SEATINGS; seating++) {
        for (size_t i = 0; i < LENGTH(rank_counts) * LENGTH(port_counts); i++) {
            begin(&inquiry, instance, seating, rank_counts[i / LENGTH(port_counts)],
                  port_counts[i % LENGTH(port_counts)]);
            check(&inquiry, instance, seating);
            inquiry.ops->release(inquiry.survey);
        }
    }
    weft_instance_close(instance);
}

#define EXPECT(condition, format, ...)                                                             \
    (CHECKF(condition, "%s, " format, self->text, __VA_ARGS__) ? (void)0 : test_stop())
#define JOB_CHECK(name)                                                                            \
    static void name(const struct inquiry *self,                                                   \
                     const struct weft_instance *instance __attribute__((unused)),                 \
                     enum seating seating __attribute__((unused)))

static struct weft_topo_nics nics_of(const struct inquiry *self, int rank)
{
    struct weft_topo_nics nics = { .size = sizeof(nics) };

    REQUIRE_OK(self->ops->nics(self->survey, rank, &nics));
    EXPECT(nics.count >= 1 && nics.count <= self->job.nports && nics.ports,
           "nics() gives rank %d a count of %d", rank, nics.count);
    return nics;
}

static struct weft_topo_reach reach_of(const struct inquiry *self, int rank, int other,
                                       bool is_port)
{
    struct weft_topo_reach reach = { .size = sizeof(reach) };

    REQUIRE_OK((is_port ? self->ops->reach_port : self->ops->reach_peer)(self->survey, rank, other,
                                                                         &reach));
    EXPECT(reach.path && *reach.path && reach.bandwidth >= 0,
           "the reach of rank %d to %s %d has no path, or no valid bandwidth", rank,
           is_port ? "port" : "rank", other);
    return reach;
}

JOB_CHECK(check_nics)
{
    for (int rank = 0; rank < self->job.nranks; rank++) {
        struct weft_topo_nics nics = nics_of(self, rank);
        uint64_t seen = 0;
        EXPECT(nics.reason && *nics.reason, "nics() gives rank %d no reason", rank);
        for (int i = 0; i < nics.count + nics.standby_count; i++) {
            int port = i < nics.count ? nics.ports[i] : nics.standbys[i - nics.count];
            EXPECT(port >= 0 && port < self->job.nports,
                   "rank %d gets port %d, which does not exist", rank, port);
            EXPECT(!(seen >> port & 1), "rank %d gets port %d twice", rank, port);
            seen |= 1ULL << port;
        }
    }
}

static void every_rank_gets_ports_that_exist(const struct subject *subject)
{
    for_each_job(subject, check_nics);
}

JOB_CHECK(check_reach)
{
    for (int rank = 0; rank < self->job.nranks; rank++) {
        for (int peer = 0; peer < rank; peer++) {
            struct weft_topo_reach there = reach_of(self, rank, peer, false);
            struct weft_topo_reach back = reach_of(self, peer, rank, false);
            EXPECT(there.direct == back.direct && there.capable == back.capable,
                   "ranks %d and %d disagree on P2P between them", peer, rank);
            EXPECT(there.capable || !there.direct, "ranks %d and %d are direct but not capable",
                   peer, rank);
        }
        for (int port = 0; port < self->job.nports; port++) {
            struct weft_topo_reach reach = reach_of(self, rank, port, true);
            EXPECT(!reach.direct || self->ports[port].gdr,
                   "rank %d gets GDR on port %d, which has none", rank, port);
            EXPECT(!reach.direct || seating >= ON_GPUS, "rank %d gets GDR, but has no GPU", rank);
            EXPECT(reach.direct || !reach.capable, "port %d may send from rank %d, but not receive",
                   port, rank);
        }
    }
}

static void p2p_and_gdr_are_consistent(const struct subject *subject)
{
    for_each_job(subject, check_reach);
}

JOB_CHECK(check_groups)
{
    int leader[MOST_PORTS + 1];
    bool listed[MOST_PORTS + 1];
    int nports = self->job.nports;

    memset(leader, 0xff, sizeof(leader));
    memset(listed, 0xff, sizeof(listed));
    REQUIRE_OK(self->ops->group_ports(self->survey, leader, listed));
    EXPECT(leader[nports] == -1 && ((unsigned char *)listed)[nports] > 1,
           "group_ports() writes past port %d", nports - 1);
    for (int port = 0; port < nports; port++) {
        EXPECT(((unsigned char *)listed)[port] <= 1, "group_ports() does not set listed[%d]", port);
        EXPECT(leader[port] >= 0 && leader[port] <= port && leader[leader[port]] == leader[port],
               "the leader of port %d is %d, which is not the first of its group", port,
               leader[port]);
        EXPECT(self->job.can_fuse || leader[port] == port,
               "port %d is fused, though the net cannot", port);
    }
}

static void groups_of_ports_have_a_first_one(const struct subject *subject)
{
    for_each_job(subject, check_groups);
}

/* Each rank of a host has a survey of its own, and asks other questions in another order. */
JOB_CHECK(check_agreement)
{
    struct inquiry twin;
    int ports[MOST_RANKS][MOST_PORTS];
    int counts[MOST_RANKS] = { 0 };
    int nranks = self->job.nranks;

    for (int rank = 0; rank < nranks; rank++) {
        struct weft_topo_nics nics = nics_of(self, rank);
        counts[rank] = nics.count;
        memcpy(ports[rank], nics.ports, (size_t)nics.count * sizeof(int));
    }
    struct weft_topo_nics kept = nics_of(self, 0);
    begin(&twin, instance, seating, nranks, self->job.nports);
    for (int i = 0; i < nranks; i++) {
        int rank = (2 * nranks - 2 - i) % nranks;
        struct weft_topo_nics nics = nics_of(&twin, rank);
        EXPECT(nics.count == counts[rank] &&
                   memcmp(nics.ports, ports[rank], (size_t)nics.count * sizeof(int)) == 0,
               "two surveys give rank %d different ports; answers must not depend on what was "
               "asked before",
               rank);
        EXPECT(reach_of(&twin, rank, 0, true).direct == reach_of(&twin, rank, 0, true).direct &&
                   (!rank || reach_of(&twin, rank, 0, false).direct ==
                                 reach_of(&twin, rank, 0, false).direct),
               "the reach of rank %d changes when it is asked again", rank);
    }
    nics_of(&twin, nranks - 1);
    EXPECT(
        memcmp(kept.ports, ports[0], (size_t)counts[0] * sizeof(int)) == 0,
        "a call on another survey changes the ports of rank %d; keep each survey's answers in it",
        0);
    twin.ops->release(twin.survey);
}

static void surveys_agree_and_are_independent(const struct subject *subject)
{
    for_each_job(subject, check_agreement);
}

static json_object *description_of(const struct inquiry *self)
{
    char *text = NULL;

    REQUIRE_OK(self->ops->describe(self->survey, &text));
    const char *fault = topo_description_fault(text);
    EXPECT(!fault, "describe() is not as weft/topo.h says: %s", fault);
    json_object *json = json_tokener_parse(text);
    free(text);
    return json;
}

JOB_CHECK(check_description)
{
    struct weft_topo_inventory inventory = { .size = sizeof(inventory) };

    REQUIRE_OK(self->ops->inventory(self->survey, &inventory));
    EXPECT(inventory.ngpus >= 0 && (!inventory.ngpus || (inventory.gpus && inventory.arch)),
           "inventory() has %d GPUs, but lacks their seats or arch", inventory.ngpus);
    EXPECT(!self->job.ports || inventory.nports == self->job.nports, "inventory() has %d ports",
           inventory.nports);
    for (int port = 0; self->job.ports && port < inventory.nports; port++)
        EXPECT(strcmp(inventory.ports[port].name, self->names[port]) == 0,
               "inventory() calls port %d \"%s\"", port, inventory.ports[port].name);
    size_t ngpus = (size_t)inventory.ngpus;
    size_t nports = (size_t)inventory.nports;

    json_object *machine = description_of(self);
    EXPECT(length_of(machine, "nic_nodes") == nports && length_of(machine, "ranks") == ngpus,
           "describe() has %zu ports and %zu GPUs, and inventory() %zu and %zu",
           length_of(machine, "nic_nodes"), length_of(machine, "ranks"), nports, ngpus);
    for (int port = 0; self->job.ports && port < self->job.nports; port++) {
        bool is_there = false;
        for (size_t i = 0; i < nports; i++)
            is_there |=
                strcmp(text_of(
                           item_of(machine, "nodes",
                                   (size_t)json_object_get_int64(item_of(machine, "nic_nodes", i))),
                           "name"),
                       self->names[port]) == 0;
        EXPECT(is_there, "describe() has no port named %s", self->names[port]);
    }
    json_object_put(machine);
}

static void the_description_and_the_inventory_show_the_machine(const struct subject *subject)
{
    struct weft_instance *instance;
    struct inquiry alone = { { sizeof(alone.job), .nhosts = 1 }, .text = "for the machine alone" };

    for_each_job(subject, check_description);
    REQUIRE_OK(weft_instance_open("topo", subject->name, QUIETLY, &instance));
    alone.ops = instance->ops;
    REQUIRE_OK(alone.ops->survey(instance->context, &alone.job, &alone.survey));
    check_description(&alone, instance, ON_THE_HOST);
    alone.ops->release(alone.survey);
    weft_instance_close(instance);
}

static void a_file_that_does_not_exist_is_an_error(const struct subject *subject)
{
    struct weft_topo_job job = { sizeof(job), "/no/such/machine.xml", .nhosts = 1 };
    struct weft_instance *instance;
    char *text = NULL;
    void *survey;

    REQUIRE_OK(weft_instance_open("topo", subject->name, QUIETLY, &instance));
    const struct weft_topo_ops *ops = instance->ops;
    forget_reason();
    weft_status status = ops->survey(instance->context, &job, &survey);
    if (status == WEFT_OK) {
        status = ops->describe(survey, &text);
        ops->release(survey);
    }
    check_has_reason(status, "describing a file that does not exist");
    free(text);
    weft_instance_close(instance);
}

static void exchange(struct member *self)
{
    member_try(self, (struct trial){ .kind = TRIAL_ALL_TO_ALL, .count = 70001 }, 0);
}

static void a_job_on_two_hosts_runs_with_it(const struct subject *subject)
{
    char settings[256];

    snprintf(settings, sizeof(settings),
             "\"topo\": {\"select\": \"%s\"}, \"wait\": {\"timeout\": 20}", subject->name);
    trial_job_run(&(struct trial_job){ 4, 2, .settings = settings, .most_bytes = 300000,
                                       .label = subject->name, .run = exchange });
}

static void use_once(const struct subject *subject)
{
    struct weft_instance *instance;
    struct inquiry inquiry;

    REQUIRE_OK(weft_instance_open("topo", subject->name, QUIETLY, &instance));
    begin(&inquiry, instance, ON_GPUS, 3, 8);
    check_nics(&inquiry, instance, ON_GPUS);
    check_groups(&inquiry, instance, ON_GPUS);
    check_description(&inquiry, instance, ON_GPUS);
    inquiry.ops->release(inquiry.survey);
    weft_instance_close(instance);
}

static void the_descriptor_is_whole(const struct subject *subject)
{
    check_descriptor("topo", subject);
}

static void it_opens_on_several_threads(const struct subject *subject)
{
    check_on_threads(use_once, subject);
}

static void a_survey_leaves_nothing_behind(const struct subject *subject)
{
    check_nothing_is_left(use_once, NULL, subject);
}

static const struct conformance_case cases[] = {
    PLAIN_CASE(the_descriptor_is_whole),
    PLAIN_CASE(every_rank_gets_ports_that_exist),
    PLAIN_CASE(p2p_and_gdr_are_consistent),
    PLAIN_CASE(groups_of_ports_have_a_first_one),
    PLAIN_CASE(surveys_agree_and_are_independent),
    PLAIN_CASE(the_description_and_the_inventory_show_the_machine),
    PLAIN_CASE(a_file_that_does_not_exist_is_an_error),
    PLAIN_CASE(a_job_on_two_hosts_runs_with_it),
    PLAIN_CASE(it_opens_on_several_threads),
    PLAIN_CASE(a_survey_leaves_nothing_behind),
    { 0 },
};

const struct conformance_case *const topo_suite[] = { cases, NULL };
