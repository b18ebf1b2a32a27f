/* Makes a connection again when it ends, and concludes what has become of a peer if that fails. */
#ifndef WEFT_WIREUP_REDIAL_H
#define WEFT_WIREUP_REDIAL_H

#include "wireup/connections.h"

/* These need the lock. Those that return a bool say whether to keep the connection. */

/** The peer at the other end has become known, and its host is watched from now on. */
void weft_connection_know_peer(struct weft_control *control, struct weft_connection *connection);

void weft_connection_establish(struct weft_control *control, struct weft_connection *connection);

/** Move one along that is not established. */
bool weft_connection_dial(struct weft_control *control, struct weft_connection *connection);

bool weft_connection_ended(struct weft_control *control, struct weft_connection *connection);

#endif
