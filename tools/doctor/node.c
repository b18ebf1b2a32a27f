/* The checks of one node, and the facts that it should share with the others. */
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/inspect.h>

#include "doctor/checks.h"
#include "gpu/client.h"
#include "json_text.h"
#include "parameter_table.h"
#include "perf/json_add.h"

#define ENOUGH_LOCKED_BYTES (1UL << 30)
#define ENOUGH_FILES 1024
#define TEXT_BYTES 2048
#define LINE_BYTES 128
#define RDMA_DEVICES "/sys/class/infiniband/"

static json_object *report;

static json_object *add_item(const char *list, enum finding finding, const char *topic,
                             const char *key, const char *format, va_list arguments)
{
    static const char *const levels[] = { "ok", "warn", "FAIL" };
    json_object *item =
        json_add(json_object_object_get(report, list), NULL, json_object_new_object());
    char text[TEXT_BYTES];

    vsnprintf(text, sizeof(text), format, arguments);
    json_add(item, "level", json_object_new_string(levels[finding]));
    json_add(item, "topic", json_object_new_string(topic));
    json_add(item, key, json_object_new_string(text));
    return item;
}

void say(enum finding finding, const char *topic, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_item("findings", finding, topic, "text", format, arguments);
    va_end(arguments);
}

void note(enum finding if_different, const char *topic, const char *name, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    json_add(add_item("facts", if_different, topic, "value", format, arguments), "name",
             json_object_new_string(name));
    va_end(arguments);
}

/* The first line of a file of sysfs, or "". */
__attribute__((format(printf, 2, 3))) static const char *read_line(char line[LINE_BYTES],
                                                                   const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path, sizeof(path), format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, LINE_BYTES, file))
        *line = '\0';
    if (file)
        fclose(file);
    line[strcspn(line, "\n")] = '\0';
    return line;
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

/* A rule is one fact, so that a node that lacks it takes one line. */
static void note_rule(json_object *runtime, const char *name)
{
    char prefix[TEXT_BYTES];
    char text[TEXT_BYTES] = "";
    size_t length = (size_t)snprintf(prefix, sizeof(prefix), "tuning.%s.", name);
    json_object *each;

    for (size_t i = 0; (each = item_of(runtime, "parameters", i)); i++)
        if (strncmp(text_of(each, "key"), prefix, length) == 0 &&
            strcmp(text_of(each, "origin"), "default") != 0)
            snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s%s=%s", *text ? " " : "",
                     text_of(each, "key") + length, text_of(each, "value"));
    note(FAILURE, "tuning", name, "%s", text);
}

static void note_settings(json_object *runtime)
{
    char text[TEXT_BYTES];
    json_object *each;
    json_object *rule;

    for (size_t i = 0; (each = item_of(runtime, "components", i)); i++) {
        snprintf(text, sizeof(text), "%s/%s", text_of(each, "kind"), text_of(each, "name"));
        if (!is_in_state(each, "shadowed"))
            note(WARNING, "component", text, "%s", text_of(each, "state"));
    }
    for (size_t i = 0; (each = item_of(runtime, "parameters", i)); i++) {
        const char *key = text_of(each, "key");
        if (strcmp(key, "host_id") != 0 && strncmp(key, "tuning.", strlen("tuning.")) != 0)
            note(flag_of(each, "same_on_all_ranks") ? FAILURE : WARNING, "setting", key, "%s",
                 parameter_value(each, text));
    }
    for (size_t i = 0; (each = item_of(runtime, "tables", i)); i++)
        for (size_t r = 0;
             strcmp(text_of(each, "key"), "tuning") == 0 && (rule = item_of(each, "rows", r)); r++)
            note_rule(runtime, json_object_get_string(rule));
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
    json_add(report, "interfaces", json_object_new_string(names));
    if (is_in_state(tcp, "ready"))
        check_tcp_links();
}

