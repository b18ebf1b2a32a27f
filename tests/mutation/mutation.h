/* Plants bugs in a working component, one at a time, and checks that `weft verify` names each. */
#ifndef WEFT_TESTS_MUTATION_H
#define WEFT_TESTS_MUTATION_H

#include "harness/harness.h"

struct mutant {
    const char *bug;
    const char *original, *replacement; /* the original must be in the source just once */
    const char *only;                   /* a word of the name of a case that finds it */
    const char *words;                  /* that `weft verify` must then say */
};

/**
 * @p source is a file KIND_NAME.c, from the top of the source tree. It must pass the whole suite as
 * it is, and each mutant must fail.
 */
void mutants_are_found(const char *source, const struct mutant mutants[], size_t count);

/** Build one in the scratch directory's subdirectory @p number, and return its path. */
const char *mutant_build(const char *source, const struct mutant *mutant, size_t number);

#endif
