/* A link map as text, as JSON and as a heat map. */
#include <sys/param.h>

#include "commands.h"
#include "output.h"
#include "perf/json_add.h"
#include "perf/link_map.h"

#define MOST_LINES 20

static const char *port_name(const struct link_map *map, int host, int rail)
{
    const char *own = map->hosts[host].ports[rail].name;
    return *own ? own : map->rail_names[rail];
}

static const char *cause_at(const struct link_map *map, int host, int rail)
{
    return *map->hosts[host].ports[rail].name ? map->causes[host * map->rail_count + rail]
                                              : "the host has no such port, or it is down";
}

static void print_port(const struct link_map *map, int host, int rail)
{
    print_text(map->hosts[host].name, 0);
    putchar(' ');
    print_text(port_name(map, host, rail), 0);
}

static void print_rail(const struct link_map *map, int rail)
{
    long counts[LINK_DEAD + 1] = { 0 };
    float least = 0;
    float most = 0;

    for (int from = 0; from < map->host_count; from++) {
        for (int to = 0; to < map->host_count; to++) {
            float mbit = map_sample(map, to, from, rail)->mbit;
            counts[map_state(map, from, to, rail)] += from != to;
            least = mbit > 0 && (least == 0 || mbit < least) ? mbit : least;
            most = MAX(most, mbit);
        }
    }
    print_text(map->rail_names[rail], 16);
    printf(" %6ld %6ld %6ld %10.0f %10.0f\n", counts[LINK_FINE], counts[LINK_SLOW],
           counts[LINK_DEAD] + counts[LINK_DAMAGES], least, most);
}

static void print_link(const struct link_map *map, int from, int to, int rail)
{
    enum link_state state = map_state(map, from, to, rail);

    printf("%-7s ", link_state_name(state));
    print_port(map, from, rail);
    printf(" -> ");
    print_port(map, to, rail);
    if (state == LINK_SLOW)
        printf(": %.0f Mbit/s where %.0f is usual, %u retransmits",
               map_sample(map, to, from, rail)->mbit, map->usual[rail],
               map_sample(map, from, to, rail)->retransmits);
    putchar('\n');
}

static void print_cause(const struct link_map *map, int host, int rail)
{
    if (!*cause_at(map, host, rail))
        return;
    printf("  ");
    print_text(map->hosts[host].name, 0);
    printf(": ");
    print_text(cause_at(map, host, rail), 0);
    putchar('\n');
}

static void print_blame(const struct link_map *map, int rail)
{
    bool has_blamed = false;

    for (int host = 0; host < map->host_count; host++) {
        if (map_blame(map, host, rail) == LINK_FINE)
            continue;
        has_blamed = true;
        printf("Check ");
        print_port(map, host, rail);
        printf(": it is %s with every other host.\n", link_state_name(map_blame(map, host, rail)));
        print_cause(map, host, rail);
    }
    for (int host = 0, shown = 0; !has_blamed && host < map->host_count && shown < MOST_LINES;
         host++) {
        shown += *cause_at(map, host, rail) != '\0';
        print_cause(map, host, rail);
    }
}

void map_print_text(const struct link_map *map)
{
    long bad = map_count_bad(map);
    long shown = 0;

    printf("%-16s %6s %6s %6s %10s %10s\n", "# rail", "ok", "slow", "dead", "min Mbit/s",
           "max Mbit/s");
    for (int rail = 0; rail < map->rail_count; rail++)
        print_rail(map, rail);
    for (int rail = 0; rail < map->rail_count; rail++)
        for (int from = 0; from < map->host_count; from++)
            for (int to = 0; to < map->host_count; to++)
                if (map_state(map, from, to, rail) != LINK_FINE && shown++ < MOST_LINES)
                    print_link(map, from, to, rail);
    if (bad > MOST_LINES)
        printf("and %ld more; --json and --svg show all\n", bad - MOST_LINES);
    for (int rail = 0; bad && rail < map->rail_count; rail++)
        print_blame(map, rail);
    if (!bad)
        puts("All links are fine.");
}

static void add_link(const struct link_map *map, int from, int to, int rail, json_object *list)
{
    json_object *json = json_add(list, NULL, json_object_new_object());
    const struct map_sample *sample = map_sample(map, to, from, rail);

    json_add(json, "from", json_object_new_int(from));
    json_add(json, "to", json_object_new_int(to));
    json_add(json, "state",
             json_object_new_string(link_state_name(map_state(map, from, to, rail))));
    json_add(json, "mbit_per_s", json_object_new_double(sample->mbit));
    json_add(json, "retransmits",
             json_object_new_int64((int64_t)map_sample(map, from, to, rail)->retransmits));
}

