/*
 * An accel component for host memory that works on one element at a time. Each allocation is a
 * memfd, which another process of the same user opens through /proc.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/accel.h>
#include <weft/device/numbers.h>

/* Allocations belong to the process, so all contexts share their list. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t last_id;
static struct allocation {
    struct allocation *next;
    char *base;
    size_t bytes;
    uint64_t id;
    int fd;
} * allocations;

/* The context is just the table of services. */
#define FAIL(...) ((const struct weft_services *)context)->fail(__VA_ARGS__)

static weft_status scalar_open(const struct weft_services *services, const void *config,
                               void **context)
{
    (void)config;
    *context = (void *)services;
    return WEFT_OK;
}

static void scalar_properties(void *context, struct weft_accel_properties *properties)
{
    (void)context;
    properties->arch = "host";
    properties->host_memory = true;
}

static weft_status scalar_alloc(void *context, size_t bytes, void **pointer)
{
    struct allocation *made = malloc(sizeof(*made));
    int fd = made ? memfd_create("scalar", MFD_CLOEXEC) : -1;
    void *base = MAP_FAILED;

    if (fd >= 0 && ftruncate(fd, (off_t)bytes) == 0)
        base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED) {
        weft_status status = FAIL(WEFT_SYSTEM_ERROR, errno, "cannot allocate %zu bytes", bytes);
        if (fd >= 0)
            close(fd);
        free(made);
        return status;
    }
    pthread_mutex_lock(&lock);
    *made = (struct allocation){ allocations, base, bytes, ++last_id, fd };
    allocations = made;
    pthread_mutex_unlock(&lock);
    *pointer = base;
    return WEFT_OK;
}

static weft_status scalar_free(void *context, void *pointer)
{
    struct allocation **link = &allocations;

    pthread_mutex_lock(&lock);
    while (*link && (*link)->base != pointer)
        link = &(*link)->next;
    struct allocation *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&lock);
    if (!found)
        return FAIL(WEFT_INVALID_ARGUMENT, 0, "%p is not from weft_mem_alloc", pointer);
    munmap(found->base, found->bytes);
    close(found->fd);
    free(found);
    return WEFT_OK;
}

static weft_status scalar_meet_peers(void *context, struct weft_team *team)
{
    (void)context, (void)team; /* a handle says all that map() needs */
    return WEFT_OK;
}

static bool scalar_share(void *context, const void *pointer, size_t bytes,
                         struct weft_shared *shared)
{
    bool is_found = false;

    (void)context;
    pthread_mutex_lock(&lock);
    for (const struct allocation *each = allocations; each && !is_found; each = each->next) {
        size_t offset = (uintptr_t)pointer - (uintptr_t)each->base;
        is_found = offset < each->bytes && bytes <= each->bytes - offset;
        *shared = (struct weft_shared){ each->id, (uintptr_t)each->base, each->bytes, { 0 } };
        snprintf((char *)shared->handle, sizeof(shared->handle), "/proc/%d/fd/%d", getpid(),
                 each->fd);
    }
    pthread_mutex_unlock(&lock);
    return is_found;
}

static weft_status scalar_map(void *context, int rank, const struct weft_shared *shared,
                              void **base)
{
    int fd = open((const char *)shared->handle, O_RDONLY | O_CLOEXEC);
    void *mapped = fd < 0 ? MAP_FAILED : mmap(NULL, shared->bytes, PROT_READ, MAP_SHARED, fd, 0);
    int error = errno;

    if (fd >= 0)
        close(fd);
    if (mapped == MAP_FAILED)
        return FAIL(WEFT_SYSTEM_ERROR, error, "cannot map the memory of rank %d", rank);
    *base = mapped;
    return WEFT_OK;
}

static void scalar_unmap(void *context, void *base, size_t bytes)
{
    (void)context;
    munmap(base, bytes);
}

static void scalar_copy(void *context, void *to, const void *from, size_t bytes, bool streaming)
{
    (void)context, (void)streaming;
    memcpy(to, from, bytes);
}

/* An element is the low bytes of a uint64_t, since nothing is aligned. */
static uint64_t load(const void *data, size_t size, size_t index)
{
    uint64_t bits = 0;

    memcpy(&bits, (const char *)data + index * size, size);
    return bits;
}

static int64_t with_sign(size_t size, uint64_t bits)
{
    return size == 1 ? (int8_t)bits : size == 4 ? (int32_t)bits : (int64_t)bits;
}

static uint64_t combine_bits(weft_red_op op, uint64_t left, uint64_t right)
{
    if (op == WEFT_BAND || op == WEFT_LAND)
        return left & right;
    return op == WEFT_BOR || op == WEFT_LOR ? left | right : left ^ right;
}

