#include <stdio.h>
#include <stdlib.h>
#include <weft/inspect.h>

#include "arguments.h"
#include "commands.h"
#include "conformance/topo_description.h"
#include "topo/view.h"

static const char usage[] =
    "usage: weft topo [FILE] [--json | --svg]\n\n"
    "Shows this machine, or the one in an RCCL, NCCL or hwloc XML file: its tree, and the NICs\n"
    "that each GPU and NUMA node would use with the present settings.";

static int read_format(int option, void *format)
{
    if (*(int *)format && *(int *)format != option)
        return usage_error("topo takes --json or --svg, not both");
    *(int *)format = option;
    return 0;
}

static int command_topo(int argc, char **argv)
{
    static const struct option options[] = { { "json", no_argument, NULL, 'j' },
                                             { "svg", no_argument, NULL, 's' },
                                             { 0 } };
    int format = 0;
    char *text;

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    if (read_options(argc, argv, "", options, read_format, &format))
        return EXIT_USAGE;
    if (argc - optind > 1)
        return usage_error("topo takes one file, or none for this machine");
    if (weft_inspect_topology(argv[optind], &text) != WEFT_OK)
        return EXIT_FAILURE;
    const char *fault = format == 'j' ? NULL : topo_description_fault(text);
    if (fault) {
        free(text);
        usage_error("the topo component's description cannot be shown: %s; see `weft topo --json` "
                    "and weft/topo.h",
                    fault);
        return EXIT_FAILURE;
    }
    return show_json(text, format == 'j' ? NULL : format == 's' ? topo_print_svg : topo_print_text);
}

COMMAND("topo", command_topo, "show the machine and each GPU's NICs");
