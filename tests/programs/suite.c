/* A few of the generated programs. `make test-generated` runs many. */
#include "harness/harness.h"

TEST(generated, programs_end_with_right_results_and_leave_nothing_whatever_the_fault)
{
    struct command_result result = test_run("%s/tests/programs --jobs 8 1 16", test_build_dir());

    CHECKF(result.status == 0, "%s", result.out);
}
