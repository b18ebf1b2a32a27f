/*
 * A name that a process holds in the kernel for as long as it listens at an address. Processes that
 * share its network namespace can look for the name, and no firewall has a say in the answer.
 */
#ifndef WEFT_BASE_BEACON_H
#define WEFT_BASE_BEACON_H

#include <weft/component.h>

/** Close *fd to give up the name. */
weft_status weft_beacon_open(uint64_t name, int *fd);

/** False unless the kernel says for certain that nobody holds @p name. */
bool weft_beacon_is_gone(uint64_t name);

#endif
