#ifndef WEFT_TESTS_CHANNEL_USER_H
#define WEFT_TESTS_CHANNEL_USER_H

#include <weft/channel.h>

#define MESSAGES 40 /* more than the landing ring holds */
#define REPORTED_PEER 7

struct channel_user {
    struct weft_kernel_channel channel;
    struct weft_watchdog watchdog;
    struct weft_kernel_report *report;
    uint32_t *message, *sum;
};

#endif
