/* When a wait for other ranks must end. */
#include "wireup/wireup.h"

#include "base/clock.h"

#define LOSS_GRACE_SECONDS 1.0 /* a rank may exit as soon as its own creation has returned */

weft_status weft_wireup_check(struct weft_wireup *wireup)
{
    const struct weft_health *health = wireup->setup.health;
    double now = weft_now();

    if (health->cancelled)
        return weft_fail(WEFT_INVALID_USAGE, 0, "the communicator has been aborted");
    if (weft_error_status(&health->failure) != WEFT_OK && !wireup->despite_failure)
        return weft_fail(weft_error_status(&health->failure), 0, "%s", health->failure.text);
    if (weft_error_status(&health->loss) != WEFT_OK && !wireup->lost_at && !wireup->despite_failure)
        wireup->lost_at = now;
    if (wireup->lost_at && now - wireup->lost_at > LOSS_GRACE_SECONDS)
        return weft_fail(WEFT_REMOTE_ERROR, 0, "%s", health->loss.text);
    if (wireup->timeout && now - wireup->started > wireup->timeout)
        return weft_fail(WEFT_TIMEOUT, 0, "creation took over wait.init_timeout, %g s",
                         wireup->timeout);
    return WEFT_OK;
}

void weft_wireup_resume(struct weft_wireup *wireup, bool despite_failure)
{
    wireup->started = weft_now();
    wireup->lost_at = 0;
    wireup->despite_failure = despite_failure;
}
