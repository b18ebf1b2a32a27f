/* Puts the verbs double in place of libibverbs, for this process. */
#ifndef WEFT_TESTS_VERBS_USE_DOUBLE_H
#define WEFT_TESTS_VERBS_USE_DOUBLE_H

#include <dlfcn.h>

#include "doubles/verbs/double.h"
#include "harness/harness.h"

static inline struct verbs_double *use_verbs_double(void)
{
    const char *path = test_format("%s/tests/doubles/libibverbs.so", test_build_dir());
    void *library = dlopen(path, RTLD_NOW);

    REQUIRE(library);
    setenv("NCCL_IBVERBS_LIB", path, 1);
    return dlsym(library, "verbs_double");
}

#endif
