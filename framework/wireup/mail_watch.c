/* For a thread that serves mail from any rank. */
#include "wireup/contacts.h"

int weft_control_sender_of(struct weft_control *control, uint32_t tag)
{
    weft_control_lock(control);
    const struct weft_frame *mail = control->mail;
    while (mail && mail->header.tag != tag)
        mail = mail->next;
    int sender = mail ? mail->header.from : -1;
    weft_control_unlock(control);
    return sender;
}

void weft_control_wake(struct weft_control *control)
{
    weft_control_lock(control);
    weft_control_signal(control);
    weft_control_unlock(control);
}
