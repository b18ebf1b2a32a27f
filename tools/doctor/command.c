/* weft doctor: checks a node for what makes jobs fail or crawl, and says what to change. */
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/inspect.h>

#include "commands.h"
#include "doctor/checks.h"
#include "json_text.h"

#define ENOUGH_LOCKED_BYTES (1UL << 30)
#define ENOUGH_FILES 1024

static const char usage[] =
    "usage: weft doctor\n\n"
    "Checks this node: configuration, components, each interface's carrier, MTU and route, RDMA\n"
    "ports and GIDs, locked memory, open files, access between processes, GPUs and their way to\n"
    "the network. The exit status is 1 if a job would fail.";

static bool has_failed;

void say(enum finding finding, const char *topic, const char *format, ...)
{
    static const char *const labels[] = { "ok", "warn", "FAIL" };
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    printf("%-5s %-14s ", labels[finding], topic);
    print_text(text, 0);
    putchar('\n');
    has_failed |= finding == FAILURE;
}

static json_object *component_called(json_object *runtime, const char *kind, const char *name)
{
    json_object *each;

    for (size_t i = 0; (each = item_of(runtime, "components", i)); i++)
        if (strcmp(text_of(each, "kind"), kind) == 0 && strcmp(text_of(each, "name"), name) == 0)
            break;
    return each;
}

static bool is_in_state(json_object *component, const char *state)
{
    return strcmp(text_of(component, "state"), state) == 0;
}

static void check_settings(json_object *runtime)
{
    json_object *each;

    if (!length_of(runtime, "problems"))
        say(FINE, "configuration", "a job can start with these settings");
    for (size_t i = 0; (each = item_of(runtime, "problems", i)); i++)
        say(FAILURE, "configuration", "%s", json_object_get_string(each));
    for (size_t i = 0; (each = item_of(runtime, "components", i)); i++)
        if (is_in_state(each, "broken"))
            say(WARNING, "component", "%s: %s", text_of(each, "path"), text_of(each, "reason"));
}

static void check_interfaces(json_object *tcp)
{
    const char *names = text_of(tcp, "detail");

    if (!is_in_state(tcp, "ready"))
        say(WARNING, "interfaces", "TCP is not in use: %s",
            tcp ? text_of(tcp, "reason") : "its component is not installed");
    else if (strcmp(names, "lo") == 0)
        say(WARNING, "interfaces",
            "only loopback is in use, so other hosts cannot join; bring an interface up, or change "
            "socket.ifname");
    else
        say(FINE, "interfaces", "%s", names);
    if (is_in_state(tcp, "ready"))
        check_tcp_links();
}

/* Returns whether there is any. */
static bool check_ports(void)
{
    glob_t ports = { 0 };

    bool found = glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &ports) == 0;
    for (size_t i = 0; found && i < ports.gl_pathc; i++) {
        char device[NAME_MAX + 1] = "";
        char port[16] = "";
        char state[32] = "unknown";
        FILE *file = fopen(ports.gl_pathv[i], "re");
        if (file && fscanf(file, "%*[^:]: %31s", state) != 1)
            *state = '\0';
        if (file)
            fclose(file);
        sscanf(ports.gl_pathv[i], "/sys/class/infiniband/%255[^/]/ports/%15[^/]", device, port);
        bool is_active = strcmp(state, "ACTIVE") == 0;
        say(is_active ? FINE : WARNING, "RDMA port", "%s:%s is %s%s", device, port, state,
            is_active                    ? ""
            : strcmp(state, "INIT") == 0 ? "; start a subnet manager"
                                         : "; check its cable, and bring its interface up");
    }
    globfree(&ports);
    return found;
}

