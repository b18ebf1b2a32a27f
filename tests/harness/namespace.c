#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "harness/job.h"

static bool write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    return file && fputs(text, file) >= 0 && fclose(file) == 0;
}

/* An ordinary user becomes root of a user namespace, which is enough for the rest. */
static bool become_root(void)
{
    const char *uid_map = test_format("0 %d 1", geteuid());
    const char *gid_map = test_format("0 %d 1", getegid());

    return geteuid() == 0 ||
           (unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
            write_file("/proc/self/uid_map", uid_map) && write_file("/proc/self/gid_map", gid_map));
}

static void run_ip(const char *arguments)
{
    struct command_result result = test_run("PATH=$PATH:/usr/sbin:/sbin ip %s", arguments);
    if (!CHECKF(result.status == 0, "ip %s: %s", arguments, result.err))
        test_stop();
}

int namespace_create(void)
{
    if (!become_root() || unshare(CLONE_NEWNET) != 0)
        test_skip("cannot make a network namespace: %s", strerror(errno));
    run_ip("link set lo up");
    int namespace = open("/proc/self/ns/net", O_RDONLY);
    REQUIRE(namespace >= 0);
    return namespace;
}

void namespace_enter(int namespace)
{
    REQUIRE(setns(namespace, CLONE_NEWNET) == 0);
}

void namespace_connect(int first, int second, const char *name, const char *subnet)
{
    namespace_enter(first);
    run_ip(test_format("link add %s type veth peer name %s netns /proc/self/fd/%d", name, name,
                       second));
    for (int end = 1; end <= 2; end++) {
        namespace_enter(end == 1 ? first : second);
        run_ip(test_format("address add %s.%d/24 dev %s", subnet, end, name));
        run_ip(test_format("link set %s up", name));
    }
}

long namespace_bytes_received(const char *interface)
{
    const char *line = strstr(test_read("/proc/self/net/dev"), test_format("%s:", interface));
    return line ? strtol(strchr(line, ':') + 1, NULL, 10) : -1;
}
