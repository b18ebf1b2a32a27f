/*
 * Wires of limited speed. A NIC takes packets from its busy queue pairs in turn, so each of them
 * advances by as many bytes as the others: `served` counts those, and a mark is a value of it.
 */
#include <time.h>

#include "doubles/verbs/internal.h"

#define MOST_BUSY 1024

static struct wire {
    double served, served_at;
    int count;
    struct backlog {
        uint32_t qp;
        double mark; /* at which all that it has sent is through */
    } busy[MOST_BUSY];
} wires[DOUBLE_DEVICES];

static struct wire *advance(int device)
{
    struct wire *wire = &wires[device];
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
    double bytes = (now - wire->served_at) * verbs_double.devices[device].mbit * 1e6 / 8;
    wire->served_at = now;
    while (wire->count) {
        struct backlog *first = wire->busy;
        for (int i = 1; i < wire->count; i++)
            first = wire->busy[i].mark < first->mark ? &wire->busy[i] : first;
        double needed = (first->mark - wire->served) * wire->count;
        if (needed > bytes && verbs_double.devices[device].mbit) {
            wire->served += bytes / wire->count;
            break;
        }
        bytes -= needed;
        wire->served = first->mark;
        *first = wire->busy[--wire->count];
    }
    return wire;
}

double double_wire_send(int device, uint32_t qp, size_t bytes)
{
    if (!verbs_double.devices[device].mbit)
        return 0;
    struct wire *wire = advance(device);
    struct backlog *own = wire->busy;
    while (own < wire->busy + wire->count && own->qp != qp)
        own++;
    if (own == wire->busy + MOST_BUSY)
        abort();
    if (own == wire->busy + wire->count)
        wire->busy[wire->count++] = (struct backlog){ qp, wire->served };
    return own->mark += (double)bytes;
}

bool double_wire_has_passed(int device, double mark)
{
    return !mark || advance(device)->served >= mark;
}
