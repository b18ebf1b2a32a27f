#include <strings.h>

#include "testbed/testbed.h"

static long number_in(const char *variable, long fallback)
{
    const char *text = getenv(variable);
    char *end;

    if (!text || !*text)
        return fallback;
    long number = strtol(text, &end, 0);
    if (!CHECKF(!*end && number >= 0, "%s must be a whole number, not \"%s\"", variable, text))
        test_stop();
    return number;
}

static unsigned names_in(const char *variable, const char *const names[], size_t count)
{
    const char *text = getenv(variable);
    unsigned chosen = text && *text ? 0 : ~0U;

    for (size_t length; text && *(text += strspn(text, ", ")); text += length) {
        size_t index = 0;
        length = strcspn(text, ", ");
        while (index < count &&
               (strlen(names[index]) != length || strncasecmp(text, names[index], length) != 0))
            index++;
        if (!CHECKF(index < count, "%s has \"%.*s\"; write names like %s", variable, (int)length,
                    text, names[0]))
            test_stop();
        chosen |= 1U << index;
    }
    return chosen;
}

const struct testbed_filters *testbed_filters(void)
{
    static const char *const types[] = { "ncclInt8",     "ncclUint8",      "ncclInt32",
                                         "ncclUint32",   "ncclInt64",      "ncclUint64",
                                         "ncclFloat16",  "ncclFloat32",    "ncclFloat64",
                                         "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2" };
    static const char *const ops[] = { "sum", "prod", "max", "min", "avg", "mulsum" };
    static struct testbed_filters filters;

    /* By default nothing is ruled out, since the testbed needs no more GPUs than there are. */
    if (!filters.types)
        filters = (struct testbed_filters){
            number_in("UT_MIN_GPUS", 1),
            number_in("UT_MAX_GPUS", TESTBED_MAX_RANKS),
            number_in("UT_PROCESS_MASK", 3),
            number_in("UT_MAX_RANKS_PER_GPU", TESTBED_MAX_RANKS),
            number_in("UT_TIMEOUT_US", 60000000),
            number_in("UT_POW2_GPUS", 0),
            number_in("UT_MULTITHREAD", 0),
            number_in("UT_VERBOSE", 0),
            number_in("UT_PRINT_VALUES", 0),
            number_in("UT_SHOW_NAMES", 0),
            number_in("UT_SHOW_TIMING", 0),
            number_in("UT_INTERACTIVE", 0),
            names_in("UT_DATATYPES", types, LENGTH(types)),
            names_in("UT_REDOPS", ops, LENGTH(ops)),
        };
    return &filters;
}
