/* Shares out calls among the blocks of a launch. Every rank comes to the same cuts. */
#ifndef WEFT_DDA_GPU_CUT_H
#define WEFT_DDA_GPU_CUT_H

#include "dda/gpu_scratch.h"

/** The cut of @p bytes of each block of @p call, by the algorithm that was chosen for it. */
struct dda_cut dda_cut_alone(const struct dda_gpu *gpu, const struct weft_call *call,
                             uint64_t bytes);

/** The most of a flagged call that one cut can take. */
uint64_t dda_most_in_lines(const struct dda_gpu *gpu, const struct weft_call *call);

/**
 * Cut the calls of gpu->arguments anew, as one long call would be, for the @p blocks of their grid.
 * @p calls are what they were made of.
 */
void dda_cut_together(struct dda_gpu *gpu, const struct weft_call *const *calls, uint64_t blocks);

#endif
