/* What the libFuzzer targets share. */
#ifndef WEFT_TESTS_FUZZ_H
#define WEFT_TESTS_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/** The path of a file that holds @p data until the next call. */
static inline const char *fuzz_file(const uint8_t *data, size_t size)
{
    static char path[32];
    static int fd;

    if (!fd)
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd = memfd_create("input", 0));
    if (ftruncate(fd, 0) != 0 || pwrite(fd, data, size, 0) != (ssize_t)size)
        abort();
    return path;
}

/** A socket from which @p data can be read, and then its end. */
static inline int fuzz_socket(const uint8_t *data, size_t size)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) != 0 ||
        write(ends[1], data, size) < 0)
        abort();
    close(ends[1]);
    return ends[0];
}

#endif
