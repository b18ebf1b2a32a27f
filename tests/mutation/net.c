#include "mutation/mutation.h"

#define FINISHES "request->done = true;"
#define OPENS "*context = (void *)core;"
#define LINKS "link->fd = fd;"
#define CLOSED                                                                                     \
    "return link->core->fail(WEFT_REMOTE_ERROR, moved ? errno : 0, \"the connection has "          \
    "closed\");"
#define ON_RECEIVING(statement)                                                                    \
    "if (!link->sends) { char *data = request->data; " statement " }" FINISHES

/* Those that run into a time limit come first, so that the others run meanwhile. */
static const struct mutant mutants[] = {
    { "takes a closed connection for an idle one", "if (moved < 0 && errno == EAGAIN)",
      "if (moved == 0 || (moved < 0 && errno == EAGAIN))", "killed",
      "has not noticed in 10 s that its peer is gone" },
    { "blocks in a send", LINKS, LINKS "if (sends) fcntl(fd, F_SETFL, 0);", "reads_nothing",
      "test() has blocked" },

    { "damages an unaligned receive", FINISHES,
      ON_RECEIVING("if ((uintptr_t)data % 8 && kept > 64) data[9] ^= 1;"), "unaligned",
      "in an unaligned buffer" },
    { "rounds a send's address down", "return post(link, (void *)data,",
      "return post(link, (void *)((uintptr_t)data & ~15UL),", "unaligned", "byte 0 is wrong" },
    { "drops the last byte above 1 MiB", FINISHES,
      ON_RECEIVING("if (kept > 1 << 20) data[kept - 1] = 0xff;"), "every_range",
      "is wrong after a receive of 1572877 bytes" },
    { "mishandles one range of sizes", FINISHES,
      ON_RECEIVING("if (kept > 140000 && kept < 200000) data[70000] ^= 4;"), "every_range",
      "byte 70000 is wrong" },
    { "writes a byte past the message", FINISHES, ON_RECEIVING("if (kept % 4) data[kept] = 0;"),
      "every_range", "wrote past them" },
    { "writes before the buffer", FINISHES, ON_RECEIVING("data[-1] = 0;"), "every_size",
      "wrote before them" },
    { "reads past a send's buffer", FINISHES,
      "if (link->sends && kept) (void)((volatile char *)request->data)[kept];" FINISHES, "beside",
      "it crashed" },
    { "changes a send's buffer", FINISHES,
      "if (link->sends && kept) *(char *)request->data ^= 1;" FINISHES, "every_size",
      "byte 0 is changed after a send" },
    { "finishes a send before it has read the buffer",
      "    while (!request->done && status == WEFT_OK)",
      "if (request->link->sends && !request->done && request->next == NULL && "
      "request->header.bytes == 1024) { *done = true; return WEFT_OK; }"
      "while (!request->done && status == WEFT_OK)",
      "buffer_no_more", "byte 0 is wrong after a receive of 1024 bytes" },
    { "reports the buffer's size, not the message's",
      "request->header.bytes = in_header ? 0 : kept;", "", "short_send",
      "gave the size 4096 for a receive of 100 bytes" },
    { "needs an array for sizes", "if (*done && bytes)", "if (*done)", "no_array", "it crashed" },
    { "writes a size too many", "*bytes = request->header.bytes;",
      "bytes[1] = *bytes = request->header.bytes;", "every_size", "wrote more than 1 sizes" },
    { "compares 16 bits of a tag", "header->tag != request->header.tag",
      "(short)header->tag != (short)request->header.tag", "another_tag",
      "took a send of tag 0x40000001" },
    { "holds too few requests", "request < link->requests + WEFT_NET_MAX_REQUESTS",
      "request < link->requests + 32", "full_queue", "too many requests" },
    { "takes a receive that is too wide", "if (count != 1)", "if (count > 8)", "too_wide",
      "not \"internal" },
    { "writes past the handle", "memcpy(handle, &filled, sizeof(filled));",
      "memset(handle, 0, 136); memcpy(handle, &filled, sizeof(filled));", "every_size",
      "more than 128 bytes were written to a handle" },
    { "passes on WEFT_IN_PROGRESS",
      "return status == WEFT_IN_PROGRESS ? WEFT_OK : status;\n    if (!link)",
      "return status;\n    if (!link)", "never_block", "accept() returned WEFT_IN_PROGRESS" },
    { "claims DMA-BUF without the call", "= WEFT_MEMORY_HOST;",
      "= WEFT_MEMORY_HOST | WEFT_MEMORY_DMABUF;", "offers", "cannot register them" },

    { "dies of SIGPIPE", "MSG_NOSIGNAL", "0", "closed_link", "killed by SIGPIPE" },
    { "ignores SIGPIPE for the whole process", OPENS, OPENS "signal(SIGPIPE, SIG_IGN);", "devices",
      "how its process takes signal 13 (Broken pipe)" },
    { "exits when its peer goes", CLOSED, "exit(0);", "closed_link", "it exited with status 0" },
    { "gives no cause", CLOSED, "return WEFT_REMOTE_ERROR;", "closed_link",
      "test() fails with no reason" },
    { "passes off half a message as whole", CLOSED,
      "{ if (link->sends || in_header) " CLOSED " request->done = true; return WEFT_OK; }",
      "mid_message", "is wrong after a receive" },
    { "loses finished sends when it closes", LINKS,
      LINKS
      "setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));",
      "outlive_their", "the connection has closed" },
    { "prints", LINKS, LINKS "puts(\"connected\");", "every_size", "it printed \"connected\"" },

    { "leaks a socket", "close(((struct link *)link)->fd);",
      "shutdown(((struct link *)link)->fd, SHUT_RDWR);", "every_size",
      "2 descriptors and 0 segments have leaked" },
    { "leaks a listener's memory", "    free(self);", "", "no_memory", "each link leaks 32 bytes" },
    { "leaks a mapping", LINKS,
      LINKS "mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);", "no_memory",
      "leaks 8192 mapped bytes" },
    { "leaks a descriptor with each context", OPENS,
      OPENS "open(\"/dev/null\", O_RDONLY | O_CLOEXEC);", "devices", "have leaked after close()" },
    { "leaves a thread running", OPENS,
      OPENS "pthread_create(&(pthread_t){ 0 }, 0, (void *(*)(void *))pause, 0);", "its_devices",
      "a thread is still running" },
    { "lets a child inherit its socket", LINKS, LINKS "fcntl(fd, F_SETFD, 0);", "exec",
      "lacks close-on-exec" },
};

