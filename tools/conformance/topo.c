/* What a topo component must do, for ranks on this machine's memory and ports that are virtual. */
#include <json-c/json.h>
#include <weft/instance.h>
#include <weft/topo.h>

#include "conformance/suite.h"

#define RANKS 4
#define PORTS 3

static const struct weft_topo_seat seats[RANKS] = {
    { "", -1 }, { "", -1 }, { "", -1 }, { "", -1 }
};
static const struct weft_topo_port ports[PORTS] = { { "a", NULL, 10000, false },
                                                    { "b", NULL, 10000, false },
                                                    { "c", NULL, 10000, false } };

static void with_survey(const struct subject *subject, int nports,
                        void (*check)(const struct weft_topo_ops *ops, void *survey, int nports))
{
    struct weft_topo_job job = { sizeof(job), NULL, 2, RANKS, seats, nports, ports, true, false };
    struct weft_instance *instance;
    void *survey;

    REQUIRE_OK(weft_instance_open("topo", subject->name, NULL, &instance));
    const struct weft_topo_ops *ops = instance->ops;
    REQUIRE_OK(ops->survey(instance->context, &job, &survey));
    check(ops, survey, nports);
    ops->release(survey);
    weft_instance_close(instance);
}

static void check_nics(const struct weft_topo_ops *ops, void *survey, int nports)
{
    for (int rank = 0; rank < RANKS; rank++) {
        struct weft_topo_nics nics = { .size = sizeof(nics) };
        unsigned seen = 0;
        REQUIRE_OK(ops->nics(survey, rank, &nics));
        REQUIRE(nics.count >= 1 && nics.count <= nports && nics.reason);
        for (int i = 0; i < nics.count; i++) {
            REQUIRE(nics.ports[i] >= 0 && nics.ports[i] < nports && !(seen >> nics.ports[i] & 1));
            seen |= 1U << nics.ports[i];
        }
    }
}

static void every_rank_gets_ports_that_exist(const struct subject *subject)
{
    for (int nports = 1; nports <= PORTS; nports++)
        with_survey(subject, nports, check_nics);
}

static void check_rest(const struct weft_topo_ops *ops, void *survey, int nports)
{
    struct weft_topo_reach there = { .size = sizeof(there) };
    struct weft_topo_reach back = there;
    int leader[PORTS];
    bool listed[PORTS];
    char *text;

    REQUIRE_OK(ops->reach_peer(survey, 0, RANKS - 1, &there));
    REQUIRE_OK(ops->reach_peer(survey, RANKS - 1, 0, &back));
    CHECK(there.direct == back.direct && there.capable == back.capable);
    REQUIRE_OK(ops->group_ports(survey, leader, listed));
    for (int port = 0; port < nports; port++)
        CHECK(leader[port] >= 0 && leader[port] <= port && leader[leader[port]] == leader[port]);
    REQUIRE_OK(ops->describe(survey, &text));
    json_object *json = json_tokener_parse(text);
    CHECK(json_object_is_type(json, json_type_object));
    json_object_put(json);
    free(text);
}

static void peers_groups_and_the_description_are_consistent(const struct subject *subject)
{
    with_survey(subject, PORTS, check_rest);
}

static const struct conformance_case cases[] = {
    PLAIN_CASE(every_rank_gets_ports_that_exist),
    PLAIN_CASE(peers_groups_and_the_description_are_consistent),
    { 0 },
};

const struct conformance_case *const topo_suite[] = { cases, NULL };
