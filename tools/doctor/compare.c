/* Joins what nodes say alike, and finds the facts in which they differ. */
#include <stdio.h>
#include <string.h>

#include "doctor/cluster.h"
#include "json_text.h"
#include "perf/json_add.h"

#define KEY_BYTES 4096

static void copy_members(json_object *to, json_object *from, const char *const keys[])
{
    for (; *keys; keys++)
        json_add(to, *keys, json_object_new_string(text_of(from, *keys)));
}

/* The nodes come sorted, so the ranks of one host follow each other. */
static void add_host(json_object *group, json_object *node)
{
    size_t count = length_of(group, "hosts");
    json_object *hosts = json_object_object_get(group, "hosts");

    if (!hosts)
        hosts = json_add(group, "hosts", json_object_new_array());
    if (!count || strcmp(json_object_get_string(item_of(group, "hosts", count - 1)),
                         text_of(node, "host")) != 0)
        json_add(hosts, NULL, json_object_new_string(text_of(node, "host")));
}

/* The member of @p groups for items that are like @p item in @p keys, which it has copies of. */
static json_object *group_of(json_object *groups, json_object *item, const char *const keys[])
{
    char name[KEY_BYTES] = "";

    for (const char *const *key = keys; *key; key++)
        snprintf(name + strlen(name), sizeof(name) - strlen(name), "%s\t", text_of(item, *key));
    json_object *group = json_object_object_get(groups, name);
    if (!group)
        copy_members(group = json_add(groups, name, json_object_new_object()), item, keys);
    return group;
}

static void put_groups(json_object *list, json_object *groups)
{
    json_object_object_foreach(groups, name, group) {
        (void)name;
        json_add(list, NULL, json_object_get(group));
    }
    json_object_put(groups);
}

static void put_findings(json_object *list, json_object *nodes, size_t count)
{
    static const char *const keys[] = { "level", "topic", "text", NULL };
    json_object *groups = json_object_new_object();
    json_object *finding;

    for (size_t n = 0; n < count; n++) {
        json_object *node = json_object_array_get_idx(nodes, n);
        for (size_t i = 0; (finding = item_of(node, "findings", i)); i++)
            add_host(group_of(groups, finding, keys), node);
    }
    put_groups(list, groups);
}

/* Gives each fact its "value_of", by the number of the node. */
static json_object *collect_facts(json_object *nodes, size_t count)
{
    static const char *const keys[] = { "topic", "name", NULL };
    json_object *facts = json_object_new_object();
    json_object *fact;

    for (size_t n = 0; n < count; n++) {
        for (size_t i = 0; (fact = item_of(json_object_array_get_idx(nodes, n), "facts", i)); i++) {
            json_object *group = group_of(facts, fact, keys);
            if (!json_object_object_get(group, "value_of")) {
                json_add(group, "level", json_object_new_string(text_of(fact, "level")));
                json_add(group, "value_of", json_object_new_array());
            }
            json_object_array_put_idx(json_object_object_get(group, "value_of"), n,
                                      json_object_get(fact));
        }
    }
    return facts;
}

static int commonest_first(const void *left, const void *right)
{
    json_object *a = *(json_object *const *)left;
    json_object *b = *(json_object *const *)right;
    long difference = (long)length_of(b, "hosts") - (long)length_of(a, "hosts");

    return difference ? (int)difference
                      : strverscmp(json_object_get_string(item_of(a, "hosts", 0)),
                                   json_object_get_string(item_of(b, "hosts", 0)));
}

/* A node lacks a setting only along with its component or its release, which says more. */
static json_object *values_of(json_object *fact, json_object *nodes, size_t count)
{
    static const char *const keys[] = { "value", NULL };
    json_object *groups = json_object_new_object();
    json_object *values = json_object_new_array();
    json_object *none = json_tokener_parse("{\"value\": \"none\"}");

    for (size_t n = 0; n < count; n++) {
        json_object *node = json_object_array_get_idx(nodes, n);
        json_object *given = item_of(fact, "value_of", n);
        if (given ||
            (!flag_of(node, "is_partial") && strcmp(text_of(fact, "topic"), "setting") != 0))
            add_host(group_of(groups, given ? given : none, keys), node);
    }
    put_groups(values, groups);
    json_object_array_sort(values, commonest_first);
    json_object_put(none);
    return values;
}

static void put_differences(json_object *list, json_object *nodes, size_t count)
{
    json_object *facts = collect_facts(nodes, count);

    json_object_object_foreach(facts, name, fact) {
        (void)name;
        json_add(fact, "values", values_of(fact, nodes, count));
        json_object_object_del(fact, "value_of");
        if (length_of(fact, "values") > 1)
            json_add(list, NULL, json_object_get(fact));
    }
    json_object_put(facts);
}

/* Reports that are missing come last. */
static int by_host(const void *left, const void *right)
{
    json_object *a = *(json_object *const *)left;
    json_object *b = *(json_object *const *)right;

    return a && b ? strverscmp(text_of(a, "host"), text_of(b, "host")) : !a - !b;
}

static bool has_failure(json_object *cluster, const char *list)
{
    json_object *each;

    for (size_t i = 0; (each = item_of(cluster, list, i)); i++)
        if (strcmp(text_of(each, "level"), "FAIL") == 0)
            return true;
    return false;
}

json_object *compare_nodes(json_object *reports)
{
    json_object *cluster = json_object_new_object();
    json_object *missing = json_object_new_array();
    size_t count = 0;

    for (size_t rank = 0; rank < json_object_array_length(reports); rank++) {
        if (json_object_array_get_idx(reports, rank))
            count++;
        else
            json_add(missing, NULL, json_object_new_int((int)rank));
    }
    json_object_array_sort(reports, by_host);
    for (size_t n = 0; n < count; n++)
        add_host(cluster, json_object_array_get_idx(reports, n));
    json_add(cluster, "missing_ranks", missing);
    put_findings(json_add(cluster, "findings", json_object_new_array()), reports, count);
    put_differences(json_add(cluster, "differences", json_object_new_array()), reports, count);
    json_add(cluster, "ok",
             json_object_new_boolean(!length_of(cluster, "missing_ranks") &&
                                     !has_failure(cluster, "findings") &&
                                     !has_failure(cluster, "differences")));
    return cluster;
}
