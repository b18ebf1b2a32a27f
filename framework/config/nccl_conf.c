#include "config/nccl_conf.h"

#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <strings.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/log.h"
#include "config/document.h"

#define BLANKS " \t"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* What was put into the environment, so that a later reading does not take it for the user's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static WEFT_ARRAY(char *) exported;

bool weft_is_nccl_name(const char *name)
{
    return strncmp(name, "NCCL_", 5) == 0 || strncmp(name, "RCCL_", 5) == 0;
}

static const struct weft_nccl_variable *find(const weft_nccl_variables *variables, const char *name)
{
    for (size_t i = 0; i < variables->count; i++)
        if (strcmp(variables->items[i].name, name) == 0)
            return &variables->items[i];
    return NULL;
}

const struct weft_nccl_variable *weft_nccl_variables_find(const weft_nccl_variables *variables,
                                                          const char *name)
{
    const struct weft_nccl_variable *found = find(variables, name);
    return found && *found->value ? found : NULL;
}

/* @p line is "FILE:LINE", or NULL for the environment. */
static weft_status add(weft_nccl_variables *variables, const char *assignment, const char *line)
{
    int length = (int)strcspn(assignment, "=");

    if (!WEFT_RESERVE(*variables, 1))
        return weft_fail_memory();
    struct weft_nccl_variable *made = &variables->items[variables->count++];
    *made = (struct weft_nccl_variable){
        .name = strndup(assignment, (size_t)length),
        .value = strdup(assignment + length + 1),
        .place = weft_format("%s%s%.*s", line ? line : "", line ? ": " : "", length, assignment),
        .in_file = line != NULL,
    };
    return made->name && made->value && made->place ? WEFT_OK : weft_fail_memory();
}

static weft_status read_environment(weft_nccl_variables *variables)
{
    weft_status status = WEFT_OK;

    for (char **each = environ; each && *each && status == WEFT_OK; each++) {
        bool is_users = weft_is_nccl_name(*each) && strchr(*each, '=');
        for (size_t i = 0; is_users && i < exported.count; i++)
            is_users = exported.items[i] != *each;
        if (is_users)
            status = add(variables, *each, NULL);
    }
    return status;
}

/* Why upstream would do nothing with @p line, or NULL. */
static const char *fault_of(const char *line)
{
    size_t length = strspn(line, NAME_LETTERS);

    if (strncmp(line, "WEFT_", 5) == 0)
        return "Weft's own settings belong in the environment or in WEFT_CONFIG";
    if (!weft_is_nccl_name(line) &&
        (strncasecmp(line, "NCCL_", 5) == 0 || strncasecmp(line, "RCCL_", 5) == 0))
        return "NCCL passes over it too; write the name in capitals";
    if (length && line[length] == '=')
        return NULL;
    if (strncmp(line, "export ", 7) == 0)
        return "NCCL passes over it too; remove the word export";
    return strchr(line, '=') ? "NCCL passes over it too; write NAME=VALUE with no spaces"
                             : "it is neither NAME=VALUE nor a comment that starts with #";
}

static weft_status read_line(weft_nccl_variables *variables, char *line, const char *place)
{
    for (char *end = line + strlen(line); end > line && strchr(BLANKS, end[-1]);)
        *--end = '\0';
    if (strchr("#", line[strspn(line, BLANKS)]))
        return WEFT_OK;
    if (fault_of(line)) {
        weft_log(WEFT_LOG_WARN, "%s: \"%.80s\" has no effect: %s", place, line, fault_of(line));
        return WEFT_OK;
    }
    char *equals = strchr(line, '=');
    *equals = '\0';
    const struct weft_nccl_variable *earlier = find(variables, line);
    if (earlier && strcmp(earlier->value, equals + 1) != 0 &&
        strncmp(earlier->place, place, (size_t)(strrchr(place, ':') - place) + 1) == 0)
        weft_log(WEFT_LOG_WARN, "%s: %s is given again, and the first wins; remove one", place,
                 line);
    if (earlier)
        return WEFT_OK;
    const char *comment = strchr(equals + 1, '#');
    if (comment)
        weft_log(WEFT_LOG_WARN,
                 "%s: the comment \"%.40s\" is part of the value of %s, as in NCCL; give it a line "
                 "of its own",
                 place, comment, line);
    else if (equals[1] && strchr("\"'" BLANKS, equals[1]))
        weft_log(WEFT_LOG_WARN,
                 "%s: quotes and spaces after %s= are part of the value, as in NCCL; remove them",
                 place, line);
    *equals = '=';
    return add(variables, line, place);
}

