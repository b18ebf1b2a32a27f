#include "verify/runner.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct order {
    const struct conformance_case *each;
    struct subject subject;
    unsigned seconds;
};

static pid_t runner;
static int channel;

static void run_order(const void *argument)
{
    const struct order *order = argument;
    conformance_run(order->each, &order->subject);
}

static void serve(int fd)
{
    struct order order;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (recv(fd, &order, sizeof(order), 0) == sizeof(order))
        send(fd, verdict_of(run_order, &order, order.seconds), sizeof(struct verdict),
             MSG_NOSIGNAL);
    _exit(EXIT_SUCCESS);
}

bool runner_start(void)
{
    int ends[2];

    if (runner > 0)
        return true;
    fflush(stdout);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        perror("weft: cannot make a socket; check ulimit -n");
        return false;
    }
    runner = fork();
    if (runner < 0)
        perror("weft: cannot start a process; check ulimit -u");
    if (runner <= 0)
        close(ends[0]);
    if (runner == 0)
        serve(ends[1]);
    close(ends[1]);
    channel = ends[0];
    return runner > 0;
}

const struct verdict *runner_run(const struct conformance_case *each, const struct subject *subject,
                                 unsigned seconds)
{
    static struct verdict lost = { .failures = 1,
                                   .failed = { "the process that starts the cases has died" } };
    static struct verdict verdict;
    struct order order = { each, *subject, seconds };

    return send(channel, &order, sizeof(order), MSG_NOSIGNAL) == sizeof(order) &&
                   recv(channel, &verdict, sizeof(verdict), 0) == sizeof(verdict)
               ? &verdict
               : &lost;
}

void runner_stop(void)
{
    close(channel);
    waitpid(runner, NULL, 0);
    runner = 0;
}
