/* Whether one algorithm is faster than another by more than the times' own noise. */
#ifndef WEFT_TUNE_VERDICT_H
#define WEFT_TUNE_VERDICT_H

#define MAX_ROUNDS 49

struct times {
    int count;
    double seconds[MAX_ROUNDS];
};

enum tune_outcome {
    TUNE_NO_GAIN,   /* or too little to be worth a rule */
    TUNE_UNDECIDED, /* the gain is within the noise */
    TUNE_CLEAR_GAIN,
};

struct tune_verdict {
    enum tune_outcome outcome;
    double gain, noise; /* as parts of the usual time */
};

double median_of(const struct times *times);

struct tune_verdict compare_times(const struct times *usual, const struct times *challenger);

#endif
