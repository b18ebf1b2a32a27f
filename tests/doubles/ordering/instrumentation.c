/*
 * The kernels are compiled with -fsanitize=thread, for its call before each access. These stand in
 * for ThreadSanitizer's own library, which knows neither scopes nor fences.
 */
#include <string.h>

#include "doubles/ordering/memory_model.h"

#define CALLER __builtin_return_address(0)

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
 */
#define PLAIN(prefix, bytes)                                                                       \
    void __tsan_##prefix##read##bytes(void *at)                                                    \
    {                                                                                              \
        model_read(at, bytes, CALLER);                                                             \
    }                                                                                              \
    void __tsan_##prefix##write##bytes(void *at)                                                   \
    {                                                                                              \
        model_write(at, bytes, CALLER);                                                            \
    }

#define ACCESSES(bytes)                                                                            \
    PLAIN(, bytes)                                                                                 \
    PLAIN(unaligned_, bytes)                                                                       \
    void __tsan_volatile_read##bytes(void *at)                                                     \
    {                                                                                              \
        model_read_volatile(at, bytes);                                                            \
    }                                                                                              \
    void __tsan_volatile_write##bytes(void *at)                                                    \
    {                                                                                              \
        model_write_volatile(at, bytes, CALLER);                                                   \
    }

ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)

/* All are taken as relaxed, since kernels order by fences. */
#define UPDATE(bits, name, builtin)                                                                \
    uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t *at, uint##bits##_t value)          \
    {                                                                                              \
        model_begin_update(at, sizeof(*at));                                                       \
        uint##bits##_t old = builtin(at, value, __ATOMIC_SEQ_CST);                                 \
        model_end_update(at, sizeof(*at), true, CALLER);                                           \
        return old;                                                                                \
    }

#define ATOMICS(bits)                                                                              \
    UPDATE(bits, exchange, __atomic_exchange_n)                                                    \
    UPDATE(bits, fetch_add, __atomic_fetch_add)                                                    \
    UPDATE(bits, fetch_sub, __atomic_fetch_sub)                                                    \
    UPDATE(bits, fetch_and, __atomic_fetch_and)                                                    \
    UPDATE(bits, fetch_or, __atomic_fetch_or)                                                      \
    bool __tsan_atomic##bits##_compare_exchange_strong(                                            \
        uint##bits##_t *at, uint##bits##_t *expected, uint##bits##_t value)                        \
    {                                                                                              \
        model_begin_update(at, sizeof(*at));                                                       \
        bool has_stored = __atomic_compare_exchange_n(at, expected, value, false,                  \
                                                      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);         \
        model_end_update(at, sizeof(*at), has_stored, CALLER);                                     \
        return has_stored;                                                                         \
    }                                                                                              \
    uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(                                     \
        uint##bits##_t *at, uint##bits##_t expected, uint##bits##_t value)                         \
    {                                                                                              \
        __tsan_atomic##bits##_compare_exchange_strong(at, &expected, value);                       \
        return expected;                                                                           \
    }                                                                                              \
    uint##bits##_t __tsan_atomic##bits##_load(const uint##bits##_t *at)                            \
    {                                                                                              \
        return (uint##bits##_t)model_load(at, sizeof(*at), NULL);                                  \
    }                                                                                              \
    void __tsan_atomic##bits##_store(uint##bits##_t *at, uint##bits##_t value)                     \
    {                                                                                              \
        model_store(at, sizeof(*at), value, "");                                                   \
    }

ATOMICS(32)
ATOMICS(64)

void __tsan_read_range(void *at, size_t bytes)
{
    model_read(at, bytes, CALLER);
}

void __tsan_write_range(void *at, size_t bytes)
{
    model_write(at, bytes, CALLER);
}

/* Clang calls these for a structure's assignment. */
void *__tsan_memmove(void *to, const void *from, size_t bytes)
{
    model_read(from, bytes, CALLER);
    model_write(to, bytes, CALLER);
    return memmove(to, from, bytes);
}

void *__tsan_memcpy(void *to, const void *from, size_t bytes)
    __attribute__((alias("__tsan_memmove")));

void *__tsan_memset(void *to, int value, size_t bytes)
{
    model_write(to, bytes, CALLER);
    return memset(to, value, bytes);
}

void __tsan_init(void)
{
}

void __tsan_func_entry(void)
{
}

void __tsan_func_exit(void)
{
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
