/* Which ports stand in when all of a rank's own have failed. */
#ifndef WEFT_TOPO_STANDBY_H
#define WEFT_TOPO_STANDBY_H

#include "topo/nics.h"

/** List in @p found the ports that may stand in for those chosen, best first. Returns how many. */
int topo_standbys(const struct machine *machine, const struct node *from,
                  const struct nic_choice *choice, int *found);

#endif
