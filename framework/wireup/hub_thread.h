#ifndef WEFT_WIREUP_HUB_THREAD_H
#define WEFT_WIREUP_HUB_THREAD_H

/** The control thread of a struct weft_hub. It runs until is_stopping is set. */
void *weft_hub_run(void *argument);

#endif