static void add_rail(const struct link_map *map, int rail, json_object *list)
{
    json_object *json = json_add(list, NULL, json_object_new_object());

    json_add(json, "name", json_object_new_string(map->rail_names[rail]));
    json_add(json, "usual_mbit_per_s", json_object_new_double(map->usual[rail]));
    json_object *ports = json_add(json, "ports", json_object_new_array());
    json_object *links = json_add(json, "links", json_object_new_array());
    for (int host = 0; host < map->host_count; host++) {
        json_object *port = json_add(ports, NULL, json_object_new_object());
        const char *cause = cause_at(map, host, rail);
        json_add(port, "name", json_object_new_string(port_name(map, host, rail)));
        json_add(port, "state",
                 json_object_new_string(link_state_name(map_blame(map, host, rail))));
        json_add(port, "error", *cause ? json_object_new_string(cause) : NULL);
        for (int to = 0; to < map->host_count; to++)
            if (to != host)
                add_link(map, host, to, rail, links);
    }
}

void map_print_json(const struct link_map *map)
{
    json_object *root = json_object_new_object();

    json_add(root, "net", json_object_new_string(map->net));
    json_add(root, "bad_links", json_object_new_int64(map_count_bad(map)));
    json_object *hosts = json_add(root, "hosts", json_object_new_array());
    for (int host = 0; host < map->host_count; host++)
        json_add(hosts, NULL, json_object_new_string(map->hosts[host].name));
    json_object *rails = json_add(root, "rails", json_object_new_array());
    for (int rail = 0; rail < map->rail_count; rail++)
        add_rail(map, rail, rails);
    output_json(stdout, root);
    json_object_put(root);
}

enum {
    LABELS = 130, /* the room for host names */
    MARGIN = 16,
    HEADING = 30,
    LEGEND = 44,
    NUMBERED_HOSTS = 12, /* up to here, a cell holds its rate */
};

static int cell_size(const struct link_map *map)
{
    return map->host_count <= NUMBERED_HOSTS ? 56 : 14;
}

static void draw_cell(const struct link_map *map, int from, int to, int rail, FILE *file)
{
    static const char *const colours[] = { "#2166ac", "#f4a742", "#b2182b", "#b2182b" };
    enum link_state state = map_state(map, from, to, rail);
    double mbit = map_sample(map, to, from, rail)->mbit;
    double share = state == LINK_FINE && map->usual[rail] > 0 ? MIN(mbit / map->usual[rail], 1) : 1;
    int size = cell_size(map);

    fprintf(file,
            "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\" "
            "fill-opacity=\"%.2f\"><title>",
            to * size, from * size, size - 1, size - 1, colours[state], share);
    write_xml_text(file, map->hosts[from].name);
    fputs(" to ", file);
    write_xml_text(file, map->hosts[to].name);
    fprintf(file, ": %s, %.0f Mbit/s</title></rect>\n", link_state_name(state), mbit);
    if (map->host_count > NUMBERED_HOSTS)
        return;
    fprintf(file, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\" fill=\"%s\">",
            to * size + size / 2, from * size + size / 2 + 4,
            state == LINK_SLOW ? "black" : "white");
    if (state <= LINK_SLOW)
        fprintf(file, "%.0f</text>\n", mbit);
    else
        fprintf(file, "%s</text>\n", link_state_name(state));
}

static void draw_rail(const struct link_map *map, int rail, int top, FILE *file)
{
    int size = cell_size(map);

    fprintf(file, "<text x=\"%d\" y=\"%d\" font-size=\"15\" font-weight=\"bold\">", MARGIN,
            top + HEADING);
    write_xml_text(file, map->rail_names[rail]);
    fprintf(file, "</text>\n<g transform=\"translate(%d %d)\">\n", LABELS, top + LABELS);
    for (int host = 0; host < map->host_count; host++) {
        fprintf(file, "<text x=\"-6\" y=\"%d\" text-anchor=\"end\">", host * size + size / 2 + 4);
        write_xml_text(file, map->hosts[host].name);
        fprintf(file, "</text><text transform=\"translate(%d -6) rotate(-90)\">",
                host * size + size / 2 + 4);
        write_xml_text(file, map->hosts[host].name);
        fputs("</text>\n", file);
        for (int to = 0; to < map->host_count; to++)
            if (to != host)
                draw_cell(map, host, to, rail, file);
    }
    fputs("</g>\n", file);
}

void map_write_svg(const struct link_map *map, FILE *file)
{
    int side = LABELS + map->host_count * cell_size(map) + MARGIN;

    fprintf(
        file,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
        "font-family=\"sans-serif\" font-size=\"11\">\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
        "<text x=\"%d\" y=\"20\">Mbit/s from the host of the row to that of the column.</text>\n"
        "<text x=\"%d\" y=\"36\">Blue is fine, and paler is slower. Orange is slow. Red is "
        "dead.</text>\n",
        MAX(side, 400), LEGEND + map->rail_count * side, MARGIN, MARGIN);
    for (int rail = 0; rail < map->rail_count; rail++)
        draw_rail(map, rail, LEGEND + rail * side, file);
    fputs("</svg>\n", file);
}
