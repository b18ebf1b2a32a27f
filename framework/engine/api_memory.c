/* The public calls that register buffers. */
#include "engine/engine.h"

weft_status weft_comm_register(weft_comm *comm, void *buffer, size_t bytes, void **handle)
{
    *handle = weft_pins_promise(&comm->pins,
                                (struct weft_extent){ buffer, bytes, .memory = WEFT_MEMORY_HOST });
    return WEFT_OK;
}

weft_status weft_comm_deregister(weft_comm *comm, void *handle)
{
    weft_pins_withdraw(&comm->pins, handle);
    return WEFT_OK;
}
