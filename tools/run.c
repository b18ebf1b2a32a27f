/* weft run: starts a program of NCCL or RCCL on the drop-in libraries, or one of MPI or Gloo. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/inspect.h>

#include "arguments.h"
#include "commands.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static const char usage[] =
    "usage: weft run [--config FILE] [--mpi] [--gloo] -- COMMAND [ARGUMENT...]\n\n"
    "Runs COMMAND, and whatever it starts, with Weft in place of libnccl.so.2 and librccl.so.1.\n"
    "Put it inside a launcher that starts ranks on other hosts: mpirun weft run -- COMMAND.\n\n"
    "  -c, --config FILE   check the file, and pass it on as WEFT_CONFIG\n"
    "      --mpi           serve Open MPI's collectives instead: weft run --mpi -- mpirun ...\n"
    "      --gloo          serve PyTorch's Gloo groups instead: weft run --gloo -- torchrun ...";

/* With neither, it serves NCCL and RCCL. */
struct served {
    bool mpi, gloo;
};

static int prepend(const char *variable, const char *first)
{
    const char *rest = getenv(variable);
    char *value;

    if (asprintf(&value, "%s%s%s", first, rest && *rest ? ":" : "", rest ? rest : "") < 0)
        return -1;
    int failed = setenv(variable, value, 1);
    free(value);
    return failed;
}

/*
 * LD_PRELOAD cannot hold a path with a space, so there the libraries are named bare. Each answers
 * to its own soname, so the program gets the one that it asks for.
 */
static int use_drop_ins(const char *prefix)
{
    char directory[PATH_MAX + 32];
    char library[PATH_MAX + 64];

    snprintf(directory, sizeof(directory), "%s/lib/weft-compat", prefix);
    snprintf(library, sizeof(library), "%s/libnccl.so.2", directory);
    if (access(library, R_OK) != 0)
        return usage_error("cannot read %s: %m; install Weft whole", library);
    if (strpbrk(directory, ":;"))
        return usage_error("the loader cannot search %s, which has a colon or semicolon; move Weft",
                           directory);

    char both[2 * sizeof(library)] = "libnccl.so.2:librccl.so.1";
    if (!strchr(directory, ' ')) /* a full path also wins over the program's own RPATH */
        snprintf(both, sizeof(both), "%s:%s/librccl.so.1", library, directory);
    if (prepend("LD_LIBRARY_PATH", directory) || prepend("LD_PRELOAD", both) ||
        setenv("VLLM_NCCL_SO_PATH", library, 1))
        return usage_error("cannot set the environment: %m");
    return 0;
}

/* The variable replaces Open MPI's own directories, unless it names them. A missing one ends its
 * search. */
static int use_ompi_component(const char *prefix)
{
    static const char variable[] = "OMPI_MCA_mca_base_component_path";
    char path[PATH_MAX + 64];

    snprintf(path, sizeof(path), "%s/lib/weft-ompi/mca_coll_weft.so", prefix);
    if (access(path, R_OK) != 0)
        return usage_error("cannot read %s: %m; build Weft with Open MPI's internal headers "
                           "installed (libopenmpi-dev)",
                           path);
    if (strchr(path, ':'))
        return usage_error("Open MPI cannot search %s, which has a colon; move Weft",
                           dirname(path));
    /* Open MPI 5 would copy it to PMIx's, which then warns of each directory. */
    if (setenv(variable, "SYSTEM_DEFAULT:USER_DEFAULT", 0) || prepend(variable, dirname(path)) ||
        setenv("PMIX_MCA_mca_base_component_path", "", 0))
        return usage_error("cannot set the environment: %m");
    return 0;
}

/* PyTorch loads weft-torch by itself. The directory has it refuse to start without that package. */
static int replace_gloo(const char *prefix)
{
    const char *autoload = getenv("TORCH_DEVICE_BACKEND_AUTOLOAD");
    char directory[PATH_MAX + 32];

    if (autoload && strcmp(autoload, "1") != 0)
        return usage_error(
            "TORCH_DEVICE_BACKEND_AUTOLOAD keeps PyTorch from loading Weft; unset it");
    snprintf(directory, sizeof(directory), "%s/lib/weft-gloo", prefix);
    if (access(directory, R_OK) != 0)
        return usage_error("cannot read %s: %m; install Weft whole", directory);
    if (strchr(directory, ':'))
        return usage_error("Python cannot search %s, which has a colon; move Weft", directory);
    if (prepend("PYTHONPATH", directory) || setenv("WEFT_AS_GLOO", "1", 1))
        return usage_error("cannot set the environment: %m");
    return 0;
}

static int prepare_environment(const char *prefix, struct served served)
{
    if (!served.mpi && !served.gloo)
        return use_drop_ins(prefix);
    return (served.mpi && use_ompi_component(prefix)) || (served.gloo && replace_gloo(prefix));
}

static int read_option(int option, void *argument)
{
    struct served *served = argument;
    char path[PATH_MAX];

    if (option == 'm' || option == 'g') {
        *(option == 'm' ? &served->mpi : &served->gloo) = true;
        return 0;
    }
    if (weft_check_config(optarg) != WEFT_OK)
        return EXIT_USAGE;
    /* The command may change its directory. */
    return realpath(optarg, path) && setenv("WEFT_CONFIG", path, 1) == 0
               ? 0
               : usage_error("cannot use %s: %m", optarg);
}

static int command_run(int argc, char **argv)
{
    static const struct option options[] = { { "config", required_argument, NULL, 'c' },
                                             { "mpi", no_argument, NULL, 'm' },
                                             { "gloo", no_argument, NULL, 'g' },
                                             { 0 } };
    char program[PATH_MAX];
    struct served served = { 0 };

    if (asks_for_help(argc < 2 ? argc : 2, argv))
        return puts(usage) < 0;
    if (read_options(argc, argv, "+c:", options, read_option, &served))
        return EXIT_USAGE;
    if (optind == argc)
        return usage_error("run needs a command; see `weft run --help`");
    if (!realpath("/proc/self/exe", program))
        return usage_error("cannot find this program's own directory: %m");
    if (prepare_environment(dirname(dirname(program)), served))
        return EXIT_USAGE;
    execvp(argv[optind], argv + optind);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    usage_error("cannot run %s: %m", argv[optind]);
    return status;
}

COMMAND("run", command_run, "run an NCCL, RCCL, MPI or Gloo program on Weft");
