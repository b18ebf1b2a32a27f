#include "base/beacon.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/error.h"

/* In the abstract namespace, where a name goes with its socket. */
static struct sockaddr_un address_of(uint64_t name)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "weft-beacon-%016" PRIx64, name);
    return address;
}

static int new_socket(void)
{
    return WEFT_PRIVATE_DESCRIPTOR(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

weft_status weft_beacon_open(uint64_t name, int *fd)
{
    struct sockaddr_un address = address_of(name);

    *fd = new_socket();
    if (*fd >= 0 && bind(*fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
        shutdown(*fd, SHUT_RD); /* nobody may queue anything on it */
        return WEFT_OK;
    }
    weft_fail(WEFT_SYSTEM_ERROR, errno, "cannot open a local socket; check ulimit -n");
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    return WEFT_SYSTEM_ERROR;
}

bool weft_beacon_is_gone(uint64_t name)
{
    struct sockaddr_un address = address_of(name);
    int fd = new_socket();

    if (fd < 0)
        return false;
    bool is_gone =
        connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0 && errno == ECONNREFUSED;
    close(fd);
    return is_gone;
}
