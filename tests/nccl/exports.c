/* The drop-in libraries have every name that a program built with NCCL or RCCL may bind. */
#include <dlfcn.h>

#include "harness/harness.h"

/*
 * Beside the list of NCCL 2.32.3's dynamic symbols, those that RCCL's header of that version adds.
 */
static const char of_rccl[] = "ncclAllToAll\nncclAllToAllv\nncclAlltoAllv\nncclAllReduceWithBias\nm"
                              "scclLoadAlgo\nmscclRunAlgo\nmscclUnloadAlgo\n";

TEST(abi, the_drop_ins_export_all_that_nccl_and_rccl_do)
{
    const char *of_nccl =
        test_read(test_format("%s/tests/source/tests/nccl/exports-2.32.txt", test_build_dir()));

    for (const char *const *file = (const char *[]){ "libnccl.so.2", "librccl.so.1", NULL }; *file;
         file++) {
        void *library =
            dlopen(test_format("%s/lib/weft-compat/%s", test_build_dir(), *file), RTLD_NOW);
        char *names = (char *)test_format("%s%s", of_nccl, of_rccl);
        int count = 0;
        REQUIRE(library);
        for (char *name; (name = strsep(&names, "\n")) && *name; count++)
            CHECKF(dlsym(library, name) &&
                       (strstr(name, "Internal") || dlsym(library, test_format("p%s", name))),
                   "%s lacks %s or its twin", *file, name);
        CHECK(count == 97 + 7);
    }
}
