#include "binding/binding.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/weft.h>

#define LIBRARY "libweft.so.0"
#ifndef MADE_FOR
#define MADE_FOR "/usr/local/lib"
#endif

static char failure[2 * PATH_MAX];

/* These stand in for calls that could not be bound. They look at no argument. */
static weft_status fail(void)
{
    return WEFT_SYSTEM_ERROR;
}

static const char *explain(void)
{
    return failure;
}

/* One that the process has, or that of this file's tree. For a lone copy, any that can be found. */
static void *open_library(const char *own_path)
{
    static const char *const places[] = { "", "../" }; /* from a plugin, and from a drop-in */
    const char *name = strrchr(own_path, '/');
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    char path[PATH_MAX + 32];

    for (size_t i = 0; name && !library && i < sizeof(places) / sizeof(places[0]); i++) {
        snprintf(path, sizeof(path), "%.*s/%s" LIBRARY, (int)(name - own_path), own_path,
                 places[i]);
        if (access(path, F_OK) == 0)
            return dlopen(path, RTLD_NOW);
    }
    if (!library)
        library = dlopen(LIBRARY, RTLD_NOW);
    return library ? library : dlopen(MADE_FOR "/" LIBRARY, RTLD_NOW);
}

__attribute__((constructor)) static void bind_calls(void)
{
    char own_path[PATH_MAX] = "";
    Dl_info self;

    if (!dladdr(failure, &self) || !realpath(self.dli_fname, own_path))
        *own_path = '\0';
    void *library = open_library(own_path);
    for (const struct bound_call *call = bound_calls; call->name; call++) {
        void *function = library ? dlsym(library, call->name) : NULL;
        if (!function && !*failure)
            snprintf(failure, sizeof(failure),
                     "%s cannot load its " LIBRARY " (%s); make it a symbolic link into Weft's "
                     "tree, or add that tree's lib directory to LD_LIBRARY_PATH",
                     own_path, dlerror());
        if (!function)
            function = call->gives_text ? (void *)explain : (void *)fail;
        memcpy(call->pointer, (void *)&function, sizeof(function));
    }
    if (*failure)
        fprintf(stderr, "weft error: %s\n", failure);
}