static void check_rdma(json_object *verbs)
{
    struct rlimit locked = { 0 };
    bool has_ports = check_ports();

    if (is_in_state(verbs, "ready"))
        say(FINE, "RDMA", "%s", text_of(verbs, "detail"));
    else if (has_ports)
        say(WARNING, "RDMA", "jobs would go without: %s",
            verbs ? text_of(verbs, "reason") : "install libibverbs-dev, and build Weft again");
    else
        say(FINE, "RDMA", "there is no device, so hosts talk over TCP");
    getrlimit(RLIMIT_MEMLOCK, &locked);
    if (locked.rlim_cur >= ENOUGH_LOCKED_BYTES)
        say(FINE, "locked memory", "the limit is 1 GiB or more");
    else if (has_ports || is_in_state(verbs, "ready"))
        say(WARNING, "locked memory",
            "the limit is %lu KiB, which slows RDMA or stops it; set `ulimit -l unlimited`, or "
            "--ulimit memlock=-1 on a container",
            (unsigned long)locked.rlim_cur >> 10);
    else
        say(FINE, "locked memory", "the limit is low, but only RDMA needs more");
}

static void check_open_files(void)
{
    struct rlimit files = { 0 };

    getrlimit(RLIMIT_NOFILE, &files);
    say(files.rlim_cur < ENOUGH_FILES ? WARNING : FINE, "open files", "the limit is %lu%s",
        (unsigned long)files.rlim_cur,
        files.rlim_cur < ENOUGH_FILES
            ? ", and each peer over TCP takes two per interface; raise `ulimit -n`"
            : "");
}

/* A child reads its parent, which Yama forbids just as it does between a launcher's ranks. */
static void check_access(void)
{
    static char mark = 1;
    pid_t parent = getpid();
    int status = -1;

    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        struct iovec byte = { &mark, 1 };
        _exit(process_vm_readv(parent, &byte, 1, &byte, 1, 0) != 1);
    }
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0)
        say(FINE, "cross-process", "ranks can read each other's memory");
    else
        say(WARNING, "cross-process",
            "process_vm_readv is denied, so large buffers are copied twice; allocate them with "
            "weft_mem_alloc, set kernel.yama.ptrace_scope=0, or give the container SYS_PTRACE");
}

static void check_gpus(json_object *runtime)
{
    static const char *const makes[][2] = { { "cuda", "/dev/nvidiactl" }, { "hip", "/dev/kfd" } };
    bool has_any = false;

    for (size_t i = 0; i < 2; i++) {
        json_object *accel = component_called(runtime, "accel", makes[i][0]);
        bool is_ready = is_in_state(accel, "ready");
        if (is_ready)
            say(FINE, "GPU", "%s", text_of(accel, "detail"));
        else if (access(makes[i][1], F_OK) == 0)
            say(WARNING, "GPU", "%s is there, but accel_%s cannot be used: %s", makes[i][1],
                makes[i][0],
                accel ? text_of(accel, "reason")
                      : "it is not installed; run ./bootstrap build on this node");
        else
            continue;
        has_any = true;
    }
    if (!has_any)
        say(FINE, "GPU", "there is none, so communicators use host memory");
    else
        check_gpu_network();
}

static void check_unused_variables(json_object *runtime)
{
    json_object *each;

    for (size_t i = 0; (each = item_of(runtime, "unused_variables", i)); i++)
        say(WARNING, "variables", "%s has no effect: %s", text_of(each, "place"),
            text_of(each, "advice"));
}

static int command_doctor(int argc, char **argv)
{
    char *text = NULL;

    if (asks_for_help(argc, argv))
        return puts(usage) < 0;
    if (argc > 1)
        return usage_error("doctor takes no argument, not \"%s\"", argv[1]);
    check_open_files();
    check_access();
    if (weft_inspect_runtime(&text) != WEFT_OK) {
        say(FAILURE, "configuration", "%s", weft_get_last_error(NULL));
        return EXIT_FAILURE;
    }
    json_object *runtime = json_tokener_parse(text);
    json_object *verbs = component_called(runtime, "net", "ib");
    check_settings(runtime);
    check_unused_variables(runtime);
    check_interfaces(component_called(runtime, "net", "tcp"));
    check_rdma(is_in_state(verbs, "excluded") ? component_called(runtime, "net", "ibcast") : verbs);
    check_gpus(runtime);
    json_object_put(runtime);
    free(text);
    return has_failed;
}

COMMAND("doctor", command_doctor, "check this node, and say what to change");
