/* The report of `weft doctor` as people read it. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "doctor/cluster.h"
#include "json_text.h"

#define MAX_DIGITS 9

/** "node07" is the stem "node" and the number 7, of two digits. */
struct numbered {
    const char *name;
    int stem, digits;
    long number;
};

static struct numbered numbered_item(json_object *group, const char *list, size_t index)
{
    json_object *item = item_of(group, list, index);
    struct numbered found = { .name = item ? json_object_get_string(item) : "" };

    found.stem = (int)strlen(found.name);
    for (; found.stem && isdigit((unsigned char)found.name[found.stem - 1]) &&
           found.digits < MAX_DIGITS;
         found.stem--)
        found.digits++;
    found.number = strtol(found.name + found.stem, NULL, 10);
    return found;
}

static bool have_one_stem(struct numbered a, struct numbered b)
{
    return a.digits && b.digits && a.stem == b.stem && strncmp(a.name, b.name, (size_t)a.stem) == 0;
}

/* Whether @p b is what counting on from @p a gives, in its zeros too. */
static bool follows(struct numbered a, struct numbered b)
{
    char next[MAX_DIGITS + 2];

    snprintf(next, sizeof(next), "%0*ld", a.digits, a.number + 1);
    return have_one_stem(a, b) && strcmp(next, b.name + b.stem) == 0;
}

/* As Slurm and pdsh take them: "login,node[01-03,07]". Bare numbers get no brackets. */
static void print_ranges(json_object *group, const char *list)
{
    struct numbered before = { .name = "" };

    for (size_t i = 0; i < length_of(group, list); i++) {
        struct numbered item = numbered_item(group, list, i);
        struct numbered after = numbered_item(group, list, i + 1);
        char stem[256];
        snprintf(stem, sizeof(stem), "%.*s", item.stem, item.name);
        if (!have_one_stem(before, item)) {
            fputs(i ? "," : "", stdout);
            print_text(stem, 0);
            printf("%s%s", *stem && have_one_stem(item, after) ? "[" : "", item.name + item.stem);
        } else if (!follows(before, item) || !follows(item, after)) {
            printf("%c%s", follows(before, item) ? '-' : ',', item.name + item.stem);
        }
        if (*stem && have_one_stem(before, item) && !have_one_stem(item, after))
            putchar(']');
        before = item;
    }
}

static void start_line(json_object *item)
{
    print_text(text_of(item, "level"), 6);
    print_text(text_of(item, "topic"), 14);
    putchar(' ');
}

/* What is fine in a way of its own on each node, such as its addresses, would fill the screen. */
static void print_finding(json_object *finding, size_t nodes)
{
    size_t count = length_of(finding, "hosts");

    if (strcmp(text_of(finding, "level"), "ok") == 0 && 2 * count <= nodes)
        return;
    start_line(finding);
    if (count < nodes) {
        print_ranges(finding, "hosts");
        fputs(": ", stdout);
    }
    print_text(text_of(finding, "text"), 0);
    putchar('\n');
}

static void print_difference(json_object *difference, size_t nodes)
{
    json_object *usual = item_of(difference, "values", 0);
    bool is_commonest =
        length_of(usual, "hosts") > length_of(item_of(difference, "values", 1), "hosts");
    size_t named = length_of(usual, "hosts"); /* a host counts twice if its ranks differ */
    json_object *value;

    start_line(difference);
    print_text(text_of(difference, "name"), 0);
    fputs(": ", stdout);
    for (size_t i = 1; (value = item_of(difference, "values", i)); i++) {
        print_text(text_of(value, "value"), 0);
        fputs(" on ", stdout);
        print_ranges(value, "hosts");
        fputs("; ", stdout);
        named += length_of(value, "hosts");
    }
    print_text(text_of(usual, "value"), 0);
    fputs(" on ", stdout);
    if (is_commonest && named <= nodes)
        printf("the other %zu", length_of(usual, "hosts"));
    else
        print_ranges(usual, "hosts");
    putchar('\n');
}

void print_cluster(json_object *cluster, bool names_nodes)
{
    size_t nodes = length_of(cluster, "hosts");
    json_object *each;

    if (names_nodes) {
        printf("%zu node%s: ", nodes, nodes > 1 ? "s" : "");
        print_ranges(cluster, "hosts");
        putchar('\n');
    }
    for (size_t i = 0; (each = item_of(cluster, "findings", i)); i++)
        print_finding(each, nodes);
    if (length_of(cluster, "missing_ranks")) {
        printf("FAIL  %-14s no report came from rank%s ", "silent",
               length_of(cluster, "missing_ranks") > 1 ? "s" : "");
        print_ranges(cluster, "missing_ranks");
        puts(": a host is down or cut off, or runs Weft 0.1.0");
    }
    if (length_of(cluster, "differences"))
        puts("\nWhere the nodes differ:");
    else if (nodes > 1)
        puts("\nThe nodes agree in release, settings, NICs, MTU and GPUs.");
    for (size_t i = 0; (each = item_of(cluster, "differences", i)); i++)
        print_difference(each, nodes);
}
