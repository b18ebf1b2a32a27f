/* The library is loaded on demand, so that `weft` starts on a machine that lacks it. */
#include "launchers/launchers.h"

#if __has_include(<pmix.h>)

#include <dlfcn.h>
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"

#define CALLS(X) X(Init) X(Put) X(Commit) X(Fence) X(Get) X(Finalize) X(Error_string)
#define MEMBER(name) __typeof__(PMIx_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define FIND(name) found = found && (pmix->name = dlsym(library, "PMIx_" #name));

struct pmix {
    CALLS(MEMBER)
};

static const pmix_key_t id_key = "weft.id";

static bool load(struct pmix *pmix)
{
    void *library = dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL);
    bool found = library != NULL;

    CALLS(FIND)
    return found;
}

/* The structures are filled in by hand, since PMIx's macros call into the library. */
static pmix_status_t exchange(const struct pmix *pmix, pmix_proc_t process, struct launched *self)
{
    pmix_value_t own = { .type = PMIX_BYTE_OBJECT,
                         .data.bo = { (char *)&self->id, sizeof(self->id) } };
    pmix_info_t collect = { .key = PMIX_COLLECT_DATA,
                            .value = { .type = PMIX_BOOL, .data.flag = true } };
    pmix_value_t *got = NULL;

    pmix_status_t status = self->rank ? PMIX_SUCCESS : pmix->Put(PMIX_GLOBAL, id_key, &own);
    if (status == PMIX_SUCCESS)
        status = pmix->Commit();
    if (status == PMIX_SUCCESS)
        status = pmix->Fence(NULL, 0, &collect, 1);
    if (status != PMIX_SUCCESS || self->rank == 0)
        return status;

    process.rank = 0;
    status = pmix->Get(&process, id_key, NULL, 0, &got);
    if (status != PMIX_SUCCESS)
        return status;
    if (got->type == PMIX_BYTE_OBJECT && got->data.bo.size == sizeof(self->id))
        memcpy(&self->id, got->data.bo.bytes, sizeof(self->id));
    if (got->type == PMIX_BYTE_OBJECT)
        free(got->data.bo.bytes);
    free(got);
    return PMIX_SUCCESS;
}

int share_id_by_pmix(struct id_source *source, struct launched *self)
{
    static const weft_unique_id none;
    struct pmix pmix;
    pmix_proc_t process;

    if (!getenv("PMIX_NAMESPACE") || !load(&pmix) || pmix.Init(&process, NULL, 0) != PMIX_SUCCESS)
        return NO_PMIX;
    /* Rank 0 takes part even with no id, or the others would wait for it. */
    if (self->rank != 0 || !source->make(source, &self->id))
        self->id = none;
    pmix_status_t status = exchange(&pmix, process, self);
    if (status != PMIX_SUCCESS)
        usage_error("PMIx cannot pass on the job's id (%s); pass --rendezvous HOST:PORT",
                    pmix.Error_string(status));
    pmix.Finalize(NULL, 0);

    bool has_id = memcmp(&self->id, &none, sizeof(none)) != 0;
    if (status == PMIX_SUCCESS && !has_id && self->rank)
        fprintf(stderr, "weft: rank 0 could not make the job's id; see its log\n");
    return status == PMIX_SUCCESS && has_id ? 0 : EXIT_FAILURE;
}

#else

int share_id_by_pmix(struct id_source *source, struct launched *self)
{
    (void)source, (void)self;
    return NO_PMIX;
}

#endif
