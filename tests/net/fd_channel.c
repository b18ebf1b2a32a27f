#include "common/shm/fd_channel.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/harness.h"

static int false_ends;

/*
 * As Linux answers if a message and the close come between its look at the queue and at the peer.
 */
ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    if (false_ends > 0 && false_ends--)
        return 0;
    return syscall(SYS_recvmsg, fd, message, flags);
}

TEST(fd_channel, a_descriptor_is_not_lost_to_a_false_end_of_file)
{
    const struct weft_services services = { .size = sizeof(services) };
    struct fd_channel_address address;
    struct fd_channel *channel;
    int32_t label = 0;
    int fd = -1;

    REQUIRE_OK(fd_channel_open(&services, &address, &channel));
    REQUIRE_OK(fd_channel_send(&services, &address, 7, STDERR_FILENO));
    false_ends = 1;
    CHECK_STATUS(fd_channel_take(channel, &label, &fd), WEFT_OK);
    CHECK(label == 7 && fd >= 0);
    fd_channel_close(channel);
}