static weft_status read_file(weft_nccl_variables *variables, const char *path, bool is_named)
{
    char place[PATH_MAX + 16];
    char *text;

    if (!is_named && access(path, F_OK) != 0)
        return WEFT_OK;
    if (weft_read_text_file(path, &text) != WEFT_OK) {
        weft_log(WEFT_LOG_WARN, "%s; going on without it", weft_error_text());
        return WEFT_OK;
    }
    weft_status status = WEFT_OK;
    char *line = text + weft_byte_order_mark(text);
    for (int number = 1; *line && status == WEFT_OK; number++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        snprintf(place, sizeof(place), "%s:%d", path, number);
        if (variables->count == WEFT_MAX_CONFIG_KEYS) {
            weft_log(WEFT_LOG_WARN, "%s: more than the limit of %d variables; the rest are unused",
                     place, WEFT_MAX_CONFIG_KEYS);
            break;
        }
        status = read_line(variables, line, place);
        line = next;
    }
    free(text);
    return status;
}

/* The first file to give a variable wins. A machine with one vendor's GPUs reads only its files. */
static weft_status read_files(weft_nccl_variables *variables)
{
    const char *named = getenv("NCCL_CONF_FILE");
    const char *home = getenv("HOME");
    bool has_amd = access("/dev/kfd", F_OK) == 0;
    bool has_nvidia = access("/dev/nvidiactl", F_OK) == 0;
    const char *libraries[] = { has_amd && !has_nvidia ? NULL : "nccl",
                                has_nvidia && !has_amd ? NULL : "rccl" };
    char path[PATH_MAX];

    weft_status status = named && *named ? read_file(variables, named, true) : WEFT_OK;
    for (size_t i = named && *named ? 2 : 0; i < 4 && status == WEFT_OK; i++) {
        if (!libraries[i % 2] || (i < 2 && !home))
            continue;
        snprintf(path, sizeof(path), i < 2 ? "%s/.%s.conf" : "%s/%s.conf", i < 2 ? home : "/etc",
                 libraries[i % 2]);
        status = read_file(variables, path, false);
    }
    return status;
}

static weft_status export_from_files(const weft_nccl_variables *variables)
{
    for (size_t i = 0; i < variables->count; i++) {
        const struct weft_nccl_variable *each = &variables->items[i];
        if (getenv(each->name))
            continue;
        char *assignment =
            WEFT_RESERVE(exported, 1) ? weft_format("%s=%s", each->name, each->value) : NULL;
        if (!assignment || putenv(exported.items[exported.count++] = assignment) != 0)
            return weft_fail_memory();
    }
    return WEFT_OK;
}

static weft_status read_variables(weft_nccl_variables *variables, bool exports)
{
    if (getauxval(AT_SECURE))
        return WEFT_OK;
    pthread_mutex_lock(&lock);
    weft_status status = read_environment(variables);
    if (status == WEFT_OK)
        status = read_files(variables);
    if (status == WEFT_OK && exports)
        status = export_from_files(variables);
    pthread_mutex_unlock(&lock);
    return status;
}

weft_status weft_nccl_variables_read(weft_nccl_variables *variables)
{
    return read_variables(variables, true);
}

/* None of these can fail a job on a node that lacks the fabric, since TCP then serves. */
static bool describes_fabric(const struct weft_nccl_variable *variable)
{
    return fnmatch("[NR]CCL_IB_*", variable->name, 0) == 0 ||
           fnmatch("NCCL_DEBUG*", variable->name, 0) == 0 ||
           strcmp(variable->name, "NCCL_HOSTID") == 0 ||
           (strcmp(variable->name, "NCCL_NET") == 0 && strcasecmp(variable->value, "Socket") == 0);
}

static void free_variable(struct weft_nccl_variable *variable)
{
    free(variable->name);
    free(variable->value);
    free(variable->place);
}

weft_status weft_nccl_variables_read_fabric(weft_nccl_variables *variables)
{
    size_t kept = 0;

    weft_status status = read_variables(variables, false);
    if (status != WEFT_OK)
        return status;
    for (size_t i = 0; i < variables->count; i++) {
        if (describes_fabric(&variables->items[i]))
            variables->items[kept++] = variables->items[i];
        else
            free_variable(&variables->items[i]);
    }
    variables->count = kept;
    return WEFT_OK;
}

void weft_nccl_variables_free(weft_nccl_variables *variables)
{
    for (size_t i = 0; i < variables->count; i++)
        free_variable(&variables->items[i]);
    free(variables->items);
}
