/* What the checks of `weft doctor` share. */
#ifndef WEFT_DOCTOR_CHECKS_H
#define WEFT_DOCTOR_CHECKS_H

enum finding {
    FINE,
    WARNING,
    FAILURE,
};

/** Print one line. A failure makes the exit status 1. */
void say(enum finding finding, const char *topic, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/** The carrier, MTU and route of each interface that TCP uses. It sends nothing. */
void check_tcp_links(void);

/** The way that a GPU's data takes to other hosts. */
void check_gpu_network(void);

#endif
