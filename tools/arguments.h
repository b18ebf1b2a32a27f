/* Reading a subcommand's options. Each call returns 0, or an exit status after saying what is
 * wrong. */
#ifndef WEFT_TOOLS_ARGUMENTS_H
#define WEFT_TOOLS_ARGUMENTS_H

#include <getopt.h>

#include "reference/trial.h"

#define ARGUMENT_ALL (-1)

extern const char *const type_names[], *const op_names[];

/** Reads the option that getopt_long() returned as @p option. Its value is in optarg. */
typedef int option_reader(int option, void *into);

/** Afterwards, the operands start at argv[optind]. @p letters is as for getopt(). */
int read_options(int argc, char **argv, const char *letters, const struct option options[],
                 option_reader *read, void *into);

/* These read the value of the current option. */
int read_number(long min, long max, long *number);
int read_size(size_t *bytes);

/** The index in @p names, which ends with NULL, or ARGUMENT_ALL if @p or_all allows "all". */
int read_choice(const char *const names[], bool or_all, int *choice);

/** "alltoall", "AllToAll" and "alltoall_perf" all name all_to_all. */
int read_collective(const char *name, enum trial_kind *kind);

#endif
