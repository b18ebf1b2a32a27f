#include <stdio.h>
#include <sys/param.h>

#include "commands.h"
#include "topo/view.h"

static void print_links(json_object *machine, long id, int depth)
{
    json_object *link;
    int printed = 0;

    for (size_t i = 0; (link = item_of(machine, "links", i)); i++) {
        if (number_of(link, "from") != id)
            continue;
        if (printed++)
            fputs(", ", stdout);
        else
            printf("%*slinks: ", 2 * depth + 4, "");
        print_text(text_of(node_at(machine, number_of(link, "to")), "name"), 0);
        printf(" (%s %s)", text_of(link, "type"), text_of(link, "bandwidth"));
    }
    fputs(printed ? "\n" : "", stdout);
}

static void print_node(void *machine, long id, int depth)
{
    static const char *const details[] = { "bus_id", "model" };
    json_object *node = node_at(machine, id);

    printf("%*s", 2 * depth, "");
    print_text(text_of(node, "name"), 0);
    for (int i = 0; i < 2; i++) {
        fputs(*text_of(node, details[i]) ? "  " : "", stdout);
        print_text(text_of(node, details[i]), 0);
    }
    if (*text_of(node, "bandwidth") && depth)
        printf("  %s GB/s", text_of(node, "bandwidth"));
    putchar('\n');
    print_links(machine, id, depth);
}

static int column_width(json_object *machine, size_t port)
{
    long id = json_object_get_int(item_of(machine, "nic_nodes", port));
    return (int)MAX(strlen(text_of(node_at(machine, id), "name")), 5) + 2;
}

static void print_row(json_object *machine, json_object *user)
{
    const char *paths = text_of(user, "nic_path");
    const char *gdr = text_of(user, "gdr");
    json_object *index;

    print_text(text_of(node_at(machine, number_of(user, "node")), "name"), 10);
    for (size_t port = 0; port < length_of(machine, "nic_nodes"); port++) {
        int length = (int)strcspn(paths, " ");
        bool direct = 2 * port < strlen(gdr) && gdr[2 * port] == '1';
        printf("%.*s%-*s", length, paths, column_width(machine, port) - length, direct ? "*" : "");
        paths += length + (paths[length] == ' ');
    }
    for (size_t i = 0; (index = item_of(user, "uses", i)); i++) {
        fputs(i ? " " : "", stdout);
        print_text(text_of(node_at(machine, port_node(machine, index)), "name"), 0);
    }
    putchar('\n');
}

static void print_table(json_object *machine)
{
    json_object *each;

    printf("\nPaths to the NICs (* with GDR), and those used under policy %s\n%-10s",
           text_of(machine, "policy"), "");
    for (size_t i = 0; (each = item_of(machine, "nic_nodes", i)); i++)
        print_text(text_of(node_at(machine, json_object_get_int(each)), "name"),
                   column_width(machine, i));
    puts("uses");
    for (size_t i = 0; (each = item_of(machine, "ranks", i)); i++)
        print_row(machine, each);
    for (size_t i = 0; (each = item_of(machine, "numa_nodes", i)); i++)
        print_row(machine, each);
}

void topo_print_text(json_object *machine)
{
    json_object *note;

    print_text(text_of(machine, "source"), 0);
    puts("\n");
    if (!topo_walk(machine, print_node, machine))
        usage_error("out of memory");
    if (length_of(machine, "nic_nodes"))
        print_table(machine);
    for (size_t i = 0; (note = item_of(machine, "notes", i)); i++) {
        fputs(i ? "" : "\n", stdout);
        print_text(json_object_get_string(note), 0);
        putchar('\n');
    }
}
