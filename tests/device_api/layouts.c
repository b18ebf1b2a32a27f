/* The table of layouts, against NCCL's own headers. TEST_NCCL_INCLUDES may list several. */
#include <unistd.h>

#include "harness/harness.h"

TEST(nccl_device, the_layouts_are_those_of_each_release_that_is_installed)
{
    const char *more = getenv("TEST_NCCL_INCLUDES"), *path = getenv("CPATH");
    char *directories = (char *)test_format("%s:%s:/usr/include:/usr/local/cuda/include",
                                            more ? more : "", path ? path : "");
    int found = 0;

    for (const char *each; (each = strsep(&directories, ":"));) {
        if (access(test_format("%s/nccl_device.h", each), R_OK) != 0)
            continue;
        struct command_result result =
            test_run("c++ -std=c++17 -w -I%s -Icompat -idirafter /usr/local/cuda/include "
                     "tests/device_api/layouts.cpp -o %s/layouts && %s/layouts",
                     each, test_scratch_dir(), test_scratch_dir());
        CHECKF(strstr(result.out, "agrees"), "%s: %s%s", each, result.out, result.err);
        found++;
    }
    if (!found)
        test_skip("<nccl_device.h> is not installed, nor in CPATH or TEST_NCCL_INCLUDES");
}
