/* Gives the components that run calls themselves their services, and lets them decline. */
#ifndef WEFT_API_ATTACH_H
#define WEFT_API_ATTACH_H

#include "comm/comm.h"

/** Collective. During creation a component may decline, and its offers then leave the table. */
weft_status weft_attach_components(struct weft_comm *comm);

/** Attach those that serve one-sided calls, unless they are attached. Collective on GPUs. */
weft_status weft_attach_one_sided(struct weft_comm *comm);

/** Collective. Attach @p module, unless it is attached. */
weft_status weft_attach_module(struct weft_comm *comm, struct weft_module *module);

/** Take the puts that come, if a component has opened a channel. */
weft_status weft_serve_open_channels(struct weft_comm *comm);

bool weft_is_attached(const struct weft_comm *comm, const struct weft_module *module);

/** For a suspension. The next weft_attach_components() undoes it. */
void weft_detach_components(struct weft_comm *comm);

/** Close them, and free their services. */
void weft_attachments_free(struct weft_comm *comm);

#endif