static uint64_t reduce_integers(const struct weft_reduction *call, size_t index)
{
    bool is_signed = call->type % 2 == 0;
    size_t size = weft_type_size(call->type);
    uint64_t result = 0;

    for (int i = 0; i < call->noperands; i++) {
        const struct weft_operand *operand = &call->operands[i];
        uint64_t value = load(operand->data, size, index);
        if (call->op == WEFT_PRE_MUL_SUM && !operand->partial)
            value *= operand->scalar;
        if (call->op == WEFT_LAND || call->op == WEFT_LOR || call->op == WEFT_LXOR)
            value = value != 0;
        bool is_less =
            is_signed ? with_sign(size, value) < with_sign(size, result) : value < result;
        if (call->op == WEFT_MAX || call->op == WEFT_MIN)
            result = i == 0 || is_less == (call->op == WEFT_MIN) ? value : result;
        else if (WEFT_BIT_OPS >> call->op & 1)
            result = i ? combine_bits(call->op, result, value) : value;
        else
            result = i && call->op == WEFT_PROD ? result * value : result + value;
    }
    if (call->op != WEFT_AVG || call->partial)
        return result;
    return is_signed ? (uint64_t)(with_sign(size, result) / call->nranks)
                     : load(&result, size, 0) / (uint64_t)call->nranks;
}

static double decode(weft_datatype type, uint64_t bits)
{
    if (type == WEFT_FLOAT64 || type == WEFT_FLOAT32)
        return type == WEFT_FLOAT64 ? weft_as_double(bits) : weft_as_float(bits);
    return weft_as_float(type == WEFT_BFLOAT16
                             ? bits << 16
                             : weft_decode(weft_format_of(type, false),
                                           (uint32_t)load(&bits, weft_type_size(type), 0)));
}

static uint64_t encode(weft_datatype type, double value)
{
    uint32_t single = weft_float_bits((float)value);

    if (__builtin_isnan(value))
        return load(&(uint64_t){ UINT64_MAX }, weft_type_size(type), 0) >> 1;
    if (type == WEFT_FLOAT64 || type == WEFT_FLOAT32)
        return type == WEFT_FLOAT64 ? weft_double_bits(value) : single;
    return type == WEFT_BFLOAT16 ? weft_round_off(single, 16)
                                 : weft_encode(weft_format_of(type, false), single);
}

/* 1/n as the type has it, unless that would be subnormal. */
static double reciprocal(weft_datatype type, int n)
{
    int bias = type == WEFT_FLOAT8_E4M3                           ? 7
               : type == WEFT_FLOAT8_E5M2 || type == WEFT_FLOAT16 ? 15
                                                                  : 31;

    return n > 1 << (bias - 1) ? (float)(1.0 / n) : decode(type, encode(type, 1.0 / n));
}

static uint64_t reduce_floats(const struct weft_reduction *call, size_t index)
{
    weft_datatype worked = call->type == WEFT_FLOAT64 ? WEFT_FLOAT64 : WEFT_FLOAT32;
    double result = 0;

    for (int i = 0; i < call->noperands; i++) {
        const struct weft_operand *operand = &call->operands[i];
        weft_datatype type = operand->partial ? worked : call->type;
        double value = decode(type, load(operand->data, weft_type_size(type), index));
        if (!operand->partial && (call->op == WEFT_AVG || call->op == WEFT_PRE_MUL_SUM))
            value *= call->op == WEFT_AVG ? reciprocal(type, call->nranks)
                                          : decode(type, operand->scalar);
        value = worked == WEFT_FLOAT32 ? (float)value : value;
        if (i == 0)
            result = value;
        else if (call->op == WEFT_MAX || call->op == WEFT_MIN)
            result =
                __builtin_isnan(result) || (call->op == WEFT_MAX ? value > result : value < result)
                    ? value
                    : result;
        else
            result = call->op == WEFT_PROD ? result * value : result + value;
        result = worked == WEFT_FLOAT32 ? (float)result : result;
    }
    return encode(call->partial ? worked : call->type, result);
}

static void scalar_reduce(void *context, const struct weft_reduction *call)
{
    size_t size = call->partial ? weft_partial_size(call->type) : weft_type_size(call->type);

    (void)context;
    for (size_t index = 0; index < call->count; index++) {
        uint64_t result =
            (weft_type_is_float(call->type) ? reduce_floats : reduce_integers)(call, index);
        memcpy((char *)call->to + index * size, &result, size);
    }
}

static const struct weft_memory_ops memory_ops = {
    .alloc = scalar_alloc,
    .free = scalar_free,
    .meet_peers = scalar_meet_peers,
    .share = scalar_share,
    .map = scalar_map,
    .unmap = scalar_unmap,
};

static const struct weft_cpu_ops cpu_ops = {
    .copy = scalar_copy,
    .reduce = scalar_reduce,
};

static const struct weft_accel_ops ops = {
    .size = sizeof(ops),
    .properties = scalar_properties,
    .memory = &memory_ops,
    .cpu = &cpu_ops,
};

WEFT_EXPORT const struct weft_component weft_component_accel_scalar = {
    .size = sizeof(struct weft_component),
    .abi = WEFT_ACCEL_ABI,
    .kind = "accel",
    .name = "scalar",
    .priority = 5,
    .summary = "an example: host memory, one element at a time",
    .open = scalar_open,
    .ops = &ops,
};
