/* The kernel that lands puts while no kernel of the application's waits for them. */
#ifndef WEFT_GPU_KERNELS_LANDER_H
#define WEFT_GPU_KERNELS_LANDER_H

#include <weft/device/channel.h>

static WEFT_SHARED struct weft_landing_piece landing_piece;

WEFT_EARLY_KERNEL(weft_land_pieces, struct weft_landing, landing)
{
    weft_await_stream();
    weft_land(landing, (struct weft_landing_piece *)&landing_piece);
}

#endif
