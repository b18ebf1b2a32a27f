#ifndef WEFT_PERF_LINKS_H
#define WEFT_PERF_LINKS_H

/** `weft perf links`. Returns an exit status. */
int perf_links(int argc, char **argv);

#endif
