/* The chunks of a TCP connection that has two paths. Each path gets half of the input. */
#include "base/socket.h"
#include "fuzz/fuzz.h"
#include "net_tcp/multipath_recv.h"

#define PATHS 2

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct weft_services services = { .close_dialer = weft_dialer_close };
    static struct tcp tcp = { .services = &services };
    static char ahead[PATHS][TCP_READ_AHEAD_BYTES];
    struct tcp_path paths[PATHS] = { 0 };
    struct tcp_connection *connection = malloc(sizeof(*connection));
    struct tcp_multipath *multipath = calloc(1, sizeof(*multipath));
    char bytes[100];

    if (!connection || !multipath)
        abort();
    *connection = (struct tcp_connection){
        .tcp = &tcp, .multipath = multipath, .path_count = PATHS, .paths = paths
    };
    for (size_t i = 0; i < PATHS; i++)
        paths[i].socket =
            (struct tcp_socket){ .fd = fuzz_socket(data + i * (size / PATHS), size / PATHS),
                                 .ahead = ahead[i] };
    /* As after a failover, what is missing may lie behind later chunks. */
    for (int i = 0; i <= PATHS; i++) {
        while (tcp_multipath_read(connection, bytes, sizeof(bytes)))
            continue;
        tcp_multipath_drain(connection, &paths[i % PATHS]);
    }
    tcp_connection_free(connection);
    return 0;
}
