#include "harness/cluster.h"

#include <sched.h>
#include <unistd.h>

#define SWITCHES CLUSTER_MAX_HOSTS

static int namespaces[CLUSTER_MAX_HOSTS + 1];
static int host_count;

static const char *on(int host, const char *command)
{
    const char *script = test_write(test_format("script-%d-%d", getpid(), host), command);
    return test_format(
        "PATH=$PATH:/usr/sbin:/sbin nsenter --net=/proc/self/fd/%d unshare --uts sh -ec "
        "'hostname node%d; unset WEFT_SOCKET_IFNAME; . %s'",
        namespaces[host], host, script);
}

const char *cluster_shell(int host, const char *command)
{
    struct command_result result = test_run("%s", on(host, command));

    if (!CHECKF(result.status == 0, "%s: %s%s", command, result.out, result.err))
        test_stop();
    return result.out;
}

void cluster_create(int hosts, int rails)
{
    const char *commands = "";

    REQUIRE(hosts <= CLUSTER_MAX_HOSTS);
    host_count = hosts;
    for (int host = 0; host < hosts; host++)
        namespaces[host] = namespace_create();
    namespaces[SWITCHES] = namespace_create();
    for (int rail = 0; rail < rails; rail++) {
        commands = test_format("%slink add rail%d up type bridge\n", commands, rail);
        for (int host = 0; host < hosts; host++)
            commands =
                test_format("%slink add port%d-%d up master rail%d type veth peer name eth%d "
                            "netns /proc/self/fd/%d\n",
                            commands, host, rail, rail, rail, namespaces[host]);
    }
    cluster_shell(SWITCHES, test_format("ip -batch - <<END\n%sEND\n", commands));
    for (int host = 0; host < hosts; host++) {
        commands = "";
        for (int rail = 0; rail < rails; rail++)
            commands = test_format("%saddress add 10.77.%d.%d/24 dev eth%d\nlink set eth%d up\n",
                                   commands, rail, host + 1, rail, rail);
        cluster_shell(host, test_format("ip -batch - <<END\n%sEND\n", commands));
    }
    cluster_shell(SWITCHES, test_format("until [ $(bridge link | grep -c forwarding) = %d ]; do "
                                        "sleep 0.02; done",
                                        hosts * rails));
}

void cluster_enter(int host)
{
    const char *name = test_format("node%d", host);

    namespace_enter(namespaces[host]);
    REQUIRE(unshare(CLONE_NEWUTS) == 0 && sethostname(name, strlen(name)) == 0);
    unsetenv("WEFT_SOCKET_IFNAME");
}

void cluster_place_rank(struct rank *self)
{
    cluster_enter(self->rank % host_count);
}

void cluster_set_port(int host, int rail, enum port_state state)
{
    cluster_shell(SWITCHES,
                  test_format("ip link set port%d-%d %s", host, rail,
                              state == PORT_CUT          ? "down"
                              : state == PORT_BLACK_HOLE ? "nomaster"
                                                         : test_format("up master rail%d", rail)));
}

void cluster_set_firewall(int host, enum firewall firewall)
{
    static const char *const rules[FIREWALLS] = {
        [FIREWALL_OFF] = "",
        [FIREWALL_RESET] = "iifname != lo meta l4proto tcp reject with tcp reset",
        [FIREWALL_PORT_ICMP] = "iifname != lo meta l4proto tcp reject",
        [FIREWALL_ADMIN_ICMP] = "iifname != lo meta l4proto tcp reject with icmpx admin-prohibited",
        [FIREWALL_RESET_NEW] = "iifname != lo tcp flags & (syn | ack) == syn reject with tcp reset",
        [FIREWALL_RESET_OUT] = "oifname != lo meta l4proto tcp reject with tcp reset",
        [FIREWALL_RESET_LOOPBACK] = "meta l4proto tcp reject with tcp reset",
    };
    /* The resets of the other host's firewall get through, as they do with connection tracking. */
    struct command_result result =
        test_run("%s", on(host, test_format("nft -f - <<END\nflush ruleset\ntable inet test {\n"
                                            "chain rules {\ntype filter hook %s priority 0\n"
                                            "tcp flags rst accept\n%s\n}\n}\nEND\n",
                                            firewall == FIREWALL_RESET_OUT ? "output" : "input",
                                            rules[firewall])));
    if (result.status != 0)
        test_skip("cannot set a firewall with nft, of the package nftables: %s", result.err);
}

void cluster_shape(int host, int rail, int mbit)
{
    const char *limit = test_format("root tbf rate %dmbit burst 32kb latency 50ms", mbit);

    cluster_shell(host, test_format("tc qdisc replace dev eth%d %s", rail, limit));
    cluster_shell(SWITCHES, test_format("tc qdisc replace dev port%d-%d %s", host, rail, limit));
}

/* The status is that of rank 0. */
struct command_result cluster_run(int hosts, const char *command)
{
    static int port = 20000;
    const char *all =
        test_format("export WORLD_SIZE=%d MASTER_ADDR=10.77.0.1 MASTER_PORT=%d;", hosts, port += 2);

    for (int host = hosts; host-- > 0;)
        all = test_format("%s RANK=%d %s %c", all, host, on(host, command), host ? '&' : ';');
    return test_run("%s status=$?; wait; exit $status", all);
}

long cluster_bytes_sent(int host, int rail)
{
    return strtol(
        cluster_shell(host,
                      test_format("awk '$1 == \"eth%d:\" { print $10 }' /proc/self/net/dev", rail)),
        NULL, 10);
}
