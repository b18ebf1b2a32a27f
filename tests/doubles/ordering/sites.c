/* Lets the mutation test take a fence out of a kernel without building it again. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "doubles/ordering/memory_model.h"

#define MAX_SITES 1024

static void record(const char *site)
{
    const char *path = getenv("GPU_DOUBLE_SITES");
    FILE *file = path ? fopen(path, "ae") : NULL;

    if (file) {
        fprintf(file, "%s\n", site);
        fclose(file);
    }
}

/* The caller holds the model's lock. */
bool site_is_kept(const char *site)
{
    static struct {
        const char *site;
        bool is_kept;
    } reached[MAX_SITES];
    size_t at = 0;

    while (reached[at].site && reached[at].site != site)
        if (++at == MAX_SITES)
            abort();
    if (!reached[at].site) {
        const char *omitted = getenv("GPU_DOUBLE_OMITS");
        reached[at].site = site;
        reached[at].is_kept = !omitted || strcmp(omitted, site) != 0;
        record(site);
    }
    return reached[at].is_kept;
}
