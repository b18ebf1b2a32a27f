#ifndef WEFT_PERF_NET_H
#define WEFT_PERF_NET_H

/** `weft perf net`. Gets the arguments from "net" on. */
int perf_net(int argc, char **argv);

#endif
