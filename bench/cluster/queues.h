/*
 * What the CPU and the kernel of the emulated NICs share.
 *
 * A NIC's messages are numbered from 0. Message n has slot n % NIC_SLOTS in each array, and the CPU
 * posts it only once the slot's last message is done. Each word of a descriptor has the low bits of
 * n + 1 above its value, so a descriptor is whole if all four agree.
 */
#ifndef WEFT_BENCH_CLUSTER_QUEUES_H
#define WEFT_BENCH_CLUSTER_QUEUES_H

#include <weft/kernel.h>

#define MAX_NICS 16
#define NIC_SLOTS 4096
#define NIC_WIRE_NS 2000

#define NIC_VALUE_BITS 48
#define NIC_WORD(number, value) (((uint64_t)(number) + 1) << NIC_VALUE_BITS | (uint64_t)(value))
#define NIC_VALUE(word) ((word) & ((1ULL << NIC_VALUE_BITS) - 1))

#define NIC_TO_CPU 256U

struct nic_descriptor {
    _Alignas(32) uint64_t from;
    uint64_t to, bytes;
    uint64_t receiver; /* a NIC, with NIC_TO_CPU if `to` is pinned memory */
};

/** In pinned memory. */
struct nic_queue {
    struct nic_descriptor posted[NIC_SLOTS];
    uint64_t done[NIC_SLOTS]; /* n + 1, once all of message n has landed */
};

struct nic_pinned {
    struct nic_queue queues[MAX_NICS];

    /* Each holds the number of a run of the kernel. */
    _Alignas(128) uint64_t gate_open;
    uint64_t stop;
    _Alignas(128) uint64_t running[MAX_NICS];

    uint64_t stamps[MAX_NICS][2]; /* of the GPU's clock, in ns */
};

/** A message that has been given its time on the wire. */
struct nic_message {
    _Alignas(16) uint64_t from;
    uint64_t to, bytes;
    uint64_t start; /* of its first byte's arrival */
    uint32_t first_chunk, chunks_done;
    uint32_t to_cpu;
};

/** In GPU memory. */
struct nic_state {
    uint64_t ends[NIC_SLOTS]; /* NIC_WORD of the chunk after the message's last; written last */
    struct nic_message messages[NIC_SLOTS];
    _Alignas(128) uint64_t input_free; /* when all that is on its way to this NIC has arrived */
    _Alignas(128) uint64_t ended;      /* the number of the last run that takes no more messages */
    uint64_t first_message[2];         /* of the even runs and of the odd */
};

struct nic_launch {
    struct nic_pinned *pinned;
    struct nic_state *states;
    uint64_t run; /* from 1 */
    uint64_t lifetime_ns;
    uint32_t blocks_per_nic;
    uint32_t bytes_per_ns; /* of a NIC */
};

/** Waits until *at holds `value`. If that is 0, it stores the time there instead. */
struct nic_mark {
    uint64_t *at;
    uint64_t value, lifetime_ns;
};

#endif
