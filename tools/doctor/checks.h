/* What the checks of `weft doctor` share. They add to this node's report. */
#ifndef WEFT_DOCTOR_CHECKS_H
#define WEFT_DOCTOR_CHECKS_H

#include <json-c/json.h>
#include <stdbool.h>

enum finding {
    FINE,
    WARNING,
    FAILURE,
};

/** A failure makes the exit status 1. */
void say(enum finding finding, const char *topic, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/** A fact to compare with the other nodes'. @p if_different is what a difference in it counts as.
 */
void note(enum finding if_different, const char *topic, const char *name, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/**
 * Run all checks. The report has "host", "findings" (level, topic, text), "facts" (level, topic,
 * name, value), and "interfaces" as TCP names them. "is_partial" means that the settings do not
 * load. Other releases read it, so its members may only be added to.
 */
json_object *check_node(void);

/** The carrier, MTU and route of each interface that TCP uses. It sends nothing. */
void check_tcp_links(void);

/** The way that a GPU's data takes to other hosts. */
void check_gpu_network(void);

#endif
