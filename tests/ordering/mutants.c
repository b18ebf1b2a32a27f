/* A few of the mutations of `make test-fences`, so that the double is known to be able to fail. */
#include "ordering/open.h"

TEST(ordering, taking_a_fence_or_an_acquire_out_of_a_kernel_fails_a_test)
{
    require_ordering_double();
    struct command_result result =
        test_run("tests/ordering/remove_fences.sh %s device/channel.h", test_build_dir());

    CHECKF(result.status == 0 && test_count(result.out, "caught ") >= 8, "%s%s", result.out,
           result.err);
}
