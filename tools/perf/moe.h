#ifndef WEFT_PERF_MOE_H
#define WEFT_PERF_MOE_H

/** `weft perf moe`, from its own name on. Returns an exit status. */
int perf_moe(int argc, char **argv);

#endif
