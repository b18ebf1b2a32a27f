/* The reference of the calls, which is made from the headers. */
#include "harness/harness.h"

#define GENERATE "awk -f packaging/calls.awk"
#define HEADERS                                                                                    \
    "include/weft/weft.h include/weft/mpi.h $(grep -l ^WEFT_EXPORT include/weft/*.h | grep -v "    \
    "/weft.h)"

TEST(abi, every_call_has_a_manual_page_and_the_page_of_calls_is_current)
{
    const char *man = test_scratch_dir();
    struct command_result result = test_run(
        GENERATE
        " -v man=%1$s " HEADERS " && nm -DP --defined-only %2$s/lib/libweft.so | "
        "while read -r name _; do grep -q \"^$name .. [a-z]\" %1$s/$name.3 || echo $name; done",
        man, test_build_dir());

    CHECKF(result.status == 0 && !*result.out, "%s%s", result.out, result.err);
    CHECK_HAS(test_run("cat %s/weft_comm_init_rank_config.3", man).out, "int blocking;");
    CHECK_HAS(test_run("cat %s/weft_send.3", man).out, ".B WEFT_REMOTE_ERROR");
    CHECKF(test_run(GENERATE " " HEADERS " | cmp - docs/calls.md").status == 0,
           "run `make reference`");
}
