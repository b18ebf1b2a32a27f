#include "net_ib/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "net_ib/qp.h"
#include "net_ib/qp_status.h"

weft_status verbs_link_fail(struct verbs_link *link, weft_status status, const char *format, ...)
{
    va_list arguments;

    if (link->failure == WEFT_OK) {
        va_start(arguments, format);
        vsnprintf(link->failure_text, sizeof(link->failure_text), format, arguments);
        va_end(arguments);
        link->failure = status;
        for (int i = 0; i < link->qp_count; i++)
            if (link->qps[i].qp)
                verbs_qp_set_state(link, i, IBV_QPS_ERR);
        if (link->ticked_at) /* during setup, the socket must still carry the reason */
            verbs_send_final_status(link);
    }
    return verbs_link_status(link);
}

weft_status verbs_link_status(const struct verbs_link *link)
{
    if (link->failure == WEFT_OK)
        return WEFT_OK;
    return link->services->fail(link->failure, 0, "%s", link->failure_text);
}
