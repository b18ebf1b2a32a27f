#include "conformance/topo_description.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "json_text.h"

static _Thread_local char fault[256];

__attribute__((format(printf, 2, 3))) static bool expect(bool holds, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!holds)
        vsnprintf(fault, sizeof(fault), format, arguments);
    va_end(arguments);
    return holds;
}

/* A member of @p type. For json_type_double, any number will do. */
static bool has(json_object *object, const char *place, const char *key, json_type type,
                bool optional)
{
    json_object *member = json_object_object_get(object, key);
    bool fits = json_object_is_type(member, type) ||
                (type == json_type_double && json_object_is_type(member, json_type_int));

    return expect(fits || (optional && !member), "%s needs the %s \"%s\"", place,
                  type == json_type_double ? "number" : json_type_to_name(type), key);
}

static bool is_index(json_object *number, size_t count)
{
    return json_object_is_type(number, json_type_int) &&
           (size_t)json_object_get_int64(number) < count && json_object_get_int64(number) >= 0;
}

static bool names_node(json_object *machine, json_object *number, const char *place,
                       const char *kind)
{
    if (!expect(is_index(number, length_of(machine, "nodes")), "%s is no index into \"nodes\"",
                place))
        return false;
    const char *found =
        text_of(item_of(machine, "nodes", (size_t)json_object_get_int64(number)), "kind");
    return expect(!kind || strcmp(found, kind) == 0, "%s names a node of kind \"%s\", not \"%s\"",
                  place, found, kind);
}

static bool is_node(json_object *machine, json_object *node, const char *place)
{
    size_t count = length_of(machine, "nodes");
    size_t depth = 0;

    if (!has(node, place, "kind", json_type_string, false) ||
        !has(node, place, "name", json_type_string, false) ||
        !has(node, place, "parent", json_type_int, false) ||
        !has(node, place, "bus_id", json_type_string, true) ||
        !has(node, place, "model", json_type_string, true) ||
        !has(node, place, "bandwidth", json_type_double, true) ||
        !expect(*text_of(node, "name"), "%s has an empty name", place))
        return false;
    for (; node && number_of(node, "parent") != -1 && depth < count; depth++)
        node = item_of(machine, "nodes", (size_t)number_of(node, "parent"));
    return expect(node && depth < count,
                  "the parents of %s do not lead to a node whose parent is -1", place);
}

static size_t count_words(const char *text)
{
    size_t count = *text != '\0';

    for (; *text; text++)
        count += *text == ' ';
    return count;
}

static bool uses_ports(json_object *machine, json_object *user, const char *place, const char *kind)
{
    size_t nports = length_of(machine, "nic_nodes");
    const char *gdr = text_of(user, "gdr");

    if (!has(user, place, "node", json_type_int, false) ||
        !names_node(machine, json_object_object_get(user, "node"), place, kind) ||
        !has(user, place, "nic_path", json_type_string, false) ||
        !has(user, place, "gdr", json_type_string, true) ||
        !has(user, place, "uses", json_type_array, false))
        return false;
    for (size_t i = 0; i < length_of(user, "uses"); i++)
        if (!expect(is_index(item_of(user, "uses", i), nports),
                    "\"uses\" of %s has what is no index into \"nic_nodes\"", place))
            return false;
    return expect(count_words(text_of(user, "nic_path")) == nports,
                  "\"nic_path\" of %s needs a word for each of the %zu ports", place, nports) &&
           expect(!*gdr || (count_words(gdr) == nports && strlen(gdr) == 2 * nports - 1 &&
                            !gdr[strspn(gdr, "01 ")]),
                  "\"gdr\" of %s needs a 0 or a 1 for each of the %zu ports", place, nports) &&
           expect(!nports || length_of(user, "uses"), "%s uses no port", place);
}

static bool is_gpu(json_object *machine, json_object *user, const char *place)
{
    return uses_ports(machine, user, place, "gpu");
}

static bool is_numa_node(json_object *machine, json_object *user, const char *place)
{
    return uses_ports(machine, user, place, "cpu");
}

static bool is_port(json_object *machine, json_object *number, const char *place)
{
    return names_node(machine, number, place, "port");
}

static bool is_link(json_object *machine, json_object *link, const char *place)
{
    return has(link, place, "type", json_type_string, false) &&
           has(link, place, "bandwidth", json_type_double, false) &&
           names_node(machine, json_object_object_get(link, "from"), place, NULL) &&
           names_node(machine, json_object_object_get(link, "to"), place, NULL);
}

static bool is_note(json_object *machine, json_object *note, const char *place)
{
    (void)machine;
    return expect(json_object_is_type(note, json_type_string), "%s is no string", place);
}

static bool is_machine(json_object *machine)
{
    static const struct {
        const char *key;
        bool optional;
        bool (*is_item)(json_object *machine, json_object *item, const char *place);
    } lists[] = { { "nodes", false, is_node }, { "nic_nodes", false, is_port },
                  { "ranks", false, is_gpu },  { "numa_nodes", false, is_numa_node },
                  { "links", true, is_link },  { "notes", true, is_note } };
    char place[48];

    if (!expect(json_object_is_type(machine, json_type_object), "it is no JSON object") ||
        !has(machine, "it", "source", json_type_string, false) ||
        !has(machine, "it", "policy", json_type_string, false))
        return false;
    for (size_t list = 0; list < sizeof(lists) / sizeof(lists[0]); list++) {
        const char *key = lists[list].key;
        if (!has(machine, "it", key, json_type_array, lists[list].optional))
            return false;
        for (size_t i = 0; i < length_of(machine, key); i++) {
            snprintf(place, sizeof(place), "%s[%zu]", key, i);
            if (!lists[list].is_item(machine, item_of(machine, key, i), place))
                return false;
        }
    }
    return expect(length_of(machine, "numa_nodes"),
                  "\"numa_nodes\" is empty, but a machine has at least one");
}

const char *topo_description_fault(const char *text)
{
    json_tokener *tokener = json_tokener_new();

    if (!tokener)
        return "there is no memory to read it";
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *machine =
        text ? json_tokener_parse_ex(tokener, text, (int)strlen(text) + 1) : NULL;
    bool is_sound = is_machine(machine);
    json_object_put(machine);
    json_tokener_free(tokener);
    return is_sound ? NULL : fault;
}