TEST(mutation, verify_finds_each_bug_in_a_net)
{
    mutants_are_found("examples/net_simple/net_simple.c", mutants, LENGTH(mutants));
}

TEST(mutation, verify_finds_each_bug_in_a_nets_puts)
{
    static const struct mutant of_puts[] = {
        { "ignores the offset", "range + put->offset,", "range,", "offsets",
          "of the exposed range is wrong" },
        { "writes a byte too many", "data, bytes);\n    return",
          "data, bytes); if (bytes == 4099) range[put->offset + bytes] = 0; return", "offsets",
          "byte 8196 of the exposed range is wrong" },
        { "cuts the note", "put->note_bytes, tag", "put->note_bytes / 2, tag", "offsets",
          "did not get its note" },
        { "lets an earlier put land after a later one", "memcpy(range + put->offset, data, bytes);",
          "memcpy(range + put->offset, data, bytes); static const void *last; static size_t at;"
          "if (bytes > 500) last = data, at = put->offset; else memcpy(range + at, last, 1 << 20);",
          "overlapping", "of the exposed range is wrong" },
        { "checks only where a put starts", "put->offset + bytes >", "put->offset >", "past_the",
          "did not give WEFT_INVALID_ARGUMENT" },
        { "loses the end of a short send that announces more",
          "return simple_send(link, data, bytes,",
          "return simple_send(link, data, bytes == 65 ? 64 : bytes,", "announce",
          "gave the size 64" },
    };

    mutants_are_found("tests/fixtures/net_puts.c", of_puts, LENGTH(of_puts));
}
