/*
 * usage: delay-switch HOSTS MICROSECONDS
 * Makes the TUN devices wire0, wire1 and so on, and hands each IPv4 packet, after the delay, to the
 * device that its destination's last byte names, counting from 1. Not every kernel has netem.
 */
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <netinet/ip.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "gpu/timing.h"

#define MAX_HOSTS 64
#define QUEUED_PACKETS 512

/* With segmentation offload, TCP hands over up to 64 KiB at once. */
struct packet {
    double due;
    size_t bytes;
    unsigned char data[sizeof(struct virtio_net_hdr) + IP_MAXPACKET];
};

static int wires[MAX_HOSTS];
static int nhosts;
static double delay_us;

static int open_wire(int host)
{
    struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR };
    int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

    snprintf(request.ifr_name, sizeof(request.ifr_name), "wire%d", host);
    need(fd >= 0 && ioctl(fd, TUNSETIFF, &request) == 0 &&
             ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) == 0,
         "making a TUN device");
    return fd;
}

/* As a switch does, it drops what it cannot deliver. */
static bool deliver(const struct packet *packet)
{
    struct iphdr header;

    memcpy(&header, packet->data + sizeof(struct virtio_net_hdr), sizeof(header));
    int host = (int)(ntohl(header.daddr) & 0xff) - 1;
    return header.version == 4 && host >= 0 && host < nhosts &&
           write(wires[host], packet->data, packet->bytes) > 0;
}

static void *forward(void *argument)
{
    struct pollfd wire = { .fd = *(int *)argument };
    struct packet *queue = calloc(QUEUED_PACKETS, sizeof(*queue));

    need(queue, "an allocation");
    for (size_t taken = 0, delivered = 0;;) {
        struct packet *oldest = &queue[delivered % QUEUED_PACKETS];
        struct packet *newest = &queue[taken % QUEUED_PACKETS];
        bool has_room = taken - delivered < QUEUED_PACKETS;
        ssize_t bytes = has_room ? read(wire.fd, newest->data, sizeof(newest->data)) : -1;

        if (bytes > 0) {
            newest->bytes = (size_t)bytes;
            newest->due = now_us() + delay_us;
            taken++;
        } else if (delivered < taken && oldest->due <= now_us()) {
            deliver(oldest);
            delivered++;
        } else {
            long ns = (long)MAX(1000 * (oldest->due - now_us()), 0);
            struct timespec wait = { .tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000 };
            wire.events = has_room ? POLLIN : 0;
            ppoll(&wire, 1, delivered < taken ? &wait : NULL, NULL);
        }
    }
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t thread;

    if (argc == 3) {
        nhosts = (int)strtol(argv[1], NULL, 10);
        delay_us = strtod(argv[2], NULL);
    }
    if (nhosts < 2 || nhosts > MAX_HOSTS || !(delay_us >= 0))
        return fputs("usage: delay-switch HOSTS MICROSECONDS, with 2 to 64 hosts\n", stderr), 2;
    prctl(PR_SET_TIMERSLACK, 1);
    for (int host = 0; host < nhosts; host++)
        wires[host] = open_wire(host);
    for (int host = 0; host < nhosts; host++)
        need(pthread_create(&thread, NULL, forward, &wires[host]) == 0, "a thread");
    return pause();
}