static void check_port(const char *device, const char *port)
{
    char name[2 * NAME_MAX];
    char line[LINE_BYTES];
    char state[32] = "unknown";
    char interface[LINE_BYTES];

    snprintf(name, sizeof(name), "%s:%s", device, port);
    sscanf(read_line(line, RDMA_DEVICES "%s/ports/%s/state", device, port), "%*[^:]: %31s", state);
    bool is_active = strcmp(state, "ACTIVE") == 0;
    say(is_active ? FINE : WARNING, "RDMA port", "%s is %s%s", name, state,
        is_active                    ? ""
        : strcmp(state, "INIT") == 0 ? "; start a subnet manager"
                                     : "; check its cable, and bring its interface up");
    note(WARNING, "NIC", name, "%s",
         is_active ? read_line(line, RDMA_DEVICES "%s/ports/%s/rate", device, port) : state);
    if (*read_line(line, RDMA_DEVICES "%s/fw_ver", device))
        note(WARNING, "firmware", device, "%s", line);
    /* A RoCE port's MTU follows that of its Ethernet interface. */
    if (*read_line(interface, RDMA_DEVICES "%s/ports/%s/gid_attrs/ndevs/0", device, port))
        note(WARNING, "MTU", interface, "%s", read_line(line, "/sys/class/net/%s/mtu", interface));
}

/* Returns whether there is any. */
static bool check_ports(void)
{
    glob_t ports = { 0 };

    bool found = glob(RDMA_DEVICES "*/ports/*/state", 0, NULL, &ports) == 0;
    for (size_t i = 0; found && i < ports.gl_pathc; i++) {
        char device[NAME_MAX + 1] = "";
        char port[16] = "";
        sscanf(ports.gl_pathv[i], RDMA_DEVICES "%255[^/]/ports/%15[^/]", device, port);
        check_port(device, port);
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

static void check_accel(json_object *accel, const char *kernel_module)
{
    static const char slow_start[] = "compiled by the driver";
    const char *detail = text_of(accel, "detail");
    const char *found = strstr(detail, slow_start);
    char version[LINE_BYTES];
    int count = 0;

    say(FINE, "GPU", "%s", detail);
    if (found && strcmp(found, slow_start) == 0)
        say(WARNING, "GPU kernels",
            "this build has no machine code for the GPU, so the first communicator in each new "
            "container waits tens of seconds while the driver compiles PTX; build Weft where ptxas "
            "is on the PATH or in CUDA_HOME");
    /* Ranks of one node may be given different GPUs, so the number of this one is left out. */
    note(WARNING, "GPU", "model", "%s", strstr(detail, ", ") ? strstr(detail, ", ") + 2 : detail);
    if (client_open(text_of(accel, "name"), &count))
        note(WARNING, "GPU", "count", "%d", count);
    if (*read_line(version, "/sys/module/%s/version", kernel_module))
        note(WARNING, "GPU", "driver", "%s", version);
}

static void check_gpus(json_object *runtime)
{
    static const struct {
        const char *accel, *device_file, *kernel_module;
    } makes[] = { { "cuda", "/dev/nvidiactl", "nvidia" }, { "hip", "/dev/kfd", "amdgpu" } };
    bool has_any = false;

    for (size_t i = 0; i < 2; i++) {
        json_object *accel = component_called(runtime, "accel", makes[i].accel);
        if (is_in_state(accel, "ready"))
            check_accel(accel, makes[i].kernel_module);
        else if (access(makes[i].device_file, F_OK) == 0)
            say(WARNING, "GPU", "%s is there, but accel_%s cannot be used: %s",
                makes[i].device_file, makes[i].accel,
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

json_object *check_node(void)
{
    struct utsname names = { 0 };
    char *text = NULL;
    int version = 0;

    uname(&names);
    weft_get_version(&version);
    report = json_tokener_parse("{\"findings\": [], \"facts\": []}");
    json_add(report, "host", json_object_new_string(names.nodename));
    note(FAILURE, "release", "Weft", "%d.%d.%d", version / 10000, version / 100 % 100,
         version % 100);
    note(WARNING, "release", "Linux", "%s", names.release);
    check_open_files();
    check_access();
    if (weft_inspect_runtime(&text) != WEFT_OK) {
        say(FAILURE, "configuration", "%s", weft_get_last_error(NULL));
        json_add(report, "is_partial", json_object_new_boolean(true));
        return report;
    }
    json_object *runtime = json_tokener_parse(text);
    json_object *verbs = component_called(runtime, "net", "ib");
    check_settings(runtime);
    note_settings(runtime);
    check_unused_variables(runtime);
    check_interfaces(component_called(runtime, "net", "tcp"));
    check_rdma(is_in_state(verbs, "excluded") ? component_called(runtime, "net", "ibcast") : verbs);
    check_gpus(runtime);
    json_object_put(runtime);
    free(text);
    return report;
}
