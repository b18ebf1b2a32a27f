#include "conformance/resources.h"

#include <dirent.h>
#include <linux/netlink.h>
#include <malloc.h>
#include <rdma/rdma_netlink.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "conformance/check.h"

#define MAX_DEVICES 64
#define HEADER_BYTES 4 /* of an attribute */

static int count_entries(const char *path)
{
    DIR *directory = opendir(path);
    int count = 0;

    while (directory && readdir(directory))
        count++;
    if (directory)
        closedir(directory);
    return count;
}

static int count_segments(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    int count = 0;

    while (maps && fgets(line, sizeof(line), maps))
        count += strstr(line, "memfd:") != NULL;
    if (maps)
        fclose(maps);
    return count;
}

/* Collects every attribute of one type, however deep. */
struct attribute_query {
    uint16_t type;
    uint32_t only; /* the value to count, or 0 for any */
    int count;
    uint32_t values[MAX_DEVICES];
};

static void collect(struct attribute_query *query, const char *at, const char *end)
{
    struct nlattr attribute;
    uint32_t value;

    for (; end - at >= HEADER_BYTES; at += (attribute.nla_len + 3) / 4 * 4) {
        memcpy(&attribute, at, sizeof(attribute));
        int type = attribute.nla_type & NLA_TYPE_MASK;
        if (attribute.nla_len < HEADER_BYTES || attribute.nla_len > end - at)
            return;
        if (type == RDMA_NLDEV_ATTR_RES_QP || type == RDMA_NLDEV_ATTR_RES_QP_ENTRY ||
            type == RDMA_NLDEV_ATTR_RES_CQ || type == RDMA_NLDEV_ATTR_RES_CQ_ENTRY ||
            type == RDMA_NLDEV_ATTR_RES_MR || type == RDMA_NLDEV_ATTR_RES_MR_ENTRY ||
            type == RDMA_NLDEV_ATTR_RES_PD || type == RDMA_NLDEV_ATTR_RES_PD_ENTRY)
            collect(query, at + HEADER_BYTES, at + attribute.nla_len);
        if (type != query->type || attribute.nla_len != HEADER_BYTES + sizeof(value))
            continue;
        memcpy(&value, at + HEADER_BYTES, sizeof(value));
        if (!query->only || value == query->only)
            query->values[query->count++ % MAX_DEVICES] = value;
    }
}

/* @p device is NULL for a command that takes none. */
static void dump(int fd, unsigned command, const uint32_t *device, struct attribute_query *query)
{
    struct {
        struct nlmsghdr header;
        struct nlattr attribute;
        uint32_t device;
    } request = {
        { device ? sizeof(request) : sizeof(request.header),
          (uint16_t)RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), NLM_F_REQUEST | NLM_F_DUMP, 1, 0 },
        { HEADER_BYTES + sizeof(uint32_t), RDMA_NLDEV_ATTR_DEV_INDEX },
        device ? *device : 0,
    };
    static _Alignas(struct nlmsghdr) char reply[1 << 15];

    REQUIRE(send(fd, &request, request.header.nlmsg_len, 0) > 0);
    for (ssize_t left; (left = recv(fd, reply, sizeof(reply), 0)) > 0;) {
        for (struct nlmsghdr *each = (void *)reply; NLMSG_OK(each, left);
             each = NLMSG_NEXT(each, left)) {
            if (each->nlmsg_type == NLMSG_DONE || each->nlmsg_type == NLMSG_ERROR)
                return;
            collect(query, NLMSG_DATA(each), (char *)each + each->nlmsg_len);
        }
    }
}

static void count_rdma(char *text, size_t size)
{
    static const unsigned commands[] = { RDMA_NLDEV_CMD_RES_QP_GET, RDMA_NLDEV_CMD_RES_CQ_GET,
                                         RDMA_NLDEV_CMD_RES_MR_GET, RDMA_NLDEV_CMD_RES_PD_GET };
    struct attribute_query devices = { .type = RDMA_NLDEV_ATTR_DEV_INDEX };
    int counts[LENGTH(commands)];

    int fd = count_entries("/sys/class/infiniband") > 2
                 ? socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA)
                 : -1;
    if (fd < 0)
        return;
    dump(fd, RDMA_NLDEV_CMD_GET, NULL, &devices);
    for (size_t i = 0; i < LENGTH(commands); i++) {
        struct attribute_query ours = { .type = RDMA_NLDEV_ATTR_RES_PID,
                                        .only = (uint32_t)getpid() };
        for (int device = 0; device < devices.count && device < MAX_DEVICES; device++)
            dump(fd, commands[i], &devices.values[device], &ours);
        counts[i] = ours.count;
    }
    close(fd);
    snprintf(text, size, "%d QPs, %d CQs, %d MRs and %d PDs", counts[0], counts[1], counts[2],
             counts[3]);
}

struct resources resources_held(void)
{
    struct resources held = { .descriptors = count_entries("/proc/self/fd"),
                              .threads = count_entries("/proc/self/task"),
                              .segments = count_segments() };

    count_rdma(held.rdma, sizeof(held.rdma));
    return held;
}

struct heap heap_held(void)
{
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 info = mallinfo2();
#else
    struct mallinfo info = mallinfo(); /* right up to 2 GiB */
#endif

    return (struct heap){ .in_use = (size_t)info.uordblks + (size_t)info.hblkhd,
                          .mapped = (size_t)info.arena + (size_t)info.hblkhd };
}
