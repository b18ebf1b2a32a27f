#include "tune/verdict.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#define LEAST_GAIN 0.05

struct estimate {
    double low, median, high;
};

static int rising(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;

    return (a > b) - (a < b);
}

/*
 * Of n times, the number below the true median is binomial, with a deviation of sqrt(n) / 2. So the
 * times sqrt(n) places to either side of the middle bound it with a confidence of about 95%,
 * whatever their distribution.
 */
static struct estimate estimate_median(struct times times)
{
    int middle = times.count / 2;
    int reach = (int)lround(sqrt(times.count));

    qsort(times.seconds, (size_t)times.count, sizeof(double), rising);
    return (struct estimate){ .low = times.seconds[MAX(middle - reach, 0)],
                              .median = times.seconds[middle],
                              .high = times.seconds[MIN(middle + reach, times.count - 1)] };
}

double median_of(const struct times *times)
{
    return estimate_median(*times).median;
}

struct tune_verdict compare_times(const struct times *usual, const struct times *challenger)
{
    struct estimate old = estimate_median(*usual);
    struct estimate new = estimate_median(*challenger);
    struct tune_verdict verdict = {
        .gain = (old.median - new.median) / old.median,
        .noise = ((old.median - old.low) + (new.high - new.median)) / old.median,
    };

    if (verdict.gain >= LEAST_GAIN)
        verdict.outcome = verdict.gain > verdict.noise ? TUNE_CLEAR_GAIN : TUNE_UNDECIDED;
    return verdict;
}
