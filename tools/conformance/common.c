#include "conformance/common.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
#include <weft/instance.h>

#include "conformance/resources.h"

#define THREADS 4
#define BATCHES 6
#define USES_PER_BATCH 4
#define NO_REASON "(no reason)"

static size_t field_bytes(enum weft_param_type type)
{
    return type == WEFT_PARAM_BOOL     ? sizeof(bool)
           : type == WEFT_PARAM_CHOICE ? sizeof(int)
           : type == WEFT_PARAM_ROWS   ? sizeof(struct weft_rows)
                                       : sizeof(uint64_t);
}

static void check_params(const struct weft_param *params)
{
    for (const struct weft_param *param = params; param && param->name; param++) {
        CHECKF(param->help && *param->help, "the parameter %s has no help", param->name);
        for (const struct weft_param *other = params; other < param; other++)
            CHECKF(other->offset + field_bytes(other->type) <= param->offset ||
                       param->offset + field_bytes(param->type) <= other->offset,
                   "the parameters %s and %s share a field; check their offsets and types",
                   other->name, param->name);
    }
}

/* The names that a file imports are in its dynamic string table. Its own are not global. */
static void check_imports(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    struct link_map *map = NULL;
    const char *names = NULL;
    size_t bytes = 0;

    REQUIRE(library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0);
    for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++) {
        uintptr_t address = entry->d_un.d_ptr + (entry->d_un.d_ptr < map->l_addr ? map->l_addr : 0);
        if (entry->d_tag == DT_STRTAB)
            memcpy((void *)&names, &address, sizeof(names));
        bytes = entry->d_tag == DT_STRSZ ? entry->d_un.d_val : bytes;
    }
    for (const char *name = names; name && name < names + bytes; name += strlen(name) + 1)
        CHECKF(strncmp(name, "weft_", 5) != 0 || !dlsym(RTLD_DEFAULT, name),
               "it calls %s by symbol; reach the core only through the services", name);
    dlclose(library);
}

void check_descriptor(const char *kind, const struct subject *subject)
{
    struct weft_instance *instance;

    REQUIRE_OK(weft_instance_open(kind, subject->name, NULL, &instance));
    check_params(instance->component->params);
    check_imports(instance->path);
    const char *detail =
        instance->component->detail ? instance->component->detail(instance->context) : NULL;
    CHECKF(!detail || !strchr(detail, '\n'), "detail() gives more than one line");
    weft_instance_close(instance);
}

struct user {
    void (*use)(const struct subject *subject);
    const struct subject *subject;
};

static void *use_often(void *argument)
{
    const struct user *user = argument;

    for (int i = 0; i < USES_PER_BATCH; i++)
        user->use(user->subject);
    return NULL;
}

void check_on_threads(void (*use)(const struct subject *subject), const struct subject *subject)
{
    struct user user = { use, subject };
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, use_often, &user) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

enum holding {
    DESCRIPTORS,
    RUNNING_THREADS,
    SEGMENTS,
    HEAP,
    PAGES,
    HOLDINGS
};

static void measure(long amounts[HOLDINGS])
{
    struct resources held = resources_held();
    struct heap heap = heap_held();
    FILE *statm = fopen("/proc/self/statm", "re");
    char line[128] = "";

    REQUIRE(statm && fgets(line, sizeof(line), statm));
    fclose(statm);
    amounts[DESCRIPTORS] = held.descriptors;
    amounts[RUNNING_THREADS] = held.threads;
    amounts[SEGMENTS] = held.segments;
    amounts[HEAP] = (long)heap.in_use;
    amounts[PAGES] = strtol(line, NULL, 10) - (long)heap.mapped / getpagesize();
}

/* On a thread that then ends, which gives the allocator's caches back. */
static void measure_growth(void (*use)(const struct subject *subject),
                           const struct subject *subject, long growth[HOLDINGS])
{
    struct user user = { use, subject };
    long before[HOLDINGS];
    pthread_t thread;

    measure(before);
    REQUIRE(pthread_create(&thread, NULL, use_often, &user) == 0);
    pthread_join(thread, NULL);
    measure(growth);
    for (int i = 0; i < HOLDINGS; i++)
        growth[i] = (growth[i] - before[i]) / USES_PER_BATCH;
}

/* A cache fills and stops, where a leak grows in every batch; so only the least growth counts. */
void check_nothing_is_left(void (*use)(const struct subject *subject),
                           void (*without)(const struct subject *subject),
                           const struct subject *subject)
{
    static const char *const names[HOLDINGS] = { "descriptors", "threads", "shared mappings",
                                                 "bytes of heap", "mapped pages" };
    static const long smallest[HOLDINGS] = { 1, 1, 1, 24, 1 };
    long least[HOLDINGS];
    bool grows = true;

    for (int batch = 0; batch < BATCHES && grows; batch++) {
        long growth[HOLDINGS];
        long of_the_core[HOLDINGS] = { 0 };
        if (without)
            measure_growth(without, subject, of_the_core);
        measure_growth(use, subject, growth);
        growth[HEAP] -= of_the_core[HEAP];
#ifdef __SANITIZE_ADDRESS__
        growth[PAGES] = 0; /* the sanitizer keeps what is freed */
#endif
        grows = false;
        for (int i = 0; i < HOLDINGS; i++) {
            least[i] = batch && least[i] < growth[i] ? least[i] : growth[i];
            grows |= least[i] >= smallest[i];
        }
    }
    for (int i = 0; i < HOLDINGS; i++)
        CHECKF(least[i] < smallest[i], "each use leaves %ld %s behind after close()", least[i],
               names[i]);
}

void forget_reason(void)
{
    weft_refuse_call(WEFT_OK, NO_REASON);
}

void check_has_reason(weft_status status, const char *call)
{
    if (CHECKF(status != WEFT_OK && status != WEFT_IN_PROGRESS, "%s succeeds", call))
        CHECKF(!strstr(weft_get_last_error(NULL), NO_REASON),
               "%s fails with no reason; return services->fail(...)", call);
}
