/* The tree runs down the page, with the fabric as arcs on its left and each GPU's NICs on its
 * right. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "commands.h"
#include "output.h"
#include "topo/view.h"

enum {
    ROW = 28,
    BOX_HEIGHT = 22,
    BOX_WIDTH = 270,
    INDENT = 26,
    TOP = 76,
    ARCS = 150, /* the width of the space for them, on each side */
};

struct point {
    int x, y;
};

struct drawing {
    json_object *machine;
    struct point *points;
    int rows, right;
};

static void place(void *context, long id, int depth)
{
    struct drawing *drawing = context;

    drawing->points[id] = (struct point){ ARCS + depth * INDENT, TOP + drawing->rows++ * ROW };
    drawing->right = MAX(drawing->right, drawing->points[id].x + BOX_WIDTH);
}

static void draw_node(void *context, long id, int depth)
{
    const struct drawing *drawing = context;
    json_object *node = node_at(drawing->machine, id);
    struct point at = drawing->points[id];

    if (depth) {
        struct point parent = drawing->points[number_of(node, "parent")];
        printf("<path class=\"tree\" d=\"M%d %dV%dH%d\"/>\n", parent.x + INDENT / 2,
               parent.y + BOX_HEIGHT / 2, at.y, at.x);
    }
    printf("<rect class=\"");
    write_xml_text(stdout, text_of(node, "kind"));
    printf("\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"4\"/>\n<text x=\"%d\" y=\"%d\">"
           "<tspan font-weight=\"bold\">",
           at.x, at.y - BOX_HEIGHT / 2, BOX_WIDTH, BOX_HEIGHT, at.x + 6, at.y + 4);
    write_xml_text(stdout, text_of(node, "name"));
    printf("</tspan> ");
    write_xml_text(stdout, text_of(node, "bus_id"));
    putchar(' ');
    write_xml_text(stdout, text_of(node, "model"));
    puts("</text>");
    if (depth && *text_of(node, "bandwidth"))
        printf("<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%g GB/s</text>\n", at.x + BOX_WIDTH - 6,
               at.y + 4, json_object_get_double(json_object_object_get(node, "bandwidth")));
}

/* @p side is -1 for the left and 1 for the right. The title is left open for the caller. */
static void begin_arc(const struct drawing *drawing, const char *class, long from, long to,
                      int side)
{
    struct point a = drawing->points[from];
    struct point b = drawing->points[to];
    int edge = side < 0 ? 0 : BOX_WIDTH;
    int reach = 20 + (ARCS + 20) * abs(a.y - b.y) / (drawing->rows * ROW);
    int bend = side < 0 ? ARCS - reach : drawing->right + reach;

    printf("<path class=\"%s\" d=\"M%d %dC%d %d %d %d %d %d\"><title>", class, a.x + edge, a.y,
           bend, a.y, bend, b.y, b.x + edge, b.y);
    write_xml_text(stdout, text_of(node_at(drawing->machine, from), "name"));
    printf(" to ");
    write_xml_text(stdout, text_of(node_at(drawing->machine, to), "name"));
}

static void draw_arcs(const struct drawing *drawing)
{
    json_object *machine = drawing->machine;
    const char *users = length_of(machine, "ranks") ? "ranks" : "numa_nodes";
    json_object *each;
    json_object *index;

    for (size_t i = 0; (each = item_of(machine, "links", i)); i++) {
        begin_arc(drawing, "link", number_of(each, "from"), number_of(each, "to"), -1);
        printf(": ");
        write_xml_text(stdout, text_of(each, "type"));
        printf(", %s GB/s</title></path>\n", text_of(each, "bandwidth"));
    }
    for (size_t i = 0; (each = item_of(machine, users, i)); i++)
        for (size_t used = 0; (index = item_of(each, "uses", used)); used++) {
            begin_arc(drawing, "uses", number_of(each, "node"), port_node(machine, index), 1);
            puts("</title></path>");
        }
}

void topo_print_svg(json_object *machine)
{
    struct drawing drawing = { machine,
                               calloc(length_of(machine, "nodes") + 1, sizeof(struct point)), 0,
                               ARCS + BOX_WIDTH };

    if (!drawing.points || !topo_walk(machine, place, &drawing)) {
        free(drawing.points);
        usage_error("out of memory");
        return;
    }
    printf("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
           "font-family=\"sans-serif\" font-size=\"11\">\n"
           "<style>rect{fill:#eee;stroke:#888} .page{fill:#fff;stroke:none} .cpu{fill:#dbe7f6} "
           ".gpu,.fabric{fill:#dcf0d8} .port{fill:#fde6c8} path{fill:none} .tree{stroke:#888} "
           ".link{stroke:#3a8f3a} .uses{stroke:#d9730d;stroke-width:1.6}</style>\n"
           "<rect class=\"page\" width=\"100%%\" height=\"100%%\"/>\n"
           "<text x=\"12\" y=\"24\" font-size=\"14\" font-weight=\"bold\">",
           drawing.right + ARCS + 10, TOP + drawing.rows * ROW);
    write_xml_text(stdout, text_of(machine, "source"));
    printf("</text>\n<text x=\"12\" y=\"44\"><tspan fill=\"#3a8f3a\">Left: links beside the PCI "
           "tree.</tspan> <tspan fill=\"#d9730d\">Right: the NICs used under policy ");
    write_xml_text(stdout, text_of(machine, "policy"));
    puts(".</tspan></text>");
    draw_arcs(&drawing);
    topo_walk(machine, draw_node, &drawing);
    puts("</svg>");
    free(drawing.points);
}
