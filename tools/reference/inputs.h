/*
 * A trial's inputs. They need every bit of their type, so that a result shows the loss of any.
 *
 * Most results are the same in whatever order the inputs are reduced, and must match to the bit.
 * That holds for sums of floats too, whose inputs are chosen so that no partial sum is rounded.
 * Products and scaled sums of floats are rounded on the way, and must lie within the bounds that
 * hold for every order.
 *
 * A lossy offer's bound is a fraction of the call's scale, so it gets inputs of like sizes.
 */
#ifndef WEFT_REFERENCE_INPUTS_H
#define WEFT_REFERENCE_INPUTS_H

#include "reference/trial.h"

/* Data repeats after this many elements: a prime, so that no misplaced chunk can line up. */
#define TRIAL_PERIOD 1021U

uint64_t trial_input(const struct trial *trial, int rank, size_t index);

bool trial_depends_on_order(const struct trial *trial);

/** The least and the greatest that element @p index of such a result can be. */
struct trial_bounds {
    double low, high;
} trial_bounds(const struct trial *trial, size_t index);

/** How far an element of a lossy trial's result may be from the exact one. */
double trial_tolerance(const struct trial *trial);

#endif
